"""`evidence` and `compare`: join a model, an engine and the runtime."""

import warnings
from typing import Any

import numpy as np

from marglik.engine.contract import BudgetSpent
from marglik.errors import UntrustedResultWarning


class _Target:
    def __init__(self, model: Any, max_calls: int) -> None:
        self.model, self.max_calls, self.n_calls = model, max_calls, 0

    @property
    def calls_left(self) -> int:
        return self.max_calls - self.n_calls

    def __call__(self, points: Any) -> Any:
        if len(points) > self.calls_left:
            raise BudgetSpent
        self.n_calls += len(points)
        parts = [self.model.evaluate(points[i : i + 512]) for i in range(0, len(points), 512)]
        return np.concatenate([np.empty(0), *parts])

    def map(self, function: Any, tasks: Any) -> list[Any]:
        if self.calls_left <= 0:
            raise BudgetSpent
        done = [function(self.model, task) for task in tasks]
        self.n_calls += sum(calls for _, calls in done)
        return [outcome for outcome, _ in done]


def evidence(
    model: Any, *, tol: float = 0.01, rng: Any = None, effort: Any = "normal",
    max_calls: int | None = None, **later: Any,
) -> Any:
    from marglik.priors.joint import JointPrior
    from marglik.results.build import exact_result, result_from_estimate

    generator = np.random.default_rng(rng)
    plain = isinstance(model.space, JointPrior)
    if model.exact_log_z is not None or (plain and model.space.ndim == 0):
        return exact_result(model, generator)
    engine: Any
    if plain:
        from marglik.engine.importance import ImportanceEngine

        engine = ImportanceEngine(model.space, tol, effort)
    else:
        from marglik.atoms.engines import engine_for

        engine = engine_for(model, tol, effort)
    target, state, reason = _Target(model, max_calls or 10_000_000), engine.start(), "tol"
    try:
        while not engine.finished(state):
            state = engine.step(state, target, generator)
    except BudgetSpent:
        reason = "max_calls"
    result = result_from_estimate(
        model, engine.conclude(state), n_calls=target.n_calls, stop_reason=reason,
        seed=rng if isinstance(rng, int) else None, settings={"tol": tol, "effort": str(effort)},
    )
    if not result.trusted:
        warnings.warn(" ".join(map(str, result.warnings)), UntrustedResultWarning, stacklevel=2)
    return result


def compare(models: Any, *, model_prior: Any = None, rng: Any = None, **keywords: Any) -> Any:
    from marglik.model import Model
    from marglik.results.comparison import Comparison

    seeds = np.random.default_rng(rng).spawn(len(models))
    results = {
        name: evidence(model, rng=seed, **keywords) if isinstance(model, Model) else model
        for (name, model), seed in zip(models.items(), seeds, strict=True)
    }
    return Comparison(results, model_prior)
