"""Turn the header of a format 1 checkpoint into that of format 2.

Format 1 named each record by the path of its class, and held no leads. This works on the stored
JSON alone, so it stays right whatever becomes of the engines.
"""

import re
from typing import Any

import numpy as np

from marglik.runtime.checkpoints.trees import Arrays, flatten

ENGINES = {"engine": "importance", "atoms": "atoms"}
RECORDS = {"importance.tally": "importance.estimate"}
FIELDS = {
    "sightings": "typical",
    "scouting_rounds": "rounds",
    "fits": "rounds",
    "measure": "draws",
}
GROUPS = {
    "search": "survey peaks trail sightings tempering scouting_rounds dry_rounds",
    "fit": "walkers pool pilot pool_log_z seeds sampler replaced unlearnt variances fits step",
    "measurement": "measure audit planned retries gave_up",
}
FLAGS = {"search_cut_short": "cut_short", "modes_unsettled": "unsettled"}
SEARCH_STAGES = ("survey", "climb", "temper", "scout")
# That release added this to the result of any run from draws, and did not store it.
NOT_SEARCHED = {
    "code": "modes_not_searched",
    "cause": "The run started from your draws and made no search, so it cannot see a mode that "
    "they missed.",
    "remedy": "If there may be other modes, run again with a new checkpoint.",
    "blocks_trust": False,
}


def migrated(meta: dict[str, Any], arrays: Arrays) -> dict[str, Any]:
    position = dict(meta["position"]["dict"])
    state, journal = _renamed(position.pop("state")), _renamed(meta["journal"])
    leads = _atoms_leads if state["record"] == "atoms.state" else _importance_leads
    if meta.get("draws") and state["fields"]["stage"] == "done":
        outcome = meta["outcome"] and {"dict": _noted(dict(meta["outcome"]["dict"])).items()}
        meta = _noted(meta) | {"outcome": outcome}
    return meta | {
        "position": flatten(position, arrays),
        "leads": flatten(leads(state["fields"], arrays), arrays),
        "state": state if state["record"] == "atoms.state" else _in_three_records(state["fields"]),
        "journal": journal,
    }


def _noted(holder: dict[str, Any]) -> dict[str, Any]:
    return holder | {"caveats": {"list": [*holder["caveats"]["list"], flatten(NOT_SEARCHED, {})]}}


def _renamed(node: Any) -> Any:
    if isinstance(node, list):
        return [_renamed(each) for each in node]
    if not isinstance(node, dict):
        return node
    if not isinstance(node.get("class"), str):
        return {key: _renamed(value) for key, value in node.items()}
    _, package, *_, name = re.split("[.:]", node["class"])
    name = re.sub("(?<!^)(?=[A-Z])", "_", name).lower()
    prefix = f"{ENGINES[package]}." if package in ENGINES else ""
    fields = {key.replace("flares", "scale_curves"): each for key, each in node["fields"].items()}
    return {"record": RECORDS.get(prefix + name, prefix + name), "fields": _renamed(fields)}


def _in_three_records(state: dict[str, Any]) -> dict[str, Any]:
    groups = {
        group: {FIELDS.get(name, name): state[name] for name in names.split() if name in state}
        for group, names in GROUPS.items()
    }
    caveats = {each["fields"]["code"]: each for each in state["caveats"]["tuple"]}
    groups["search"] |= {flag: caveats.pop(code, None) is not None for code, flag in FLAGS.items()}
    grave = [each for each in caveats.values() if each["fields"]["blocks_trust"]]
    groups["measurement"]["caveats"] = {"tuple": grave}
    if (stage := state["stage"]) not in ("survey", "climb", "temper", "done"):
        # That release had no targeted searches, so they come before the fit goes on.
        groups["search"]["settled"] = stage not in ("adopt", "scout")
        groups["measurement"]["audit"] = None
        stage = "search" if state["survey"]["fields"]["n"] else "survey"
    fields = {name: {"record": f"importance.{name}", "fields": groups[name]} for name in groups}
    return {"record": "importance.run", "fields": {"stage": stage, **fields}}


def _array(record: dict[str, Any], field: str, arrays: Arrays) -> np.ndarray:
    return arrays[record["fields"][field]["array"]]


def _importance_leads(state: dict[str, Any], arrays: Arrays) -> dict[str, Any]:
    leads: dict[str, Any] = {"guesses": tuple(_array(state["peaks"], "z", arrays)[:, None])}
    clouds = [state[name]["fields"]["kept"] for name in ("measure", "pilot")] + [state["pool"]]
    cloud = max(clouds, key=lambda each: len(_array(each, "z", arrays)))
    if len(draws := _array(cloud, "z", arrays)):
        leads |= {"draws": draws, "log_weights": _array(cloud, "log_w", arrays)}
        leads["searched"] = state["stage"] not in SEARCH_STAGES
    return leads


def _atoms_leads(state: dict[str, Any], arrays: Arrays) -> dict[str, Any]:
    if state["plan"]:
        return {"draws": _array(state["plan"]["fields"]["posterior"], "ensemble", arrays)}
    return {"guesses": (_array(state["pilot"], "points", arrays),)} if state["pilot"] else {}
