"""One-sided and ordered hypotheses: what follows `where` in a formula.

Such a model is the formula's own, with its prior cut to the region and renormalised (Klugkist,
Kato & Hoijtink 2005).
"""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from marglik.arrays import Floats
from marglik.errors import InputError
from marglik.models._regression.aliases import positions_in
from marglik.models._regression.design import Design, Hypothesis
from marglik.models._regression.formula import Parsed
from marglik.models._regression.spellings import split_outside_brackets
from marglik.models._regression.variables import Evaluated, evaluate, label
from marglik.tables.cells import listed

_EXAMPLES = "as in 'x > 0' or 'dose[low] < dose[mid] < dose[high]'"


def hypothesis_of(
    formula: Parsed, design: Design, built: Evaluated, variables: pd.DataFrame
) -> Hypothesis:
    quantities = _Quantities(formula, design, built, variables)
    gaps = np.array(
        [quantities[larger] - quantities[smaller] for smaller, larger in _pairs(formula)]
    )
    # Averages of equal columns differ by rounding.
    sizes = np.linalg.norm(design.triangle[:, :-1], axis=0) / np.sqrt(design.n_rows)
    rows = np.where(np.abs(gaps[:, :-1]) > 1e-12 * np.minimum(sizes, 1), gaps[:, :-1], 0.0)
    hypothesis = Hypothesis(rows, -gaps[:, -1])
    if not rows.any(axis=1).all():
        raise InputError(
            f"In {formula.text!r}, each inequality must compare a coefficient or a level with "
            f"another, or with a number, {_EXAMPLES}."
        )
    if not _can_hold(hypothesis):
        raise InputError(f"In {formula.text!r}, the inequalities contradict each other.")
    return hypothesis


def _pairs(formula: Parsed) -> Iterator[tuple[str, str]]:
    """The smaller and the larger side of each inequality."""
    for chain in split_outside_brackets(formula.hypothesis, r",|&+|\s+and\s+")[::2]:
        pieces = split_outside_brackets(chain, "[<>]=?")
        if len(pieces) < 3:
            raise InputError(
                f"In {formula.text!r}, 'where' takes inequalities, {_EXAMPLES}. To say that a "
                "coefficient is zero, leave its term out."
            )
        for left, sign, right in zip(pieces[::2], pieces[1::2], pieces[2::2], strict=False):
            yield (left, right) if sign.startswith("<") else (right, left)


class _Quantities:
    """Each name as a weight for every coefficient, followed by a constant."""

    def __init__(
        self, formula: Parsed, design: Design, built: Evaluated, variables: pd.DataFrame
    ) -> None:
        self.formula, self.design, self.built, self.variables = formula, design, built, variables
        self.levels: dict[str, tuple[str, object]] = {}
        factors = {factor for term in formula.predictors for factor in term.factors}
        for factor in sorted(filter(built.is_category, factors)):
            for column in variables.columns:
                if positions_in(factor) == positions_in(column):
                    for level in variables[column].drop_duplicates().sort_values().tolist():
                        self.levels[f"{formula.restored(column)}[{label(level)}]"] = column, level

    def __getitem__(self, text: str) -> Floats:
        names, terms, wanted = self.design.names, self.design.terms, _plain(text)
        unit = np.eye(len(names) + 1)
        if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", wanted):
            return float(wanted) * unit[-1]
        for known in (names, [term if terms.count(term) == 1 else "" for term in terms]):
            if found := [at for at, name in enumerate(known) if name and _plain(name) == wanted]:
                return unit[found[0]]
        levels = [name for name in self.levels if _plain(name) == wanted]
        levels = levels or [name for name in self.levels if _plain(name).endswith(f"[{wanted}]")]
        if len(levels) != 1:
            raise InputError(
                f"In {self.formula.text!r}, {text!r} is not one coefficient or one level. Name "
                f"one of {listed(levels or [*names, *self.levels], 30)}."
            )
        return np.append(self._mean_at(*self.levels[levels[0]]), 0.0)

    def _mean_at(self, column: str, level: object) -> Floats:
        """The linear predictor, averaged over the rows, had they all been at this level."""
        variables = self.variables.copy()
        variables.loc[:, column] = level
        matrix = evaluate(self.formula, self.built.spec, variables).matrix
        if len(self.design.names) < len(self.built.names):
            raise InputError(
                f"In {self.formula.text!r}, a combination of categories is empty, so the levels "
                "have no averages to compare. Compare coefficients, or leave out the interaction."
            )
        return self.design.response.weights @ matrix / self.design.n_rows


def _can_hold(hypothesis: Hypothesis) -> bool:
    """Whether some coefficients meet every inequality with room to spare."""
    # Homogeneous in the coefficients and a last, positive one, so the room can be taken as 1.
    system = np.column_stack([hypothesis.rows, -hypothesis.bounds])
    system = np.vstack([system, np.eye(system.shape[1])[-1]])
    system[:-1, -1] /= np.abs(hypothesis.bounds).max() or 1
    from scipy import optimize  # Slow to import.

    found = optimize.linprog(
        np.zeros(system.shape[1]), -system, -np.ones(len(system)), bounds=(None, None)
    )
    return bool(found.success)


def _plain(name: str) -> str:
    return re.sub(r"""[\s`'"]""", "", name).replace("**", "^").casefold()
