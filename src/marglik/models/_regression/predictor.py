"""What a regression predicts at new rows, from its coefficients and its groups' effects."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import combinations, pairwise
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from marglik.arrays import Floats, Values
from marglik.errors import InputError
from marglik.models._regression.aliases import alias, positions_in
from marglik.models._regression.design import Design
from marglik.models._regression.families import DISPERSION, NOISE_DF
from marglik.models._regression.inputs import Input, Side, is_only_a_label, not_row_wise, terms_of
from marglik.models._regression.links import LINKS, expit
from marglik.models._regression.mixed.batches import normals_from, seeds_of
from marglik.models._regression.mixed.spreads import (
    MOST_EFFECTS_KEPT,
    effect_name,
    keeps_effects,
    scopes_of,
)
from marglik.models._regression.priors import NOISE_SD
from marglik.models._regression.response import COUNTS, OUTCOMES
from marglik.results.predictions.normal_noise import NormalNoise
from marglik.results.predictions.predictor import Predictor, Rows
from marglik.tables.cells import listed

# Beyond this a negative binomial is a Poisson, and SciPy's form of it loses its digits.
LARGEST_SIZE = 1e8
_OWN_PARAMETERS = {"negative-binomial": [DISPERSION], "student-t": [NOISE_DF]}


class Regression(Predictor):
    """It is made from its own `state`, so a saved one and a fresh one cannot differ."""

    kind = "regression"

    def __init__(self, state: dict[str, Any]) -> None:
        self._state, text = state, state["formula"]
        self.family, self.response = state["family"], state["response"]
        self.free, self.hidden = tuple(state["free"]), tuple(state["hidden"])
        self.repeats = state["repeats"]
        self._columns = [Input(**each) for each in state["columns"]]
        self._fixed = Side(text, state["terms"], self._columns)
        self._offset = Side(text, state["offset"], self._columns) if state["offset"] else None
        self._groups = [_Groups(text, each, self._columns) for each in state["groups"]]
        self._role = {role: name for role, (name, _) in state["roles"].items()}
        if "errors" in self._role:
            name, self.error_bars = state["roles"]["errors"]
            self.noise_inputs = {name: self.error_bars}

    @cached_property
    def inputs(self) -> Rows:  # type: ignore[override]
        roles = dict(column for role, column in self._state["roles"].items() if role != "errors")
        return {each.name: each.as_given() for each in self._columns} | roles

    def state(self) -> dict[str, Any]:
        return self._state

    def __call__(self, p: Values, x: Rows) -> Floats:
        eta = self._linear_predictor(p, x)
        if self.family == "ordinal":
            return self._ordered(p, eta).mean()
        if self.family in COUNTS:
            return np.exp(eta) * self._multiple("exposure", x)
        if self.family in OUTCOMES:
            return LINKS[self.family].mean(eta) * self._multiple("trials", x)
        return eta

    def noise(self, p: Values, x: Rows, mean: Floats) -> Any:
        if self.family == "ordinal":
            return self._ordered(p, self._linear_predictor(p, x))
        if "errors" in self._role:
            return NormalNoise(mean, x[self._role["errors"]].astype(float))
        if self.family == "gaussian":
            return NormalNoise(mean, self._sd(p))
        from scipy import stats  # Slow to import.

        if self.family in OUTCOMES:
            trials = self._multiple("trials", x)
            return stats.binom(np.int64(trials), np.minimum(mean / np.maximum(trials, 1), 1))
        if self.family == "poisson":
            return stats.poisson(mean)
        if self.family == "negative-binomial":
            size = 1 / np.maximum(p[DISPERSION][:, None], 1 / LARGEST_SIZE)
            return stats.nbinom(size, size / (size + mean))
        return stats.t(p[NOISE_DF][:, None], mean, self._sd(p))

    def exact_best_fit(self, start: Values, data: Floats) -> Values | None:
        names = self._state["coefficients"]
        if self.family != "gaussian" or not names:
            return None
        sds = np.ones(len(data)) if self.error_bars is None else self.error_bars
        matrix = self._fixed.at_data().matrix[:, self._places(names)] / sds[:, None]
        matrix /= (sizes := np.linalg.norm(matrix, axis=0))
        residuals = (data - self(start, self.inputs)[0]) / sds
        steps, _, rank, _ = np.linalg.lstsq(matrix, residuals)
        best = {name: start[name] + step for name, step in zip(names, steps / sizes, strict=True)}
        best[NOISE_SD] = np.sqrt([np.mean(np.square(residuals - matrix @ steps))])
        return {name: best[name] for name in self.free} if rank == len(names) else None

    def _sd(self, p: Values) -> Any:
        return self._state["known_sd"] or p[NOISE_SD][:, None]

    def _linear_predictor(self, p: Values, x: Rows) -> Floats:
        eta: Floats = np.zeros((1, 1))
        if names := self._state["coefficients"]:
            matrix = self._fixed.at(x)
            self._refuse_empty_cells(matrix)
            eta = np.column_stack([p[name] for name in names]) @ matrix[:, self._places(names)].T
        if self._offset is not None:
            eta = eta + self._offset.at(x)[:, 0]
        eta = sum((each.effects(p, x) for each in self._groups), eta)
        return np.where(np.isfinite(eta), eta, np.nan)  # as at the log of zero

    def _multiple(self, role: str, x: Rows) -> Any:
        if role not in self._role:
            return 1.0
        values = x[self._role[role]]
        if (wrong := (values < 0) | ((values % 1 != 0) & (role == "trials"))).any():
            raise InputError(f"{self._role[role]!r} cannot be {values[wrong][0]:g} in a new row.")
        return values

    def _ordered(self, p: Values, eta: Floats) -> "_Ordered":
        cuts = np.array([p[name] for name in self._state["cutpoints"]])
        return _Ordered(np.array(self._state["scores"]), expit(eta - cuts[:, :, None]))

    def _places(self, names: Sequence[str]) -> list[int]:
        return [self._fixed.names.index(name) for name in names]

    @cached_property
    def _ties(self) -> Floats:
        """Sums of columns that are zero in every row of the data, one for each empty cell."""
        matrix, dropped = self._fixed.at_data().matrix, self._places(self._state["dropped"])
        kept = [at for at in range(matrix.shape[1]) if at not in dropped]
        ties = np.eye(matrix.shape[1])[:, dropped]
        ties[kept] = -np.linalg.lstsq(matrix[:, kept], matrix[:, dropped])[0]
        return ties / np.maximum(np.abs(matrix).max(axis=0) @ np.abs(ties), 1)

    def _refuse_empty_cells(self, matrix: Floats) -> None:
        defined = np.isfinite(matrix).all(axis=1)
        if self._state["dropped"] and (np.abs(matrix[defined] @ self._ties) > 1e-8).any():
            raise InputError(
                f"A new row has a combination of categories that the data lack, so "
                f"{self._state['formula']!r} says nothing of it: it has no "
                f"{listed(self._state['dropped'], 4)}."
            )


class _Groups:
    """One grouping. A group that the data lack gets effects drawn from the groups' spread."""

    def __init__(self, text: str, state: Mapping[str, Any], columns: Sequence[Input]) -> None:
        self.name, self.names, self.labels = state["name"], state["effects"], state["labels"]
        self.sides = [Side(text, terms, columns) for terms in state["sides"]]
        self.by = [{each.position: each for each in columns}[at] for at in state["by"]]

    def effects(self, p: Values, x: Rows) -> Floats:
        pieces = (each.labels(x[each.name]) for each in self.by)
        labels = reduce(lambda a, b: np.strings.add(np.strings.add(a, ":"), b), pieces)
        distinct, codes = np.unique(labels, return_inverse=True)
        known = pd.Index(self.labels).get_indexer(distinct)
        drawn = np.stack([p[effect_name(each, self.name)][:, known] for each in self.names], -1)
        if (is_new := known < 0).any():
            drawn[:, is_new] = self._of_new_groups(p, distinct[is_new])
        columns = (column for side in self.sides for column in side.at(x).T)
        return np.asarray(sum(drawn[:, codes, at] * each for at, each in enumerate(columns)))

    def _of_new_groups(self, p: Values, labels: np.ndarray) -> Floats:
        """Seeded by the draw and the name, so that all the rows of a group share its effects."""
        covariance = self._covariance(p)
        names = np.strings.add(f"{self.name} ", labels).astype(object)
        seeds = seeds_of({"": covariance})[:, None] ^ pd.util.hash_array(names)
        sds = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2))[:, None]
        shares, axes = np.linalg.eigh(covariance / sds / sds.mT)
        normals = normals_from(seeds, len(self.names))
        return normals * np.sqrt(np.maximum(shares, 0))[:, None] @ axes.mT * sds

    def _covariance(self, p: Values) -> Floats:
        if f"cov({self.name})" in p:
            return p[f"cov({self.name})"]
        sds = np.column_stack([p[f"sd{each}"] for each in scopes_of(self.names, self.name)])
        matrix = np.tile(np.eye(len(self.names)), (len(sds), 1, 1))
        for (i, one), (j, other) in combinations(enumerate(self.names), 2):
            matrix[:, i, j] = matrix[:, j, i] = p.get(f"cor({one}, {other} | {self.name})", 0)
        sds = np.maximum(sds, 1e-100)
        return matrix * sds[:, :, None] * sds[:, None, :]


@dataclass(frozen=True)
class _Ordered:
    """As much of a frozen SciPy distribution as predictions use. SciPy has none for this."""

    scores: Floats
    above: Floats  # (cutpoints, draws, rows): the chance of being above each
    dist = SimpleNamespace(name="ordinal")

    def mean(self) -> Floats:
        return self.scores[0] + np.tensordot(np.diff(self.scores), self.above, 1)

    def std(self) -> Floats:
        gaps = self.scores[:, None, None] - self.mean()
        return np.sqrt((self._chances() * np.square(gaps)).sum(axis=0))

    def logpmf(self, y: Floats) -> Floats:
        return np.log((self._chances() * (self.scores[:, None, None] == y)).sum(axis=0))

    def rvs(self, size: tuple[int, ...], random_state: np.random.Generator) -> Floats:
        return self.scores[(random_state.random(size) < self.above).sum(axis=0)]

    def _chances(self) -> Floats:
        return -np.diff(self.above, axis=0, prepend=1, append=0)


def restore(state: dict[str, Any]) -> Regression:
    return Regression(state)


def why_no_predictor(design: Design) -> str:
    """A note, for the rare design that has none."""
    if not keeps_effects(design):
        cause = f"the effects of its groups, being over {MOST_EFFECTS_KEPT:,}, are not kept."
    elif expression := not_row_wise(_all_terms(design)):
        cause = (
            f"{design.parsed.restored(expression)} may depend on other rows. Use center() or "
            "scale(), or make it a column of the table."
        )
    else:
        return ""
    return f"{design.formula!r} cannot predict, and its fit is not checked, because {cause}"


def predictor_of(
    design: Design, family: str, inner: Sequence[str] = (), known_sd: float | None = None
) -> Regression | None:
    """`inner` are the parameters that only carry a prior."""
    if why_no_predictor(design):
        return None
    parsed, response, terms = design.parsed, design.response, _all_terms(design)
    groups = []
    for grouping in design.groupings:
        own = [each for each in parsed.groups if set(each.grouping) == set(grouping.columns)]
        groups.append(
            {
                "name": grouping.name,
                "by": positions_in(grouping.columns),
                "labels": list(grouping.labels),
                "effects": list(grouping.effects),
                "sides": [terms_of(each.effects) for each in own],
            }
        )
    columns = [
        _input(design, at, is_only_a_label(at, terms))
        for at in positions_in([terms, [each.columns for each in design.groupings]])
    ]
    roles = {"errors": family == "gaussian", "exposure": family in COUNTS}
    roles["trials"] = family in OUTCOMES
    is_ordinal = family == "ordinal"
    coefficients = list(design.names[is_ordinal:])
    cutpoints = [f"{low}|{high}" for low, high in pairwise(response.levels)] * is_ordinal
    has_noise = family in ("gaussian", "student-t") and response.errors is None and not known_sd
    free = [*coefficients, *cutpoints, *[NOISE_SD] * has_noise, *_OWN_PARAMETERS.get(family, [])]
    effects = [effect_name(e, each.name) for each in design.groupings for e in each.effects]
    repeats = None if (response.weights == 1).all() else response.weights
    state = {
        "formula": design.formula,
        "family": family,
        "response": response.name,
        "columns": [dict(vars(each)) for each in columns],
        "terms": _fixed_terms(design),
        "offset": terms_of(parsed.offset or ()),
        "groups": groups,
        "coefficients": coefficients,
        "dropped": list(design.dropped),
        "cutpoints": cutpoints,
        "scores": np.unique(response.values).tolist() if is_ordinal else [],
        "roles": {
            role: [name, getattr(response, role)]
            for role, name in response.role_names.items()
            if roles.get(role)
        },
        "repeats": repeats,
        "known_sd": known_sd,
        # The climb to the best fit knows nothing of hierarchies, hypotheses or weights.
        "free": [] if groups or design.hypothesis or repeats is not None else free,
        "hidden": [*inner, *effects],
    }
    return Regression(state)


def _input(design: Design, position: int, is_label: bool) -> Input:
    name, column = design.parsed.columns[position], design.variables[alias(position)]
    return Input.of(position, name, column, is_label, design.origins.get(name))


def _fixed_terms(design: Design) -> list[list[str]]:
    """A subset's own terms or, if their coding may rest on the others, the whole formula's."""
    parsed = design.parsed
    names = {*design.terms, *design.dropped.values()}
    own = terms_of(term for term in parsed.predictors if parsed.restored(term) in names)
    present = set(map(frozenset, own))
    margins = {frozenset(term) - {factor} for term in own if len(term) > 1 for factor in term}
    return own if margins <= present else terms_of(parsed.predictors)


def _all_terms(design: Design) -> list[list[str]]:
    sides = [design.parsed.offset or (), *(each.effects for each in design.parsed.groups)]
    return _fixed_terms(design) + [term for side in sides for term in terms_of(side)]
