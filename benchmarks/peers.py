"""Run one evidence sampler on one problem of the suite and print one JSON line.

Settings are the peer's defaults unless its function says otherwise; its output goes to stderr.
`cpu_s` leaves out imports and includes JAX tracing and compilation, also shown as `jit_s`. The cap
leaves out both. Compiled programs are cached in build/, which shortens only `jit_s`.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import chdir, redirect_stdout
from dataclasses import replace
from importlib import import_module, metadata
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from scipy import special, stats

import marglik as ml
from benchmarks.commits import ROOT
from benchmarks.records import ONE_THREAD
from benchmarks.suite import CASES, PROBLEMS, Case, Problem

Estimate = tuple[float, float]
tally: Counter[str] = Counter()
ONE_XLA_THREAD = {"XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"}


def counted(problem: Problem) -> Problem:
    """Count NumPy rows. Compiled code cannot be counted here, so JAX peers add their own."""

    def log_likelihood(theta: Any, xp: Any = np) -> Any:
        tally["calls"] += len(theta) if xp is np else 0
        return problem.log_likelihood(theta, xp)

    return replace(problem, log_likelihood=log_likelihood)


def prior_arrays(problem: Problem) -> tuple[bool, np.ndarray, np.ndarray]:
    kind, a, b = problem.prior
    return kind == "uniform", np.full(problem.ndim, a), np.full(problem.ndim, b)


def prior_transform(problem: Problem) -> Callable[[np.ndarray], np.ndarray]:
    uniform, a, b = prior_arrays(problem)
    return (lambda u: a + (b - a) * u) if uniform else (lambda u: a + b * special.ndtri(u))


def run_marglik(problem: Problem, seed: int) -> Estimate:
    result = ml.evidence(problem.model(), rng=seed)
    tally["untrusted"] = not result.trusted
    return result.log_z, result.log_z_error


def run_dynesty(problem: Problem, seed: int) -> Estimate:
    """The static sampler, which takes one point per call; no progress bar."""
    import dynesty

    sampler = dynesty.NestedSampler(
        lambda theta: problem.log_likelihood(theta[None])[0],
        prior_transform(problem),
        problem.ndim,
        rstate=np.random.default_rng(seed),
    )
    sampler.run_nested(print_progress=False)
    return sampler.results.logz[-1], sampler.results.logzerr[-1]


def run_ultranest(problem: Problem, seed: int) -> Estimate:
    """Region sampling below ten dimensions, vectorised slice steps from ten; no live plot."""
    from ultranest import ReactiveNestedSampler, popstepsampler

    np.random.seed(seed)  # noqa: NPY002  UltraNest draws from the global generator.
    names = [f"x{i}" for i in range(problem.ndim)]
    sampler = ReactiveNestedSampler(
        names, problem.log_likelihood, prior_transform(problem), vectorized=True
    )
    if problem.ndim >= 10:
        sampler.stepsampler = popstepsampler.PopulationSimpleSliceSampler(
            popsize=100,
            nsteps=2 * problem.ndim,
            generate_direction=popstepsampler.generate_mixture_random_direction,
        )
    result = sampler.run(viz_callback=False)
    sampler.print_results()
    return result["logz"], result["logzerr"]


def run_nautilus(problem: Problem, seed: int) -> Estimate:
    """Exploration discarded, as its documentation advises for an unbiased evidence."""
    from nautilus import Sampler

    sampler = Sampler(
        prior_transform(problem), problem.log_likelihood, problem.ndim, vectorized=True, seed=seed
    )
    sampler.run(discard_exploration=True)
    return sampler.log_z, sampler.n_eff**-0.5


def run_pocomc(problem: Problem, seed: int) -> Estimate:
    import pocomc

    uniform, a, b = prior_arrays(problem)
    prior = pocomc.Prior(list(map(stats.uniform, a, b - a) if uniform else map(stats.norm, a, b)))
    sampler = pocomc.Sampler(prior, problem.log_likelihood, vectorize=True, random_state=seed)
    sampler.run()
    return sampler.evidence()


def run_blackjax(problem: Problem, seed: int) -> Estimate:
    """Nested slice sampling. The caller must choose the sizes and write the stopping rule."""
    import blackjax
    import jax
    from blackjax.ns.utils import finalise, log_weights

    live, (uniform, a, b) = 1000, prior_arrays(problem)
    density = jax.scipy.stats.uniform if uniform else jax.scipy.stats.norm
    sampler = blackjax.nss(
        logprior_fn=lambda theta: density.logpdf(theta, a, b - a if uniform else b).sum(),
        loglikelihood_fn=lambda theta: problem.log_likelihood(theta[None], jax.numpy)[0],
        num_inner_steps=max(5, 2 * problem.ndim),
        num_delete=live // 10,
    )
    start = prior_transform(problem)(np.random.default_rng(seed).random((live, problem.ndim)))
    state, step = jax.jit(sampler.init)(start), jax.jit(sampler.step)
    key, dead = jax.random.key(seed), []
    tally["calls"] += live
    while not state.integrator.logZ_live - state.integrator.logZ < -3:
        key, subkey = jax.random.split(key)
        state, info = step(subkey, state)
        dead.append(info)
        moves = jax.device_get(info.update_info)
        tally["calls"] += int((2 + moves.num_expansions + moves.num_shrink).sum())
    weights = log_weights(key, finalise(state, dead, update_info=False))
    log_z = special.logsumexp(np.asarray(weights), axis=0)
    return log_z.mean(), log_z.std()


def run_jaxns(problem: Problem, seed: int) -> Estimate:
    import jax
    from jaxns.core import NestedSampler
    from jaxns.model import Model
    from jaxns.priors import Prior
    from tensorflow_probability.substrates.jax import distributions

    def model() -> Any:
        uniform, a, b = prior_arrays(problem)
        prior = distributions.Uniform(a, b) if uniform else distributions.Normal(a, b)
        return problem.log_likelihood(Prior(prior, name="theta").realise()[None], jax.numpy)[0]

    state = NestedSampler(model=Model(prior_model=model)).run(key=jax.random.PRNGKey(seed))
    result = state.to_result().trim()
    result.summary()
    tally["calls"] += int(result.total_num_likelihood_evaluations)
    return float(result.log_Z_mean), float(result.log_Z_uncert)


def run_pyvbmc(case: Case, seed: int) -> Estimate:
    """In the prior's standard normal latents, with the start and box that few_calls.py states."""
    from pyvbmc import VBMC

    model = case.model()
    centre, reach = np.zeros(model.space.ndim), 1.0
    if case.guess:
        guess = {name: np.array([value], float) for name, value in case.guess.items()}
        centre, reach = model.space.to_latent(guess, np.random.default_rng(seed))[0], 0.25

    def log_joint(latent: np.ndarray) -> float:
        tally["calls"] += 1
        return float(model.evaluate(latent.reshape(1, -1))[0] + stats.norm.logpdf(latent).sum())

    _, result = VBMC(
        log_joint, centre, None, None, centre - reach, centre + reach, seed=seed
    ).optimize()
    tally["untrusted"] = not result["success_flag"]
    return result["elbo"], result["elbo_sd"]


# name: (function, distribution, modules to import before the clock starts), likely fastest first
RACERS: dict[str, tuple[Callable[[Any, int], Estimate], str, list[str]]] = {
    "marglik": (run_marglik, "marglik", ["benchmarks.warm_up"]),
    "blackjax": (run_blackjax, "blackjax", ["blackjax"]),
    "jaxns": (run_jaxns, "jaxns", ["jaxns.core", "jaxns.priors"]),
    "ultranest": (run_ultranest, "ultranest", ["ultranest.popstepsampler"]),
    "dynesty": (run_dynesty, "dynesty", ["dynesty"]),
    "nautilus": (run_nautilus, "nautilus-sampler", ["nautilus"]),
    "pocomc": (run_pocomc, "pocomc", ["pocomc", "torch._dynamo"]),
}
PEERS = RACERS | {"pyvbmc": (run_pyvbmc, "pyvbmc", ["pyvbmc"])}


class CompileClock:
    """Adds up the CPU time of JAX's tracing and compiling, and holds the cap's timer meanwhile."""

    def __init__(self) -> None:
        self.seconds = self._began = self._time_left = 0.0
        self._depth = 0  # The spans nest.

    def listen(self) -> None:
        import jax

        jax.monitoring.register_scalar_listener(self._begin)
        jax.monitoring.register_event_time_span_listener(self._end)

    def _begin(self, *_: Any, **__: Any) -> None:
        self._depth += 1
        if self._depth == 1:
            self._time_left = signal.setitimer(signal.ITIMER_PROF, 0)[0]
            self._began = time.process_time()

    def _end(self, *_: Any, **__: Any) -> None:
        self._depth -= 1
        if self._depth == 0:
            self.seconds += time.process_time() - self._began
            signal.setitimer(signal.ITIMER_PROF, self._time_left)


def measure(peer: str, name: str, seed: int, cap: float) -> dict[str, Any]:
    run, distribution, modules = PEERS[peer]
    compiling = CompileClock()
    if "jax" in peer:
        import jax

        jax.config.update("jax_enable_x64", True)
        jax.config.update("jax_compilation_cache_dir", str(ROOT / "build" / "jax-cache"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        compiling.listen()
    with TemporaryDirectory() as folder, chdir(folder):  # Importing JAXNS makes a log file.
        for module in modules:
            import_module(module)
    problem = counted(PROBLEMS[name]) if peer in RACERS else CASES[name]
    problem.model()  # Reads the data.
    tally.clear()
    compiling.seconds = 0.0
    signal.setitimer(signal.ITIMER_PROF, cap)  # Left unhandled, SIGPROF ends compiled code too.
    start = time.process_time()
    log_z, error = run(problem, seed)
    cpu_s = time.process_time() - start
    signal.setitimer(signal.ITIMER_PROF, 0)
    version = ml.__version__ if peer == "marglik" else metadata.version(distribution)
    return (
        {"peer": peer, "version": version, "problem": name, "seed": seed}
        | {"log_z": float(log_z), "error": float(error), "exact": float(problem.exact())}
        | {"reference_error": problem.reference_error, "trusted": not tally["untrusted"]}
        | {"calls": tally["calls"], "cpu_s": round(cpu_s, 3), "jit_s": round(compiling.seconds, 3)}
    )


def in_a_process(peer: str, name: str, seed: int, cap: float) -> dict[str, Any]:
    """`measure`, with one thread. The record may say instead that the run failed or was stopped."""
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.peers", peer, name, str(seed), f"--cap={cap}"],
        cwd=ROOT,
        env=os.environ | ONE_THREAD | ONE_XLA_THREAD | {"JAX_PLATFORMS": "cpu"},
        capture_output=True,
        text=True,
    )
    record = {"peer": peer, "problem": name, "seed": seed}
    if done.returncode == 0:
        return json.loads(done.stdout.splitlines()[-1])
    if done.returncode == -signal.SIGPROF:
        return record | {"stopped_at_s": cap}
    return record | {"failed": done.stderr.strip().rpartition("\n")[2] or str(done.returncode)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("problem", choices=CASES)
    parser.add_argument("seed", type=int)
    parser.add_argument("--cap", type=float, default=0, help="CPU seconds (default: no limit)")
    args = parser.parse_args()
    with redirect_stdout(sys.stderr):
        record = measure(args.peer, args.problem, args.seed, args.cap)
    print(json.dumps(record))
