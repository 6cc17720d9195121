"""The Model of a curve, in the parameters and priors that the user stated."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from marglik.arrays import Floats, Values
from marglik.model import Model
from marglik.models._curves.curve import Arrays, Curve, as_scalars
from marglik.models._curves.expression import Tree, evaluate
from marglik.models._curves.noise import POISSON
from marglik.models._curves.planning import plan_for
from marglik.models._curves.predictor import CurvePredictor
from marglik.models._curves.reduction import Keys, ReducedCurve, array_names
from marglik.models._curves.review import TOO_MANY_LABELLINGS, review
from marglik.priors import Ordered
from marglik.text.words import listed
from marglik.verdict import Caveat

MOST_MOCK_ROWS = 2000


def model_of(
    curve: Curve,
    *,
    name: str,
    response: str,
    errors_name: str | None,
    arrays: Arrays,
    derived: Mapping[str, Tree],
    notes: Sequence[str],
    caveats: Sequence[Caveat],
    rivals_counts: bool,
) -> Model:
    """The elements of each of `arrays` are in increasing order."""
    plan, names = plan_for(curve, arrays), array_names(curve, arrays)
    prior = {
        n: Ordered(curve.priors[arrays[n][0]], len(arrays[n])) if n in arrays else curve.priors[n]
        for n in names
    }
    predictor = CurvePredictor(
        tree=curve.tree,
        response=response,
        inputs=curve.inputs,
        scatter=curve.noise,
        errors_name=errors_name,
        arrays=arrays,
        free=names,
        error_bars=_error_bars(curve),
    )
    known = (*caveats, *(() if plan.has_every_labelling else (TOO_MANY_LABELLINGS,)))
    model = Model(
        prior,
        partial(_log_likelihood, curve, arrays),
        vectorized=True,
        name=name,
        data=curve.y,
        data_x=next(iter(curve.inputs.values())) if len(curve.inputs) == 1 else None,
        mock=partial(_mean, curve, arrays) if len(curve.y) <= MOST_MOCK_ROWS else None,
        derived=partial(_derived, derived, arrays, plan.mixed) if derived or plan.mixed else None,
        notes=[*notes, *(_mixing_note(key) for key in plan.mixed.values())],
        review=partial(review, curve, arrays, rivals_counts, known),
        predict=predictor,
        labels={name: [range(1, len(members) + 1)] for name, members in arrays.items()},
        **(_closed_form(plan.reduction) if prior and not plan.reduction.space.ndim else {}),
    )
    model.reduction = plan.reduction
    return model


def _error_bars(curve: Curve) -> Floats | None:
    if curve.noise.kind == POISSON:
        return np.sqrt(np.maximum(curve.y, 1))
    return None if curve.noise.errors is None else np.full(len(curve.y), curve.noise.errors)


def _log_likelihood(curve: Curve, arrays: Arrays, values: Values) -> Floats:
    return curve.log_likelihood(as_scalars(values, arrays))


def _mean(curve: Curve, arrays: Arrays, values: Values) -> Floats:
    return curve.mean(as_scalars(values, arrays))


def _derived(trees: Mapping[str, Tree], arrays: Arrays, mixed: Keys, values: Values) -> Values:
    p = as_scalars(values, arrays)
    derived = {name: evaluate(tree, {}, p) for name, tree in trees.items()}
    for group, key in mixed.items():
        in_order = group.sorted(p, key)
        for term in zip(*group.roles, strict=True):
            derived |= {f"{name} sorted": in_order[name] for name in term}
    return derived


def _mixing_note(key: tuple[str, ...]) -> str:
    return (
        f"The terms with {listed(key)} can change places, and log Z counts every labelling. So "
        'their own estimates mix the terms: read the rows marked "sorted".'
    )


def _closed_form(reduction: ReducedCurve) -> dict[str, Any]:
    log_z = reduction.log_likelihood({})[0]
    return {"exact_log_z": log_z, "exact_draws": partial(_exact_draws, reduction)}


def _exact_draws(reduction: ReducedCurve, count: int, rng: np.random.Generator) -> Values:
    return reduction.lifted({}, count, rng)[0]
