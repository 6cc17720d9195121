"""The `marglik` command. Each command imports what it needs only when it runs."""

import typer

from marglik.cli import changepoints, factors, mixture, occam, peaks, regress, report, run

app = typer.Typer()
for command in (
    run.run,
    occam.occam,
    factors.factors,
    regress.regress,
    mixture.mixture,
    peaks.peaks,
    changepoints.changepoints,
    report.report,
):
    app.command()(command)


def main() -> None:
    app()
