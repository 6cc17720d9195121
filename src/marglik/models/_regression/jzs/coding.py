"""A formula as the JZS priors see it: sets of columns with effects N(0, g * noise variance)."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from formulaic import Formula
from formulaic.parser.types import Term
from scipy import linalg

from marglik.arrays import Floats
from marglik.errors import InputError, PriorError
from marglik.models._regression.design import Design, Grouping, weighted_triangle
from marglik.models._regression.formula import Parsed
from marglik.models._regression.groupings import groups_of
from marglik.models._regression.study import MIN_ROWS, Study
from marglik.tables.cells import listed

CONTINUOUS = "continuous"
_ROOT_2 = float(np.sqrt(2))
# BayesFactor's named scales. The first of each is its default.
SCALES = {
    "t": {"medium": _ROOT_2 / 2, "wide": 1.0, "ultrawide": _ROOT_2},
    "fixed": {"medium": 0.5, "wide": _ROOT_2 / 2, "ultrawide": 1.0},
    "random": {"nuisance": 1.0, "medium": 0.5, "wide": _ROOT_2 / 2, "ultrawide": 1.0},
    CONTINUOUS: {"medium": _ROOT_2 / 4, "wide": 0.5, "ultrawide": _ROOT_2 / 2},
}


class Scales:
    """The scale r of each term's prior, and a record of those that were used."""

    def __init__(self, stated: Mapping[str, float | str]) -> None:
        self.stated = {"".join(str(key).split()): value for key, value in stated.items()}
        self.used: dict[str, float] = {}
        self._offered: dict[str, None] = {}

    def of(self, term: str, kind: str) -> float:
        keys = ["".join(term.split()), kind]
        self._offered |= dict.fromkeys(keys)
        key = next((key for key in keys if key in self.stated), kind)
        value = self.stated.get(key, next(iter(SCALES[kind])))
        scale = SCALES[kind].get(value, value) if isinstance(value, str) else value
        if not (isinstance(scale, Real) and 1e-4 <= float(scale) <= 1e4):
            raise PriorError(
                f"The scale of {key!r} must be a number from 0.0001 to 10,000, or one of "
                f"{listed(SCALES[kind])}, not {value!r}."
            )
        self.used[key] = float(scale)
        return float(scale)

    def note(self) -> str:
        """Also refuses a scale that applied to nothing."""
        if idle := [key for key in self.stated if key not in self._offered]:
            raise PriorError(
                f"There is a scale for {idle[0]!r}, but no such term. Name one of "
                f"{listed(self._offered)}."
            )
        scales = ", ".join(f"{key} {scale:.4g}" for key, scale in self.used.items())
        return (
            f"The priors are the JZS priors of BayesFactor and JASP (scales: {scales or 'none'}). "
            "They are improper for the noise, so there are Bayes factors but there is no log Z."
        )


@dataclass(frozen=True)
class Coded:
    design: Design
    y: Floats
    weights: Floats
    has_flat_mean: bool  # which is then column 0
    columns: Floats
    owners: tuple[str, ...]  # the g of each column but the flat one
    groupings: dict[str, Grouping]  # by their g's
    scales: dict[str, float]  # by g
    names: tuple[str, ...]
    to_user: Floats  # effects of `columns` -> the coefficients `names`
    user_origin: Floats
    inequalities: Floats  # times those coefficients is positive
    notes: tuple[str, ...] = ()


def coded(study: Study, formula: Parsed, scales: Scales) -> Coded:
    design = study.design(formula)
    inequalities: Floats = np.empty((0, len(design.names)))
    if design.hypothesis is not None:
        inequalities = design.hypothesis.rows
        if design.hypothesis.bounds.any() or np.linalg.matrix_rank(inequalities) < len(
            inequalities
        ):
            raise InputError(
                f"In {formula.text!r}: the JZS priors have no units, so the only number in an "
                "inequality can be 0; and no inequality may join what the others already join."
            )
    if "paired" in study.roles:
        return _paired(study, design, inequalities, scales)
    if not all(each.has_intercept for each in study.formulas):
        if design.terms not in ((), ("1",)) or design.groupings:
            raise InputError(
                f"The JZS priors need an intercept in every formula, unless all are one-sample "
                f"tests, 'y ~ 0' and 'y ~ 1'. {formula.text!r} is not."
            )
        return _one_sample(design, design.target, design.response.weights, inequalities, scales)
    if inequalities[:, 0].any():
        raise InputError(
            f"{formula.text!r} bounds the level of the response, whose JZS prior is flat. For a "
            "one-sample test, compare it with 'y ~ 0'."
        )
    fixed, radii = _fixed_terms(study, formula, design, scales)
    groupings = dict(_random_terms(study, formula))
    radii |= {name: scales.of(name, "random") for name in groupings}
    columns = np.hstack([design.matrix[:, :1], *fixed.values()])
    to_user = (
        np.linalg.lstsq(design.matrix / _lengths(design), columns)[0] / _lengths(design)[:, None]
    )
    to_user[0] -= design.centres @ to_user
    return Coded(
        *(design, design.target - design.response_centre, design.response.weights, True, columns),
        tuple(f"g({name})" for name, each in fixed.items() for _ in each.T),
        {f"g({name})": each for name, each in groupings.items()},
        {f"g({name})": radius for name, radius in radii.items()},
        *(design.names, to_user, design.response_centre * np.eye(len(to_user))[0], inequalities),
    )


def _lengths(design: Design) -> Floats:
    return np.linalg.norm(design.triangle[:, :-1], axis=0)


def _fixed_terms(
    study: Study, formula: Parsed, design: Design, scales: Scales
) -> tuple[dict[str, Floats], dict[str, float]]:
    """Each term of categories has a g of its own. All terms with a number in them share one."""
    fixed, radii, numeric = {}, {}, []
    is_t_test = "t" in scales.stated and len(design.names) == 2 and not design.groupings
    for term in list(formula.predictors)[1:]:
        name, (columns, is_category) = formula.restored(term), _columns(study, formula, term)
        if is_category:
            fixed[name] = columns
            radii[name] = scales.of(name, "t") / _ROOT_2 if is_t_test else scales.of(name, "fixed")
        else:
            numeric.append(columns)
    if numeric:
        columns, weights = np.hstack(numeric), design.response.weights
        columns = columns - weights @ columns / design.n_rows
        triangle = weighted_triangle(columns, design.target, weights)[:-1, :-1]
        lengths = np.maximum(np.linalg.norm(triangle, axis=0), np.finfo(float).tiny)
        _, singular, axes = np.linalg.svd(triangle / lengths)
        kept = singular > 1e-10
        fixed[CONTINUOUS] = (
            columns / lengths @ axes[kept].T / singular[kept] * np.sqrt(design.n_rows)
        )
        radii[CONTINUOUS] = scales.of(CONTINUOUS, CONTINUOUS)
    return fixed, radii


def _random_terms(study: Study, formula: Parsed) -> Iterable[tuple[str, Grouping]]:
    """`(a | id)` stands for BayesFactor's random `id + id:a`."""
    for group in formula.groups:
        codes, labels = groups_of(study.variables, group.grouping)
        for term in group.effects:
            parts = (*group.grouping, *([] if str(term) == "1" else [str(term)]))
            name, (columns, is_category) = (
                formula.restored(":".join(parts)),
                _columns(study, formula, term),
            )
            if not is_category:
                raise InputError(
                    f"In {formula.text!r}, {formula.restored(term)!r} is a number, and the JZS "
                    "priors let only categories vary between groups. Use C(...), or drop --jzs."
                )
            effects = tuple(map(str, range(columns.shape[1])))
            yield name, Grouping(name, labels, codes, effects, columns, (), group.grouping)


def _columns(study: Study, formula: Parsed, term: Any) -> tuple[Floats, bool]:
    """With categories in orthonormal sum-to-zero contrasts; and whether all are categories."""
    parts, is_category = [np.ones((len(study.variables), 1))], True
    for factor in term.factors if str(term) != "1" else ():
        built = study.evaluate(formula, Formula([Term([factor])]))
        if built.is_category(factor):
            parts.append(built.matrix @ linalg.helmert(built.matrix.shape[1]).T)
        else:
            parts.append(
                built.matrix - study.response.weights @ built.matrix / study.response.n_rows
            )
            is_category = False
    return reduce(lambda a, b: (a[:, :, None] * b[:, None]).reshape(len(a), -1), parts), is_category


def _one_sample(
    design: Design, y: Floats, weights: Floats, inequalities: Floats, scales: Scales
) -> Coded:
    size = inequalities.shape[1]
    return Coded(
        *(design, y, weights, False, np.ones((len(y), size)), ("g(t)",) * size, {}),
        {"g(t)": scales.of("t", "t")} if size else {},
        *(design.names[len(design.names) - size :], np.eye(size), np.zeros(size), inequalities),
    )


def _paired(study: Study, design: Design, inequalities: Floats, scales: Scales) -> Coded:
    """The one-sample test of each pair's difference."""
    name = study.roles["paired"]
    largest = max(study.designs(), key=lambda each: len(each.names))
    conditions = np.unique(largest.matrix[:, -1])
    if (
        len(conditions) != 2
        or design.names not in (largest.names[:1], largest.names)
        or len(largest.names) != 2
        or not design.has_intercept
        or design.groupings
        or inequalities[:, 0].any()
        or "weights" in study.roles
    ):
        raise InputError(
            "A paired test compares 'y ~ 1' with 'y ~ condition', where the condition has two "
            f"values, and takes no weights. For more, write (1 | {name}) in place of --paired."
        )
    keys = [study.column("paired").to_numpy(), largest.matrix[:, -1]]
    rows = pd.Series(design.target, pd.MultiIndex.from_arrays(keys))
    if rows.index.has_duplicates:
        twice = rows.index[rows.index.duplicated()][0][0]
        raise InputError(
            f"{name!r} is {listed([twice])} on two rows of one condition, so those are not pairs. "
            f"Average them, or write (1 | {name}) in place of --paired."
        )
    table = rows.unstack()
    gaps = (table[conditions[1]] - table[conditions[0]]).dropna().to_numpy()
    if len(gaps) < MIN_ROWS or np.ptp(gaps) == 0:
        raise InputError(
            f"{name!r} forms {len(gaps)} complete pairs, and a test needs at least {MIN_ROWS}, "
            "whose differences vary."
        )
    note = f"The test is of the differences within {len(gaps):,} pairs of {name!r}."
    if len(gaps) < len(table):
        note += f" Dropped {len(table) - len(gaps):,} that lack one of the two conditions."
    test = _one_sample(design, gaps, np.ones(len(gaps)), inequalities[:, 1:], scales)
    return replace(test, to_user=test.to_user / np.diff(conditions), notes=(note,))
