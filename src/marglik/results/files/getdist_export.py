"""A result's weighted draws in the plain-text format of GetDist (Lewis 2019, arXiv:1910.13970)."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from marglik.arrays import Floats
from marglik.errors import InputError
from marglik.priors.families.family import Family
from marglik.results.files.archive import PathLike, replacing
from marglik.results.files.export import written
from marglik.results.record import ResultRecord
from marglik.results.text import headline
from marglik.text.encoding import greek_name

ROWS_AT_ONCE = 1000
# A prior ends at a bound if its values no longer move between these latents.
FAR_LATENTS = np.array([-30.0, -20.0, -1.0, 1.0, 20.0, 30.0])
STILL = 1e-9


def write_getdist(result: ResultRecord, root: PathLike) -> None:
    root = os.fspath(root).removesuffix(".txt")
    if not root or root.endswith(("/", os.sep)) or Path(root).expanduser().is_dir():
        root = str(Path(root) / safe_name(result.name))
    posterior = result.sampled()
    columns = list(_columns(result))
    if not columns:
        raise InputError(f"{result.name!r} has no numeric parameters to give to GetDist.")
    labels, values, is_derived, bounds = zip(*columns, strict=True)
    names = distinct_names(labels)
    # GetDist's second column is minus the log of the posterior density.
    heights = posterior.log_likelihoods + sum(posterior.log_priors.values())
    every = (posterior.weights * len(posterior), -heights, *values)
    with replacing(f"{root}.txt") as file:
        for start in range(0, len(posterior), ROWS_AT_ONCE):
            block = np.column_stack([each[start : start + ROWS_AT_ONCE] for each in every])
            np.savetxt(file, block, fmt="%.17g")
    described = zip(names, is_derived, labels, strict=True)
    sampler = "uncorrelated" if posterior.independent else "mcmc"
    for suffix, lines in {
        "paramnames": [f"{name}{'*' * star}\t{_typeset(label)}" for name, star, label in described],
        "ranges": [f"{name} {low} {high}" for name, (low, high) in zip(names, bounds, strict=True)],
        "properties.ini": [f"# {headline(result)}", f"sampler = {sampler}", "burn_removed = T"],
    }.items():
        written("\n".join(lines) + "\n", f"{root}.{suffix}")


def safe_name(label: str) -> str:
    """`effect[north, 2]` becomes `effect_north_2`, which also serves as the name of a file."""
    spelled = "".join(greek_name(letter) or letter for letter in label)
    return re.sub(r"[^A-Za-z0-9]+", "_", spelled).strip("_")[:60] or "p"


def distinct_names(labels: tuple[str, ...]) -> list[str]:
    names = []
    taken: set[str] = set()
    for label in labels:
        name = stem = safe_name(label)
        while name.lower() in taken:
            name = f"{stem}_{len(taken)}" if name == stem else f"{name}_"
        names.append(name)
        taken.add(name.lower())
    return names


def _columns(result: ResultRecord) -> Iterator[tuple[str, np.ndarray, bool, tuple[str, str]]]:
    for name in result.posterior.values:
        record = result.priors.get(name)
        prior = record and record.prior
        ends = _ends(prior) if isinstance(prior, Family) and not prior.is_discrete else None
        for at, (label, column) in enumerate(result.posterior.elements(name)):
            low, high = (np.nan, np.nan) if ends is None else ends[:, at].tolist()
            bounds = ("N" if np.isnan(low) else repr(low), "N" if np.isnan(high) else repr(high))
            yield label, column, bool(result.priors) and record is None, bounds


@np.errstate(all="ignore")
def _ends(prior: Family) -> Floats:
    """(2, elements), with NaN where there is none. GetDist corrects its densities at the ends."""
    x = prior.from_latent(np.outer(FAR_LATENTS, np.ones(prior.n_latent))).reshape(6, -1)
    is_bound = np.abs(x[[0, 5]] - x[[1, 4]]) <= STILL * (x[3] - x[2])
    return np.where(is_bound, x[[0, 5]], np.nan)


def _typeset(label: str) -> str:
    """Upright text, in the part of TeX that Matplotlib also reads. GetDist reserves # and !."""
    spelled = "".join(greek_name(letter) or letter for letter in label)
    plain = re.sub(r"[^\w ()\[\],.:+*/=<>|-]", "?", spelled)
    return r"\mathrm{" + plain.replace("_", r"\_").replace(" ", r"\ ") + "}"
