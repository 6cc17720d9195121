"""The example in Murray & Ghahramani (2005), Gatsby Unit report GCNU-TR 2005-003."""

from collections.abc import Sequence
from functools import cache, partial
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import comb

from marglik.arrays import Bools, Floats, Ints, Seed, Values
from marglik.engines.contract import Effort
from marglik.errors import InputError
from marglik.occam.data_sets import labeling_numbers, labelings
from marglik.occam.finite import FiniteModel
from marglik.occam.integrand import Integral
from marglik.occam.listed import ListedModel
from marglik.occam.ordering import order_data_sets
from marglik.occam.regression import BinaryRegression
from marglik.occam.table import EvidenceTable, tabulate
from marglik.priors import Normal

PRIOR_SD = 10.0
LARGEST_PRIOR_SD = 1e100
SIDE = 3
# Columns: the bias, x1 and x2. Points run row by row from the top left.
FEATURES = np.array([(1, x1, x2) for x2 in (1, 0, -1) for x1 in (-1, 0, 1)], float)
COLUMNS = {"H0": [], "H1": [1], "H2": [1, 2], "H3": [0, 1, 2], "M1": [0], "M2": [0, 1]}
H_MODELS, M_MODELS = ("H0", "H1", "H2", "H3"), ("M0", "M1", "M2", "M3")
ZERO_PARAMETER_MODELS = ("H0", "eight", "count")
# Figure 3, with x for +1 and o for -1.
MARKED = {
    "a": "ooo/ooo/ooo",
    "b": "xxo/xxo/xxo",
    "c": "xoo/xxo/xxo",
    "d": "xxx/xxo/ooo",
    "e": "xxx/xxx/ooo",
    "f": "xxx/oxx/oox",
    "g": "xxx/xox/ooo",
    "h": "xxx/xxx/oxo",
}
DATA_SETS = labelings(SIDE**2)
# Every straight line that splits the grid can be turned to have whole weights up to this size.
LARGEST_SEPARATING_WEIGHT = 5


def example_models(prior_sd: float = PRIOR_SD) -> dict[str, ListedModel]:
    """The models of Murray & Ghahramani (2005), over the 512 labelings of a 3 x 3 grid.

    H0 to H3 and M0 to M3 are logistic regressions with N(0, prior_sd^2) weights. "eight" is
    uniform over the data sets (a) to (h), and "count" is uniform over the number of +1s.
    """
    if not (isinstance(prior_sd, Real) and 0 < float(prior_sd) <= LARGEST_PRIOR_SD):
        raise InputError(
            f"The prior sd must be above 0 and at most {LARGEST_PRIOR_SD:g}; got {prior_sd!r}."
        )
    models: dict[str, ListedModel] = {
        name: BinaryRegression(FEATURES[:, columns], Normal(0, prior_sd))
        for name, columns in COLUMNS.items()
    }
    models.update(M0=models["H0"], M3=models["H3"])
    eight = np.isin(np.arange(len(DATA_SETS)), list(marked_rows().values())) / len(MARKED)
    count = 1 / (SIDE**2 + 1) / comb(SIDE**2, DATA_SETS.sum(axis=1))
    return {
        **{name: models[name] for name in H_MODELS + M_MODELS},
        "eight": FiniteModel({}, partial(_fixed, eight), DATA_SETS),
        "count": FiniteModel({}, partial(_fixed, count), DATA_SETS),
    }


def example_table(
    prior_sd: float = PRIOR_SD,
    names: Sequence[str] | None = None,
    *,
    samples: int | None = None,
    effort: Effort = "normal",
    rng: Seed = 0,
) -> EvidenceTable:
    """The example's evidences. Quadrature is averaged over the grid's symmetries."""
    models = example_models(prior_sd)
    chosen = {name: models[name] for name in names or models}
    table = tabulate(chosen, samples=samples, effort=effort, rng=rng)
    return table if samples else _symmetrised(table, table.names)


def select(table: EvidenceTable, names: Sequence[str]) -> EvidenceTable:
    return EvidenceTable(table.data_sets, {name: table._integrals[name] for name in names})


def plotted_order(table: EvidenceTable, names: Sequence[str], distance: str = "euclidean") -> Ints:
    """The appendix's order. Symmetry makes ties exact, however noisy the estimates are."""
    evidence = _symmetrised(table, names).evidence
    return order_data_sets(np.column_stack(list(evidence.values())), distance=distance)


@cache
def spellings() -> tuple[str, ...]:
    """Each labeling as text, such as xxo/xxo/xxo."""
    grids = np.array(["o", "x"])[DATA_SETS].reshape(-1, SIDE, SIDE)
    return tuple("/".join(map("".join, grid)) for grid in grids)


def marked_rows() -> dict[str, int]:
    return {letter: spellings().index(labeling) for letter, labeling in MARKED.items()}


def winners(table: EvidenceTable, row: int) -> list[str]:
    """Which of H0 to H3 has the most evidence for a data set; several if they tie."""
    shares = select(table, H_MODELS)._contest.shares[:, row]
    return [name for name, share in zip(H_MODELS, shares, strict=True) if share]


def separable() -> Bools:
    """The labelings that a straight line splits without a mistake."""
    sizes = range(-LARGEST_SEPARATING_WEIGHT, LARGEST_SEPARATING_WEIGHT + 1)
    activations = labelings(FEATURES.shape[1], sizes) @ FEATURES.T
    signs = activations[(activations != 0).all(axis=1)] > 0
    return np.isin(np.arange(len(DATA_SETS)), np.ravel_multi_index(signs.T, [2] * SIDE**2))


def _fixed(probabilities: Floats, values: Values, data_sets: NDArray[Any]) -> Floats:
    return np.log(probabilities)


def _symmetrised(table: EvidenceTable, names: Sequence[str]) -> EvidenceTable:
    integrals = {}
    for name in names:
        integral = table._integrals[name]
        if name not in (*ZERO_PARAMETER_MODELS, "M0"):
            images = _images(swap_axes=name in ("H2", "H3", "M3"))
            # Sorted, so that equal sums are added in one order and agree to the last bit.
            images.sort(axis=0)
            integral = Integral(
                integral.replicates[:, images].mean(axis=1), integral.error[images].mean(axis=0)
            )
        integrals[name] = integral
    return EvidenceTable(table.data_sets, integrals)


def _images(swap_axes: bool) -> Ints:
    """Where each labeling goes under each mirror and the swap of x for o; a row a symmetry."""
    grids = [DATA_SETS.reshape(-1, SIDE, SIDE)]
    grids += [1 - grid for grid in grids]
    grids += [grid[:, ::-1] for grid in grids]
    grids += [grid[:, :, ::-1] for grid in grids]
    grids += [grid.swapaxes(1, 2) for grid in grids if swap_axes]
    return np.array([labeling_numbers(grid, SIDE**2, 2) for grid in grids])
