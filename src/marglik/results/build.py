"""Turn an engine's estimate, or a closed form, into a Result."""

import platform
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import scipy

from marglik._version import __version__
from marglik.arrays import Floats, Values
from marglik.engines.contract import Estimate
from marglik.errors import ModelError
from marglik.model import Model, Reduction
from marglik.numerics.weights import log_sum
from marglik.results.data import data_array
from marglik.results.live_model import LiveModel
from marglik.results.mock import summarise_mock
from marglik.results.posterior import Posterior
from marglik.results.predictions.fit import check_simulations
from marglik.results.predictions.predictor import Predictor
from marglik.results.prior_record import PriorRecord
from marglik.results.result import Result
from marglik.text.plain import plain
from marglik.verdict import Caveat

EXACT_DRAWS = 4000
MOCK_DRAWS_VECTORIZED = 10_000
MOCK_DRAWS_ONE_BY_ONE = 2000
CALLS_PER_MOCK_DRAW = 10

NO_ESTIMATE = Caveat(
    "no_estimate",
    "The run ended before it had an estimate with an error bar.",
    "Allow it more calls or more time.",
)


def result_from_estimate(
    model: Model,
    estimate: Estimate,
    *,
    n_calls: int,
    stop_reason: str,
    seed: Any,
    settings: Mapping[str, Any],
    extra_caveats: Iterable[Caveat] = (),
    log_prior_mass: tuple[float, float] = (0.0, 0.0),
) -> Result:
    """`log_prior_mass` is the log of the prior mass that a constraint allows, and its error."""
    log_z = float(estimate.log_z - log_prior_mass[0])
    error = float(np.hypot(estimate.log_z_error, log_prior_mass[1]))
    caveats = tuple(dict.fromkeys((*estimate.caveats, *extra_caveats)))
    if not np.isfinite([log_z, error]).all():
        error = float("inf")
        if not any(caveat.blocks_trust for caveat in caveats):
            caveats += (NO_ESTIMATE,)
    posterior = Posterior()
    kept = np.isfinite(estimate.log_weights) & np.isfinite(estimate.log_likelihoods)
    if kept.any():
        posterior = _posterior(
            model,
            model.space.values(estimate.points[kept]),
            estimate.log_weights[kept],
            estimate.log_likelihoods[kept],
            independent="run_log_z" not in estimate.diagnostics,
        )
    diagnostics = dict(estimate.diagnostics)
    if model.constraint is not None:
        diagnostics["log_prior_mass"], diagnostics["log_prior_mass_error"] = log_prior_mass
    return _result(
        model,
        posterior,
        log_z=log_z,
        log_z_error=error,
        warnings=caveats,
        stop_reason=stop_reason,
        n_calls=int(n_calls),
        diagnostics=diagnostics,
        seed=plain(seed),
        settings=plain(settings),
    )


def exact_result(model: Model, rng: np.random.Generator) -> Result:
    """The result for a model with a closed-form evidence, or with no parameters."""
    if model.exact_log_z is None:
        log_l = model.evaluate(np.empty((1, 0)))
        if not np.isfinite(log_l[0]):
            raise ModelError(
                f"Model {model.name!r} has no parameters and a likelihood of zero: it cannot "
                "have produced the data."
            )
        posterior = _posterior(model, {}, np.zeros(1), log_l)
        return _result(model, posterior, log_z=float(log_l[0]), log_z_error=0.0, n_calls=1)
    posterior = Posterior()
    if model.exact_draws is not None:
        values = model.exact_draws(EXACT_DRAWS, rng)
        values = {name: values[name] for name in model.space.names} | values
        posterior = _posterior(model, values, np.zeros(EXACT_DRAWS), model.evaluate_values(values))
    return _result(model, posterior, log_z=model.exact_log_z, log_z_error=model.exact_log_z_error)


def lifted_result(model: Model, reduction: Reduction, easier: Result) -> Result:
    """The result for a model whose run was made on its reduction."""
    drawn, posterior = easier.posterior, Posterior()
    if len(drawn):
        values, log_l = reduction.lifted(drawn.values, len(drawn), np.random.default_rng(0))
        posterior = _posterior(model, values, drawn.log_weights, log_l, drawn.independent)
    answer = "log_z", "log_z_error", "warnings"
    run = "stop_reason", "n_calls", "diagnostics", "seed", "settings"
    return _result(model, posterior, **{name: getattr(easier, name) for name in (*answer, *run)})


def _posterior(
    model: Model, values: Values, log_weights: Floats, log_l: Floats, independent: bool = True
) -> Posterior:
    derived = model.derived_of(values) if model.derived is not None else {}
    relative = log_weights - log_weights.max()
    every = {**values, **derived}
    # A derived quantity's shape was not known when the model's labels were checked.
    labels = {
        name: axes
        for name, axes in model.labels.items()
        if getattr(every.get(name), "shape", ())[1:] == tuple(map(len, axes))
    }
    return Posterior(
        every,
        relative - log_sum(relative),
        log_l,
        model.space.log_densities(values),
        independent,
        labels,
    )


def _result(model: Model, posterior: Posterior, **fields: Any) -> Result:
    if model.mock is not None and len(posterior):
        most = MOCK_DRAWS_VECTORIZED if model.vectorized else MOCK_DRAWS_ONE_BY_ONE
        if fields.get("n_calls"):  # A mock can cost as much as a likelihood.
            most = min(most, fields["n_calls"] // CALLS_PER_MOCK_DRAW)
        summary = summarise_mock(model.mock_of, posterior, most)
        fields |= zip(("mock", "mock_sd", "mock_band"), summary, strict=True)
    rule = {"constraint": model.constraint, "vectorized": model.vectorized}
    result = Result(
        name=model.name or "model",
        mean_log_likelihood=posterior.mean_log_likelihood if model.has_separate_prior else np.nan,
        posterior=posterior,
        priors={name: PriorRecord.of(name, entry) for name, entry in model.space.entries.items()},
        constraint=None if model.constraint is None else PriorRecord("a constraint", None, rule),
        data=data_array(model.data),
        data_x=data_array(model.data_x),
        notes=tuple(model.notes),
        live=LiveModel.of(model),
        ready_made=model.predict if isinstance(model.predict, Predictor) else None,
        versions={
            "marglik": __version__,
            "python": platform.python_version(),
            "numpy": np.__version__,
            "scipy": scipy.__version__,
        },
        **fields,
    )
    if model.review is not None and len(posterior):
        result = result.with_caveats(*model.review(result))
    return _with_fit(model, result)


def _with_fit(model: Model, result: Result) -> Result:
    """The user's `simulate` is called at once, since what it refers to may change later."""
    if result.ready_made or result.data is None or not result.trusted or not len(result.posterior):
        return result
    try:
        check = check_simulations(model, result.posterior, result.data, result.data_x)
    except ModelError as error:  # The run must not be lost for it.
        return replace(result, notes=(*result.notes, f"The fit was not checked: {error}."))
    return replace(result, simulated_fit=check)
