"""`marglik occam`: the evidence of every data set in Murray & Ghahramani's example."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from marglik.cli.loading import quick_imports
from marglik.cli.options.flags import Effort, parse_count
from marglik.cli.terminal import as_json, say
from marglik.errors import InputError

PUBLISHED_SAMPLES = 10**8
COMPARED_PRIOR_SDS = (0.1, 1.0, 10.0)


class Method(StrEnum):
    quadrature = "quadrature"
    monte_carlo = "monte-carlo"


class Distance(StrEnum):
    euclidean = "euclidean"
    manhattan = "manhattan"
    chebyshev = "chebyshev"
    log = "log"
    signed = "signed"


def occam(
    out: Annotated[
        Path | None,
        typer.Option(help="Write CSV tables and figures here.", file_okay=False, metavar="DIR"),
    ] = None,
    prior_sd: Annotated[
        float, typer.Option(help="Standard deviation of each weight's prior.", metavar="SD")
    ] = 10.0,
    method: Annotated[
        Method | None,
        typer.Option(help="quadrature, unless --samples is given; monte-carlo is the report's."),
    ] = None,
    samples: Annotated[
        int | None,
        typer.Option(
            help="Monte Carlo samples; 1e8 if not given.", parser=parse_count, metavar="N"
        ),
    ] = None,
    effort: Annotated[
        Effort, typer.Option(help="Quadrature's budget, which matters above a prior sd of 20.")
    ] = Effort.normal,
    distance: Annotated[
        Distance,
        typer.Option(help="For ordering data sets. The report prints signed but plots euclidean."),
    ] = Distance.euclidean,
    seed: Annotated[
        int, typer.Option(help="Seed of the nodes or samples.", min=0, metavar="N")
    ] = 0,
    json: Annotated[
        bool, typer.Option("--json", help="Print JSON, and nothing else, on stdout.")
    ] = False,
) -> None:
    """See Occam's razor: the evidence of all 512 data sets of Murray & Ghahramani (2005)."""
    if method is Method.quadrature and samples is not None:
        raise InputError("--samples belongs to --method monte-carlo, not to quadrature.")
    if method is Method.monte_carlo and samples is None:
        samples = PUBLISHED_SAMPLES
    with quick_imports():
        from marglik.occam import murray, summary

    murray.example_models(prior_sd)  # Refuses a bad width before a folder is made.
    if out is not None:
        out.mkdir(parents=True, exist_ok=True)
    how = "quadrature" if samples is None else f"simple Monte Carlo with {samples:,} samples"
    wait = "; this takes minutes" if (samples or 0) >= PUBLISHED_SAMPLES else ""
    say(f"Prior sd {prior_sd:g}, by {how}{wait}.", err=True)
    table = murray.example_table(prior_sd, samples=samples, effort=effort.value, rng=seed)
    if json:
        settings = {"prior_sd": prior_sd, "samples": samples, "seed": seed}
        say(as_json({**summary.as_document(table), **settings}))
    else:
        say(summary.as_summary(table))
    if out is None:
        say("Give --out DIR for the table of all evidences and the figures.", err=True)
        return
    from marglik.occam.files import write_example

    by_prior_sd = {
        sd: table if sd == prior_sd else murray.example_table(sd, murray.H_MODELS, rng=seed)
        for sd in {*COMPARED_PRIOR_SDS, prior_sd}
    }
    write_example(out, table, by_prior_sd, distance.value)
    say(f"Wrote evidence.csv, the other tables and the figures to {out}", err=True)
