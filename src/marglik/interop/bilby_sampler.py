"""The plug-in behind `bilby.run_sampler(..., sampler="marglik")`."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from marglik.inference import evidence
from marglik.interop.extras import require_extra
from marglik.numerics.weights import effective_size, resample
from marglik.results.result import Result
from marglik.runtime.signals import Terminated
from marglik.verdict import Caveat

bilby = require_extra("bilby", "The bilby sampler")
Sampler: Any = bilby.core.sampler.Sampler

ONLY_A_RATIO = Caveat(
    "likelihood_ratio_only",
    "The bilby likelihood gives a ratio to the noise but no noise evidence, so this is a log Bayes "
    "factor and not log Z.",
    "Define noise_log_likelihood, or read log_bayes_factor from bilby's result.",
)


class Marglik(Sampler):
    """Evidence and posterior by marglik. It needs no tuning.

    The evidence is normalised to the region that constraints allow, as it is with bilby's dynesty.
    The verdict is in `result.meta_data["marglik"]`, and the whole marglik result is saved as
    `<outdir>/<label>.mlk`.

    Other Parameters
    ================
    tol, effort, max_calls, max_time, progress, callback:
        As for `marglik.evidence`.
    seed: int
        By default, drawn from bilby's generator.
    npool: int
        The number of local processes.
    pool:
        A `multiprocessing.Pool`, a `concurrent.futures.Executor` or a Dask client, instead.
    resume: bool
        Whether to carry on from `<outdir>/<label>_resume.ckpt`, if it exists. True by default.
    """

    sampler_name = "marglik"
    sampling_seed_key = "seed"
    default_kwargs: ClassVar[dict[str, Any]] = {
        "tol": 0.01,
        "effort": "normal",
        "resume": True,
        **dict.fromkeys(["max_calls", "max_time", "progress", "callback", "seed", "pool"]),
    }

    def _translate_kwargs(self, kwargs: dict[str, Any]) -> dict[str, Any]:
        for key in self.npool_equiv_kwargs:
            if key in kwargs:
                self._npool = kwargs.pop(key)
        return super()._translate_kwargs(kwargs)

    @classmethod
    def get_expected_outputs(
        cls, outdir: Any = None, label: Any = None
    ) -> tuple[list[str], list[str]]:
        """The files and folders that a batch system should bring back."""
        return [str(Path(outdir) / f"{label}{end}") for end in ("_resume.ckpt", ".mlk")], []

    def run_sampler(self) -> Any:
        from marglik.interop.bilby.model import model_of

        options = dict(self.kwargs)
        resume, seed, pool = (options.pop(key) for key in ("resume", "seed", "pool"))
        checkpoint, saved = map(Path, self.get_expected_outputs(self.outdir, self.label)[0])
        checkpoint.parent.mkdir(parents=True, exist_ok=True)
        if not resume:
            checkpoint.unlink(missing_ok=True)
        workers = _PoolExecutor(pool) if hasattr(pool, "apply_async") else pool or self.npool
        if seed is None and not checkpoint.exists():
            seed = int(bilby.core.utils.random.rng.integers(2**32))
        with self._exiting_on_signals():
            result = evidence(
                model_of(self), rng=seed, workers=workers, checkpoint=checkpoint, **options
            )
        # With `use_ratio`, bilby's sampler sees L over the noise's L, and adds that back itself.
        noise = self.likelihood.noise_log_likelihood() if self.use_ratio else 0.0
        _with_noise_evidence(result, float(noise)).save(saved)
        for caveat in result.warnings:
            bilby.core.utils.logger.warning(str(caveat))
        self.kwargs.update(pool=None, callback=None)  # bilby writes these into its result file.
        self._fill_in(result)
        return self.result

    def _check_cached_result(self, result_class: Any = None) -> None:
        """bilby would reuse a result that was cut short, or is for other data or priors.

        The checkpoint serves instead: it knows its model, and returns a finished run at once.
        """
        self.cached_result = None
        if bilby.core.utils.command_line_args.use_cached:
            super()._check_cached_result(result_class)

    def _run_test(self) -> Any:
        self.kwargs.update(tol=1.0, effort="quick", max_calls=2000)
        return self.run_sampler()

    @contextmanager
    def _exiting_on_signals(self) -> Iterator[None]:
        """Schedulers expect `exit_code` after a checkpoint, and ask for one with SIGALRM too."""

        def terminate(number: int, frame: Any) -> None:
            raise Terminated

        alarm = getattr(signal, "SIGALRM", None)
        if threading.current_thread() is not threading.main_thread():
            alarm = None
        previous = None if alarm is None else signal.signal(alarm, terminate)
        try:
            yield
        except (KeyboardInterrupt, Terminated):
            bilby.core.utils.logger.info(f"Interrupted: checkpoint and exit on {self.exit_code}")
            sys.exit(self.exit_code)
        finally:
            if alarm is not None:
                signal.signal(alarm, previous)

    def _fill_in(self, ours: Result) -> None:
        theirs, posterior, keys = self.result, ours.posterior, self.search_parameter_keys
        points = np.column_stack([posterior.values.get(key, ()) for key in keys])
        rows = np.arange(0)
        if len(posterior):
            rng = np.random.default_rng(0)
            count = round(effective_size(posterior.log_weights))
            rows = rng.permutation(resample(posterior.log_weights, count, rng))
        theirs.samples = points[rows]
        theirs.log_likelihood_evaluations = posterior.log_likelihoods[rows]
        theirs.nested_samples = pd.DataFrame(points, columns=keys).assign(
            weights=posterior.weights, log_likelihood=posterior.log_likelihoods
        )
        theirs.log_evidence, theirs.log_evidence_err = ours.log_z, ours.log_z_error
        theirs.information_gain = ours.information
        theirs.num_likelihood_evaluations = ours.n_calls
        theirs.meta_data["marglik"] = {
            "trusted": ours.trusted,
            "warnings": "\n".join(map(str, ours.warnings)),
            "stop_reason": ours.stop_reason,
        }


def _with_noise_evidence(ratio: Result, noise: float) -> Result:
    """The result for the likelihood itself, from that for its ratio to the noise's."""
    if not np.isfinite(noise):
        return ratio.with_caveats(ONLY_A_RATIO)
    posterior = replace(ratio.posterior, log_likelihoods=ratio.posterior.log_likelihoods + noise)
    diagnostics = dict(ratio.diagnostics)
    if "path_log_z" in diagnostics:
        diagnostics["path_log_z"] = diagnostics["path_log_z"] + noise * diagnostics["path_beta"]
    return replace(
        ratio,
        diagnostics=diagnostics,
        log_z=ratio.log_z + noise,
        mean_log_likelihood=ratio.mean_log_likelihood + noise,
        posterior=posterior,
    )


class _PoolExecutor(Executor):
    """A `multiprocessing.Pool`, which stays the user's to close."""

    def __init__(self, pool: Any) -> None:
        self._pool, self._max_workers = pool, getattr(pool, "_processes", None)

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()
        self._pool.apply_async(function, args, kwargs, future.set_result, future.set_exception)
        return future
