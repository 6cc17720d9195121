"""`marglik report`: a page and tables from saved results."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from marglik.cli.loading import quick_imports
from marglik.cli.options.flags import PREDICTION_FLAGS, file_or_folder
from marglik.cli.options.shared import RunOptions, with_run_options
from marglik.cli.terminal import say
from marglik.errors import InputError


@partial(with_run_options, flags=PREDICTION_FLAGS)
def report(
    runs: Annotated[
        list[Path],
        typer.Argument(
            help="Files written by --out or .save(), or folders of .mlk files.", metavar="RUN"
        ),
    ],
    page: Annotated[
        Path,
        typer.Option(
            "--out",
            "--report",
            "-o",
            help="Where to write the page.",
            parser=file_or_folder("report.html"),
            metavar="FILE.html",
        ),
    ] = Path("report.html"),
    csv: Annotated[
        Path | None, typer.Option(help="Also write the table as CSV.", metavar="FILE.csv")
    ] = None,
    markdown: Annotated[
        Path | None, typer.Option(help="Also write the table as Markdown.", metavar="FILE.md")
    ] = None,
    latex: Annotated[
        Path | None,
        typer.Option(
            help="Also write the table, and the best model's parameters, for LaTeX.",
            metavar="FILE.tex",
        ),
    ] = None,
    getdist: Annotated[
        Path | None,
        typer.Option(help="Also write each model's draws here, for GetDist.", metavar="FOLDER"),
    ] = None,
    json: Annotated[
        bool, typer.Option("--json", help="Print JSON, and nothing else, on stdout.")
    ] = False,
    *,
    run: RunOptions,
) -> None:
    """Compare saved results, and write an HTML page that says why the winner won."""
    import zipfile

    with quick_imports():
        from marglik.results.files.export import written

    for path in (page, csv, markdown, latex):
        if path is not None and (path.suffix == ".mlk" or zipfile.is_zipfile(path)):
            raise InputError(
                f"{path} names saved results, not a page or a table. Give another name."
            )
    comparison = _gathered([file for each in runs for file in _files_in(each)])
    run.check_predictions(comparison.results)
    if csv is not None:
        comparison.to_csv(csv)
    if markdown is not None:
        comparison.to_markdown(markdown)
    if latex is not None:
        tables = [comparison.to_latex()] if len(comparison) > 1 else []
        tables.append(comparison[comparison.best].to_latex(level=run.level))
        written("\n".join(tables), latex)
    if getdist is not None:
        _write_chains(comparison, getdist)
    run.json, run.report = json, page
    run.finish(comparison, show_winner=len(comparison.results) == 1)


def _write_chains(comparison: Any, folder: Path) -> None:
    from marglik.results.files.getdist_export import distinct_names, write_getdist

    sampled = tuple(name for name in comparison if comparison[name].posterior.sizes)
    if not sampled:
        raise InputError("--getdist: no model here has draws of numeric parameters.")
    for name, stem in zip(sampled, distinct_names(sampled), strict=True):
        root = folder / stem
        write_getdist(comparison[name], root)
        say(f"Wrote the draws of {name!r} for GetDist, with the root {root}", err=True)


def _files_in(run: Path) -> list[Path]:
    files = sorted(run.glob("*.mlk")) if run.is_dir() else [run]
    if not files:
        raise InputError(f"The folder {run} holds no .mlk files. A command's --out writes them.")
    return files


def _gathered(runs: list[Path]) -> Any:
    """One comparison of everything in the files. A name that recurs gains its file's name."""
    from collections import Counter

    with quick_imports():
        from marglik.results.comparison import Comparison
        from marglik.results.files.storage import load
        from marglik.results.text import has_model_prior

    loaded = {path: load(path) for path in {path.resolve(): path for path in runs}.values()}
    entries = []
    for path, item in loaded.items():
        if not isinstance(item, Comparison):
            entries.append((path, item))
        elif len(loaded) == 1:
            return item
        elif has_model_prior(item):
            raise InputError(
                f"{path} has a model prior, which says nothing about the other files' models. "
                "Report it alone, or join them in Python with compare(..., model_prior=...)."
            )
        else:
            entries += [(path, result) for result in item.results.values()]
    names, stems = Counter(result.name for _, result in entries), Counter(p.stem for p in loaded)
    results = {}
    for path, result in entries:
        name = result.name
        if names[name] > 1 or name in results:
            name = f"{name} ({path.stem if stems[path.stem] == 1 else path})"
        results[name] = result
    return Comparison(results)
