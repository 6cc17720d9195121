"""A formula's group terms as numbers, and the checks that the rows can support them."""

import re
from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from marglik.arrays import Ints
from marglik.errors import InputError
from marglik.models._regression.design import Grouping, first_redundant, weighted_triangle
from marglik.models._regression.formula import GroupTerm, Parsed
from marglik.models._regression.response import OUTCOMES, Response
from marglik.models._regression.variables import Evaluated, evaluate, label

# With fewer groups, the data hardly bound their sd from above (Gelman 2006).
FEW_GROUPS = 5
MOST_EFFECTS_A_GROUP = 20
_NAMES_OF_IDENTIFIERS = re.compile(
    r"(?i:(?:^|[\W_])(?:id|ids|no|nr|subj\w*|participant|patient|person|pupil|student|animal|item"
    r"|school|class|site|plot|block|batch|herd|clutch|litter|family|group|cluster|study)\d*$)"
    r"|[a-z](?:ID|Id)$"
)
# Under any other name, it takes this many runs of rows for whole numbers to look like labels.
FEWEST_RUNS = 8


def groupings_of(
    formula: Parsed, variables: pd.DataFrame, response: Response, families: Sequence[str]
) -> tuple[tuple[Grouping, ...], list[str]]:
    """One for each set of groups, however many terms name it; and notes on them."""
    by_columns: dict[frozenset[str], list[GroupTerm]] = {}
    for term in formula.groups:
        by_columns.setdefault(frozenset(term.grouping), []).append(term)
    groupings = tuple(_grouping(formula, terms, variables) for terms in by_columns.values())
    notes = []
    for each in groupings:
        _check(each, formula.text, response, families)
        if len(each.labels) < FEW_GROUPS:
            notes.append(
                f"{each.name!r} has only {len(each.labels)} groups, too few to say much about "
                "their sd, so the evidence leans on its prior. A category may suit it better."
            )
    for one, other in combinations(groupings, 2):
        if set(one.effects) & set(other.effects) and _are_the_same(one, other):
            raise InputError(
                f"In {formula.text!r}, {one.name!r} and {other.name!r} form the same groups, so "
                "the data cannot tell their effects apart. Leave one out."
            )
    return groupings, notes


def groups_of(variables: pd.DataFrame, columns: Sequence[str]) -> tuple[Ints, tuple[str, ...]]:
    """Each row's group, and the groups' names."""
    codes, keys = pd.MultiIndex.from_frame(variables[list(columns)]).factorize(sort=True)
    return codes, tuple(":".join(map(label, key)) for key in keys)


def identifier_notes(formula: Parsed, built: Evaluated, variables: pd.DataFrame) -> list[str]:
    """Point out whole numbers that were taken as a slope and look like labels."""
    notes = []
    for term in formula.predictors:
        if str(term) not in variables or built.is_category(term.factors[0]):
            continue
        name, values = formula.restored(term), variables[str(term)].to_numpy()
        if (values % 1).any() or (n_values := len(np.unique(values))) < 3:
            continue
        n_runs = 1 + np.count_nonzero(np.diff(values))
        in_runs = FEWEST_RUNS <= n_runs == n_values <= len(values) / 2
        if _NAMES_OF_IDENTIFIERS.search(name) or in_runs:
            notes.append(
                f"{name!r} holds {n_values:,} whole numbers that look like IDs, and was taken as "
                f"a slope. If they label groups, write (1 | {name}) or C({name})."
            )
    return notes


def _grouping(formula: Parsed, terms: list[GroupTerm], variables: pd.DataFrame) -> Grouping:
    effects: list[str] = []
    blocks: list[tuple[int, ...]] = []
    matrices = []
    for term in terms:
        built = evaluate(formula, term.effects, variables)
        own = tuple(range(len(effects), len(effects) + len(built.names)))
        blocks += [own] if term.correlated else [(at,) for at in own]
        effects += built.names
        matrices.append(built.matrix)
    codes, labels = groups_of(variables, terms[0].grouping)
    name = formula.restored(":".join(terms[0].grouping))
    matrix = np.hstack(matrices)
    return Grouping(name, labels, codes, tuple(effects), matrix, tuple(blocks), terms[0].grouping)


def _check(grouping: Grouping, formula: str, response: Response, families: Sequence[str]) -> None:
    name, size = grouping.name, len(grouping.effects)
    if len(grouping.labels) < 2:
        raise InputError(
            f"Too few groups: {name!r} is {grouping.labels[0]!r} in every row that can be used, "
            "and a group term needs at least two."
        )
    if len(grouping.labels) == response.n_rows and not _noise_is_fixed(response, families):
        raise InputError(
            f"{name!r} has a group for each row, so its effects cannot be told from the noise. "
            f"Leave its term out of {formula!r}, or group by a column whose values repeat."
        )
    if size > MOST_EFFECTS_A_GROUP:
        raise InputError(
            f"In {formula!r}, each group of {name!r} has {size:,} effects, and the limit is "
            f"{MOST_EFFECTS_A_GROUP}. For groups within groups, write (1 | {name}/other)."
        )
    if len(set(grouping.effects)) < size:
        twice = next(each for each in grouping.effects if grouping.effects.count(each) > 1)
        raise InputError(
            f"In {formula!r}, {twice!r} varies with {name!r} twice. (x | g) includes an "
            "intercept, and (0 + x | g) leaves it out."
        )
    for block in grouping.blocks:
        triangle = weighted_triangle(grouping.matrix[:, block], response.values, response.weights)
        if (at := first_redundant(triangle[:, :-1])) is not None:
            raise InputError(
                f"In {formula!r}, {grouping.effects[block[at]]!r} is constant, or duplicates the "
                f"other effects that vary with {name!r}. Leave it out."
            )


def _noise_is_fixed(response: Response, families: Sequence[str]) -> bool:
    """Whether the scatter of a row is known, so that an effect for each row can add to it."""
    has_trials = response.trials is not None and response.trials.max() > 1
    return response.errors is not None or all(
        family == "poisson" or (family in OUTCOMES and has_trials) for family in families
    )


def _are_the_same(one: Grouping, other: Grouping) -> bool:
    n_pairs = len(np.unique(one.codes * len(other.labels) + other.codes))
    return n_pairs == len(one.labels) == len(other.labels)
