"""How far the groups' effects spread: the priors on their sds and correlations."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from marglik.arrays import Floats, Values
from marglik.errors import InputError, PriorError
from marglik.models._regression.design import INTERCEPT, Design, Grouping
from marglik.models._regression.priors import LEVEL, Choices
from marglik.priors import LKJ, HalfNormal, Prior

LKJ_ETA = 2.0
KINDS = ("sd", "var")  # A prior may be stated for either.
# These keep a covariance invertible, and change no likelihood by a measurable amount.
LEAST_SHARE_OF_SCALE, RIDGE = 1e-20, 1e-10
# A result keeps some 4,000 draws of each effect, so this many take 320 MB.
MOST_EFFECTS_KEPT = 20_000


def effect_name(effect: str, grouping: str) -> str:
    return f"({effect} | {grouping})"


def scopes_of(effects: Sequence[str], grouping: str) -> list[str]:
    """What follows "sd" in the name of each effect's sd."""
    if list(effects) == [INTERCEPT]:
        return [f"({grouping})"]
    return [effect_name(effect, grouping) for effect in effects]


def keeps_effects(design: Design) -> bool:
    return sum(each.n_effects for each in design.groupings) <= MOST_EFFECTS_KEPT


def effect_labels(design: Design) -> dict[str, list[tuple[str, ...]]]:
    return {
        effect_name(effect, each.name): [each.labels]
        for each in design.groupings * keeps_effects(design)
        for effect in each.effects
    }


class Spread:
    """The covariance of one grouping's effects.

    Under the default priors, slopes that are correlated with an intercept are centred first, so
    that the evidence does not depend on their origins. Stated priors are on the formula's own.
    """

    def __init__(self, grouping: Grouping, design: Design, choices: Choices, scale: float) -> None:
        if choices.conjugate:
            raise InputError(
                f"A conjugate prior cannot be used with groups, as in {design.formula!r}."
            )
        self.grouping, name, effects = grouping, grouping.name, grouping.effects
        weights = design.response.weights / design.n_rows
        keys = [
            [kind + scope for scope in (f"({effect} | {name})", f"({name})", "") for kind in KINDS]
            for effect in effects
        ]
        self.accepted = [key for each in keys for key in each] + [f"cor({name})", "cor"]
        chosen = [next(filter(choices.stated, each), each[0]) for each in keys]
        stated = [choices.positive(key) for key in chosen]
        self.is_variance = np.array([key.startswith("var") for key in chosen])
        correlation = choices.stated(f"cor({name})", "cor", is_matrix=True)
        if not isinstance(correlation, LKJ | None):
            raise PriorError(f"The prior for cor({name}) must be an LKJ, not {correlation!r}.")

        self.to_user = np.eye(len(effects))  # from the effects of `matrix` to the formula's
        self.scopes = scopes_of(effects, name)
        kinds = (KINDS[int(each)] for each in self.is_variance)
        self.sd_names = [kind + scope for kind, scope in zip(kinds, self.scopes, strict=True)]
        widths = scale / np.sqrt(weights @ np.square(grouping.matrix))
        self.correlations: dict[str, list[int]] = {}
        for block in (list(each) for each in grouping.blocks if len(each) > 1):
            kind, (first, *slopes) = "cor", block
            if effects[first] == INTERCEPT:
                means = weights @ grouping.matrix[:, slopes]
                sds = np.sqrt(weights @ np.square(grouping.matrix[:, slopes] - means))
                widths[slopes] = scale / sds
                if correlation or any(stated[at] for at in block):
                    widths[first] *= np.sqrt(1 + np.square(means / sds).sum())
                else:
                    self.to_user[first, slopes] = -means
                    kind, self.sd_names[first] = "cor_at_means", f"sd({LEVEL} | {name})"
            count = f", {len(self.correlations) + 1}" if self.correlations else ""
            self.correlations[f"{kind}({name}{count})"] = block
        self.matrix = grouping.matrix @ self.to_user
        self.least = LEAST_SHARE_OF_SCALE * widths

        eta = LKJ_ETA if correlation is None else correlation.arguments["eta"]
        self.priors: dict[str, Prior] = {
            sd_name: given or HalfNormal(width)
            for sd_name, given, width in zip(self.sd_names, stated, widths, strict=True)
        } | {key: LKJ(len(block), eta) for key, block in self.correlations.items()}

    def sds(self, values: Values) -> Floats:
        given = np.column_stack([values[name] for name in self.sd_names])
        return np.maximum(np.where(self.is_variance, np.sqrt(given), given), self.least)

    def gradient(self, values: Values, by_sd: Floats) -> Values:
        """In the parameters, some of which may be variances, from that in the (batch, q) sds."""
        slopes = by_sd / np.where(self.is_variance, 2 * self.sds(values), 1)
        return dict(zip(self.sd_names, slopes.T, strict=True))

    def correlation(self, values: Values) -> Floats:
        size = len(self.sd_names)
        matrix = np.tile(np.eye(size), (len(values[self.sd_names[0]]), 1, 1))
        for name, block in self.correlations.items():
            own = (1 - RIDGE) * values[name] + RIDGE * np.eye(len(block))
            matrix[:, np.array(block)[:, None], block] = own
        return matrix

    def precision(self, values: Values) -> Floats:
        """(batch, q, q)"""
        sds = self.sds(values)
        return np.linalg.inv(self.correlation(values)) / sds[:, :, None] / sds[:, None, :]

    def derived(self, values: Values, effects: Floats | None) -> Values:
        """The sds, correlations and (batch, groups, q) effects, as the formula has them."""
        name, names = self.grouping.name, self.grouping.effects
        scaled = self.to_user * self.sds(values)[:, None, :]
        covariance = scaled @ self.correlation(values) @ scaled.mT
        sds = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2))
        derived = {
            f"sd{scope}": sds[:, at]
            for at, scope in enumerate(self.scopes)
            if f"sd{scope}" not in self.priors
        }
        for block in self.correlations.values():
            for one, other in combinations(block, 2):
                label = f"cor({names[one]}, {names[other]} | {name})"
                derived[label] = covariance[:, one, other] / sds[:, one] / sds[:, other]
        if effects is not None:
            in_user_units = np.moveaxis(effects @ self.to_user.T, 2, 0)
            for effect, column in zip(names, in_user_units, strict=True):
                derived[effect_name(effect, name)] = column.astype(np.float32)
        return derived
