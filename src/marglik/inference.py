"""`evidence` and `compare`: join a model, an engine and the runtime."""

import copy
import hashlib
import os
import re
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from marglik.arrays import Seed
from marglik.engines.choose import choose_engine
from marglik.engines.contract import Effort, Leads
from marglik.errors import CheckpointError, InputError, MarglikError, ModelError
from marglik.guesses import guesses_from
from marglik.model import Model, Reduction
from marglik.priors.spaces.space import LatentSpace
from marglik.results.build import exact_result, lifted_result, result_from_estimate
from marglik.results.comparison import Comparison, check_model_prior, check_same_data
from marglik.results.result import Result, warn_if_untrusted
from marglik.runtime.checkpoints.checkpoint import Record
from marglik.runtime.checkpoints.succession import open_progress
from marglik.runtime.driver import EngineFactory, drive, max_calls_for
from marglik.runtime.options import Options, generator, seed_and_entropy
from marglik.runtime.origin import note_origin
from marglik.runtime.parallel.backends import open_workers
from marglik.runtime.parallel.outputs import with_pooled_outputs
from marglik.runtime.parallel.workers import open_pool
from marglik.runtime.prior_mass import prior_mass
from marglik.runtime.progress import Progress
from marglik.verdict import Caveat

OTHER_SEED = Caveat(
    "seed_from_checkpoint",
    "The run resumed from a checkpoint that was begun with another seed, and kept that seed.",
    "For an independent run, give another checkpoint path.",
    blocks_trust=False,
)


def evidence(
    model: Model,
    *,
    tol: float = 0.01,
    rng: Seed = None,
    effort: Effort = "normal",
    max_calls: int | None = None,
    max_time: float | None = None,
    workers: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
    callback: Callable[[Progress], Any] | None = None,
    batch_size: int | None = None,
    start: Any = None,
) -> Result:
    """Compute a model's log evidence, with its error and a verdict on whether to trust it.

    Args:
        model: a prior and a likelihood.
        tol: the target standard error of log Z, in nats.
        rng: a seed or a NumPy Generator. With None, `result.seed` repeats the run.
        effort: how hard to search for modes: "quick", "normal" or "thorough".
        max_calls: the most likelihood calls to make; 10 million by default.
        max_time: the most seconds to run for. With a checkpoint it only pauses the run.
        workers: a number of local processes (-1 for one a core), a `concurrent.futures.Executor`
            or a Dask `Client`. The result does not depend on it.
        checkpoint: a file in which to keep the run's progress. If it exists, the run resumes.
        progress: whether to show progress on stderr; by default, on a terminal, in a notebook and
            in a batch job. Elsewhere it goes to the logger "marglik".
        callback: called after each stage with an object that has `name`, `stage`, `n_calls`,
            `log_z`, `log_z_error`, `elapsed` and `time_left`. Returning True stops the run.
        batch_size: give a vectorized likelihood exactly this many points at every call.
        start: a guess such as `{"period": 12.5}`, a list of guesses, or an earlier `Result`. What
            it leaves out is searched for. It adds to the search, and cannot bias log Z. With
            `effort="quick"`, a full guess replaces the search.

    Warns:
        UntrustedResultWarning: if the result's error bar should not be believed.
    """
    options = Options(
        tol, rng, effort, max_calls, max_time, workers, checkpoint, progress, callback, batch_size
    )
    _require_model(model)
    guesses = guesses_from(start, model.space)
    are_informed = {len(points) for points in guesses} == {1}
    result = run_model(model, options, leads=Leads(guesses, are_informed=are_informed))
    warn_if_untrusted(result)
    return result


def compare(
    models: Mapping[str, Model | Result] | Iterable[Model | Result],
    *,
    model_prior: Any = None,
    tol: float = 0.01,
    rng: Seed = None,
    effort: Effort = "normal",
    max_calls: int | None = None,
    max_time: float | None = None,
    workers: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
    callback: Callable[[Progress], Any] | None = None,
    batch_size: int | None = None,
) -> Comparison:
    """Rank models of the same data by their evidence.

    Args:
        models: name -> a Model to run or a finished Result; or a list of them, each with its name.
        model_prior: each model's prior weight, by name or in order; equal by default.
        checkpoint: a folder, which gets one file for each model.

    The other keywords are those of `evidence`, and the budgets apply to each model. A model's
    random numbers follow from `rng` and its name, so adding a model leaves the others as they were.
    """
    options = Options(
        tol, rng, effort, max_calls, max_time, workers, checkpoint, progress, callback, batch_size
    )
    entries = _by_name(models)
    check_same_data(entries)
    check_model_prior(model_prior, list(entries))
    folder = None if checkpoint is None else Path(checkpoint).expanduser()
    if folder is not None and folder.is_file():
        raise CheckpointError(
            f"{checkpoint} is a file, but a comparison keeps its checkpoints in a folder, one for "
            "each model."
        )
    seed, entropy = seed_and_entropy(rng)
    keep_saved_seeds = rng is None and folder is not None
    results = {}
    with open_workers(workers) as backend:
        for name, entry in entries.items():
            if isinstance(entry, Result):
                results[name] = entry
                continue
            key = hashlib.sha256(ascii(name).encode()).hexdigest()[:8]
            # The key keeps apart names that differ only in case or punctuation.
            file = f"{re.sub(r'[^A-Za-z0-9]+', '-', name).strip('-')[:24] or 'model'}-{key}.ckpt"
            own_seed = int(generator(entropy, int(key, 16)).integers(2**53))
            own = replace(
                options,
                rng=None if keep_saved_seeds else own_seed,
                workers=backend,
                checkpoint=None if folder is None else folder / file,
            )
            result = _run_named(name, entry, own)
            if seed is not None and result.seed == own_seed:
                result = replace(result, settings={**result.settings, "compare_seed": seed})
            warn_if_untrusted(result)
            results[name] = result
    return Comparison(results, model_prior)


def run_model(
    model: Model,
    options: Options,
    make_engine: EngineFactory = choose_engine,
    leads: Leads | None = None,
    draws: str | None = None,
) -> Result:
    """All that `evidence` does but warn, with any engine, leads, and a digest of given `draws`."""
    seed, entropy = seed_and_entropy(options.rng)
    has_no_latents = isinstance(model.space, LatentSpace) and model.space.ndim == 0
    if model.exact_log_z is not None or has_no_latents:
        return exact_result(model, generator(entropy))
    if model.reduction is not None and draws is None:
        return _run_reduced(model, model.reduction, options, make_engine, leads or Leads())
    started = time.monotonic()
    with (
        open_pool(options.workers, model) as pool,
        open_progress(pool, options) as (checkpoint, saved, caveats),
    ):
        record = saved or Record(
            seed, entropy, options.effort, options.tol, leads=leads or Leads(), draws=draws
        )
        if checkpoint is not None and record.draws != draws:
            began = "from given draws" if draws is None else "without these draws"
            raise checkpoint.refusal(f"that run began {began}")
        if options.rng is not None and record.entropy != entropy:
            caveats.append(OTHER_SEED)
        mass = prior_mass(model, options, record.entropy, choose_engine)
        engine = make_engine(model, mass.tol_left(options.tol), options.effort)
        outcome = drive(pool, engine, options, record, checkpoint, started)
        return result_from_estimate(
            with_pooled_outputs(pool),
            outcome.estimate,
            n_calls=outcome.n_calls,
            stop_reason=outcome.stop_reason,
            seed=record.seed,
            settings={
                "tol": options.tol,
                "effort": options.effort,
                "max_calls": max_calls_for(model, options),
                "max_time": options.max_time,
                "batch_size": options.batch_size,
            },
            extra_caveats=(*outcome.caveats, *mass.caveats, *caveats),
            log_prior_mass=(mass.log_mass, mass.error),
        )


def _require_model(model: Any) -> None:
    if not isinstance(model, Model):
        hint = " To run several, use compare." if isinstance(model, Mapping | list | tuple) else ""
        raise InputError(f"Expected a marglik.Model, not a {type(model).__name__}.{hint}")


def _run_reduced(
    model: Model, reduction: Reduction, options: Options, make_engine: EngineFactory, leads: Leads
) -> Result:
    easier = reduction.model
    easier.name = model.name
    given = (reduction.lowered(model.space.values(points)) for points in leads.guesses)
    leads = Leads((*reduction.guesses, *given))
    return lifted_result(model, reduction, run_model(easier, options, make_engine, leads))


def _run_named(name: str, model: Model, options: Options) -> Result:
    named = copy.copy(model)
    named.name = name
    try:
        return run_model(named, options)
    except MarglikError as error:
        if isinstance(error, ModelError):
            note_origin(error, otherwise=model.log_likelihood)
        error.add_note(f"The model was {name!r}.")
        raise


def _by_name(models: Any) -> dict[str, Model | Result]:
    if isinstance(models, Mapping):
        pairs = list(models.items())
    elif isinstance(models, Iterable) and not isinstance(models, str):
        pairs = [(getattr(entry, "name", None), entry) for entry in models]
    else:
        raise InputError(f"compare takes a mapping from names to models, not {models!r}.")
    if not pairs:
        raise InputError("compare needs at least one model.")
    entries: dict[str, Model | Result] = {}
    for name, entry in pairs:
        if not isinstance(entry, Model | Result):
            raise InputError(f"compare takes models and results, not a {type(entry).__name__}.")
        if not isinstance(name, str) or name in entries:
            raise InputError(
                f"Each model needs a name of its own, as text, and {name!r} is not one. Pass a "
                "mapping such as {'line': line, 'curve': curve}."
            )
        entries[name] = entry
    return entries
