"""Comparisons that stretch the page and the plots."""

from dataclasses import replace
from functools import cache

import numpy as np
from scipy import stats

import marglik as ml
from marglik.engines.contract import Estimate
from tests.results import made

SCRIPT = "<script>document.title='ran'</script>"
NAMES = [SCRIPT, r"cost $\frac{1$ or $2", "_under_score_", "=SUM(A1:A9)", "模型 " + "long" * 30]


@cache
def awkward(name=SCRIPT):
    """Its parameters' names would break Matplotlib's mathtext, and it has an annealing path."""
    x = np.linspace(0, 1, 40)
    y = 0.5 + x + np.random.default_rng(0).normal(0, 1, 40)

    def line(p):
        return p[NAMES[2]][:, None] + p[NAMES[1]][:, None] * x

    model = ml.Model(
        {NAMES[2]: ml.Normal(0, 1), NAMES[1]: ml.Normal(0, 1)},
        lambda p: stats.norm.logpdf(y, line(p)).sum(axis=1),
        vectorized=True,
        name=name,
        data=y,
        data_x=x,
        mock=line,
        notes=[f"A note with {SCRIPT} in it."],
    )
    path = {"path_beta": np.array([0, 0.01, 0.1, 1]), "path_log_z": np.array([0, -1, -7, -53.0])}
    return made.sampled(model, 0.7, 0.45, n=4000, diagnostics=path)


@cache
def fifty():
    first = awkward()
    lost = ml.Caveat("lost", f"A mode of {SCRIPT} is lost.", "Search harder.")
    results = {SCRIPT: first}
    for rank, name in enumerate([*NAMES[1:], *(f"model {i}" for i in range(45))], start=1):
        result = made.bare(first.log_z - 0.3 * rank**2, penalty=1 + rank % 4)
        results[name] = result.with_caveats(lost) if rank == 2 else result
    results["model 44"] = replace(made.cut_short(), data=None)
    return ml.Comparison(results)


@cache
def bumps():
    """Up to three bumps along a line, of which the data hold one."""
    x = np.linspace(0, 1, 60)
    y = np.exp(-0.5 * ((x - 0.3) / 0.08) ** 2) + np.random.default_rng(0).normal(0, 0.5, 60)

    def mock(p):
        shapes = np.exp(-0.5 * ((x - p["peaks"]["x"][..., None]) / 0.08) ** 2)
        return (shapes * (p["peaks"]["a"] * p["peaks"].active)[..., None]).sum(axis=1)

    model = ml.Model(
        {"peaks": made.amplitudes()},
        lambda p: stats.norm.logpdf(y, mock(p), 0.5).sum(axis=1),
        vectorized=True,
        name="bumps",
        data=y,
        data_x=x,
        mock=mock,
    )
    return made.weighed(model, model.space.sample(20_000, np.random.default_rng(0)))


@cache
def many_groups(n=3000, n_draws=600):
    """An effect for each of many labelled groups, listed before the scalars that matter most."""
    y = np.random.default_rng(0).normal(0, 2**0.5, n)
    y[17] = 12
    scalars = {"rate": ml.LogUniform(0.01, 100), "noise": ml.HalfNormal(1)}

    def draws(count, rng):
        effect = rng.normal(y / 2, 0.5**0.5, (n_draws, n))
        latents = rng.normal(size=(2, n_draws, 1))
        pairs = zip(scalars.items(), latents, strict=True)
        return {"effect": effect} | {name: prior.from_latent(z) for (name, prior), z in pairs}

    model = ml.Model(
        {"effect": lambda p: ml.Normal(0, 1, shape=n), **scalars},
        lambda p: stats.norm.logpdf(y, p["effect"]).sum(axis=1),
        vectorized=True,
        name="groups",
        labels={"effect": [[f"site {at}" for at in range(n)]]},
    )
    rng = np.random.default_rng(1)
    points = model.space.to_latent(draws(n_draws, rng), rng)
    log_z = stats.norm.logpdf(y, 0, 2**0.5).sum()
    estimate = Estimate(log_z, 0.02, points, np.zeros(n_draws), model.evaluate(points))
    return made.wrap(model, estimate)
