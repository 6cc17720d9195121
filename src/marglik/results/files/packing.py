"""Results and comparisons as files. docs/file-formats.md describes the layout."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, TypeVar

import numpy as np

from marglik.priors.atoms.values import AtomValues
from marglik.results.files.archive import PathLike, write_archive
from marglik.results.landscape import Landscape
from marglik.results.posterior import Posterior
from marglik.results.predictions.fit import FitCheck
from marglik.results.predictions.predictor import Predictor, SavedPredictor
from marglik.results.prior_record import PriorAtDraws, PriorRecord
from marglik.results.record import ResultRecord
from marglik.results.reweighting.row_priors import prior_at_draws
from marglik.results.standings import Standings
from marglik.text.plain import plain
from marglik.verdict import Caveat

KIND = "results"
VERSION = 2

PLAIN_FIELDS = ("name", "stop_reason", "n_calls", "seed", "settings", "versions")
FLOAT_FIELDS = ("log_z", "log_z_error", "mean_log_likelihood")
ARRAY_FIELDS = ("data", "data_x", "mock", "mock_sd", "mock_band")

Record = TypeVar("Record", bound=ResultRecord)


def save(item: ResultRecord | Standings, path: PathLike) -> None:
    arrays: dict[str, np.ndarray] = {}
    results = item.results.values() if isinstance(item, Standings) else [item]
    meta = {
        "model_prior": item.model_prior if isinstance(item, Standings) else None,
        "results": [_pack_result(result, arrays) for result in results],
    }
    write_archive(path, KIND, VERSION, meta, arrays)


def _pack_result(result: ResultRecord, arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    posterior = result.posterior
    return {
        **{name: plain(getattr(result, name)) for name in PLAIN_FIELDS},
        **{name: _pack_float(getattr(result, name)) for name in FLOAT_FIELDS},
        **{name: _pack(getattr(result, name), arrays) for name in ARRAY_FIELDS},
        "warnings": [plain(asdict(caveat)) for caveat in result.warnings],
        "notes": list(result.notes),
        "constrained": result.constraint is not None,
        "origin": result.origin and _pack_result(result.origin, arrays),
        "changed": list(result.changed),
        "predictor": _pack_predictor(result.ready_made, arrays),
        "landscape": _pack_landscape(result.landscape, arrays),
        "fit": plain(result.simulated_fit),
        "priors": {name: _pack_prior(result, name, arrays) for name in result.priors},
        "diagnostics": _pack_all(result.diagnostics, arrays),
        "posterior": {
            "values": _pack_all(posterior.values, arrays),
            "log_weights": _pack(posterior.log_weights, arrays),
            "log_likelihoods": _pack(posterior.log_likelihoods, arrays),
            "log_priors": _pack_all(posterior.log_priors, arrays),
            "independent": posterior.independent,
            "labels": plain(posterior.labels),
        },
    }


def unpack_result(
    entry: dict[str, Any], arrays: Mapping[str, np.ndarray], kind: type[Record]
) -> Record:
    stored = entry["posterior"]
    fields: dict[str, Any] = {
        **{name: entry[name] for name in PLAIN_FIELDS},
        **{name: float(entry[name]) for name in FLOAT_FIELDS},
        **{name: _unpack(entry[name], arrays) for name in ARRAY_FIELDS},
    }
    diagnostics = _unpack_all(entry["diagnostics"], arrays)
    fit: Any = entry.get("fit")
    return kind(
        warnings=tuple(Caveat(**caveat) for caveat in entry["warnings"]),
        notes=tuple(entry["notes"]),
        constraint=PriorRecord("a constraint") if entry["constrained"] else None,
        origin=entry["origin"] and unpack_result(entry["origin"], arrays, kind),
        changed=tuple(entry["changed"]),
        saved_landscape=_unpack_landscape(entry.get("landscape"), arrays),
        ready_made=_unpack_predictor(entry.get("predictor"), arrays),
        simulated_fit=fit and FitCheck(fit["p_value"], tuple(fit["faults"])),
        priors={name: _unpack_prior(record, arrays) for name, record in entry["priors"].items()},
        diagnostics={name: x.item() if x.ndim == 0 else x for name, x in diagnostics.items()},
        posterior=Posterior(
            _unpack_all(stored["values"], arrays),
            _unpack(stored["log_weights"], arrays),
            _unpack(stored["log_likelihoods"], arrays),
            _unpack_all(stored["log_priors"], arrays),
            stored["independent"],
            stored.get("labels", {}),
        ),
        **fields,
    )


def _pack_prior(result: ResultRecord, name: str, arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    record = result.priors[name]
    packed = {"description": record.description, "spec": record.spec}
    if result.origin is not None:  # Reweighting starts from the origin's draws, never from these.
        return packed
    if data := record.at_draws or prior_at_draws(name, record.source, result.posterior):
        arguments = [_pack(each, arrays) for each in data.parameters]
        packed["at_draws"] = {"spec": data.spec, "arguments": arguments}
    return packed


def _unpack_prior(entry: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> PriorRecord:
    if data := entry.get("at_draws"):
        data = PriorAtDraws(data["spec"], tuple(arrays[name] for name in data["arguments"]))
    return PriorRecord(entry["description"], entry["spec"], None, data)


def _pack_landscape(landscape: Landscape | None, arrays: dict[str, np.ndarray]) -> Any:
    if landscape is None:
        return None
    return {"has_one_peak": landscape.has_one_peak, "falls": _pack_all(landscape.falls, arrays)}


def _unpack_landscape(entry: Any, arrays: Mapping[str, np.ndarray]) -> Landscape | None:
    return entry and Landscape(entry["has_one_peak"], _unpack_all(entry["falls"], arrays))


def _pack_predictor(
    predictor: Predictor | SavedPredictor | None, arrays: dict[str, np.ndarray]
) -> dict[str, Any] | None:
    if predictor is None:
        return None
    state = predictor.state if isinstance(predictor, SavedPredictor) else predictor.state()
    return {"kind": predictor.kind, "state": _pack_tree(state, arrays)}


def _unpack_predictor(entry: Any, arrays: Mapping[str, np.ndarray]) -> SavedPredictor | None:
    return entry and SavedPredictor(entry["kind"], _unpack_tree(entry["state"], arrays))


def _pack_tree(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """Every dict is wrapped, so that no name of the user's can pass for a tag."""
    if isinstance(value, np.ndarray):
        return {"array": _pack(value, arrays)}
    if isinstance(value, Mapping):
        return {"dict": {str(key): _pack_tree(each, arrays) for key, each in value.items()}}
    if isinstance(value, list | tuple):
        return [_pack_tree(each, arrays) for each in value]
    if isinstance(value, float) and not np.isfinite(value):
        return {"float": str(value)}
    return plain(value)


def _unpack_tree(entry: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    if isinstance(entry, list):
        return [_unpack_tree(each, arrays) for each in entry]
    if not isinstance(entry, dict):
        return entry
    if "dict" in entry:
        return {key: _unpack_tree(each, arrays) for key, each in entry["dict"].items()}
    return float(entry["float"]) if "float" in entry else _unpack(entry["array"], arrays)


def _pack_float(value: float) -> float | str:
    return float(value) if np.isfinite(value) else str(value)


def _pack_all(values: Mapping[str, Any], arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    return {name: _pack(value, arrays) for name, value in values.items()}


def _unpack_all(entries: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
    return {name: _unpack(entry, arrays) for name, entry in entries.items()}


def _pack(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """Put a value's arrays in `arrays`, and return the JSON that refers to them."""
    if value is None:
        return None
    if isinstance(value, AtomValues):
        return {"atoms": _pack_all(value, arrays), "active": _pack(value.active, arrays)}
    array = np.asarray(value)
    if array.dtype.hasobject:
        labels: dict[str, int] = {}
        codes = [labels.setdefault(json.dumps(plain(item)), len(labels)) for item in array.flat]
        packed = _pack(np.array(codes, dtype=int).reshape(array.shape), arrays)
        return {"labels": [json.loads(label) for label in labels], "codes": packed}
    # Named by content, so the data that every model shares is stored once.
    digest = hashlib.sha256(f"{array.dtype}{array.shape}".encode() + array.tobytes())
    name = digest.hexdigest()[:20]
    arrays[name] = array
    return name


def _unpack(entry: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    if entry is None:
        return None
    if isinstance(entry, str):
        return arrays[entry]
    if "atoms" in entry:
        return AtomValues(_unpack_all(entry["atoms"], arrays), arrays[entry["active"]])
    return np.fromiter(entry["labels"], dtype=object)[arrays[entry["codes"]]]
