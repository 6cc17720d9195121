"""One self-contained HTML page: the answer, why, how sensitive it is, and how to repeat it."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from marglik._version import __version__
from marglik.errors import InputError
from marglik.report import fit_plot, style
from marglik.report.array_plot import plot_array
from marglik.report.atom_plots import families_of, plot_components, plot_counts
from marglik.report.comparison_plots import plot_fit_penalty, plot_probabilities, rows_height
from marglik.report.corner_plot import corner_size, plot_corner
from marglik.report.images import Image, image
from marglik.report.mock_plot import HEIGHT as MOCK_HEIGHT
from marglik.report.mock_plot import PANELS, plot_mock
from marglik.report.run_plots import plot_path, plot_weights
from marglik.report.sensitivity_plot import plot_sensitivity
from marglik.results import text
from marglik.results.comparison import Comparison
from marglik.results.files.archive import PathLike, replacing
from marglik.results.posterior import FIRST_ELEMENTS, LEVEL, tails_of
from marglik.results.predictions.fit import POOR_FIT
from marglik.results.result import Result
from marglik.results.reweighting.sensitivity import WIDENING, Sensitivity, sensitivity
from marglik.text import digits
from marglik.text.blocks import Table, printable

# These bound the page's size and the time to make it, however many models there are.
ROWS_UNFOLDED = 10
MOST_ROWS = 200
MOST_CAVEATS = 12
MODELS_EXPLAINED = 3
MODELS_SWEPT = 5
MODELS_DETAILED = 3
CORNER_PARAMETERS = 4
ARRAYS_PLOTTED = 2
LONGEST_ARRAY_SWEPT = 100


def write_report(comparison: Comparison | Result, path: PathLike, *, level: float = LEVEL) -> None:
    """Write the page for a comparison or one result. It needs no network and holds no script.

    `level` is that of the parameters' intervals.
    """
    tails_of(level)
    if isinstance(comparison, Result):
        comparison = Comparison({comparison.name: comparison})
    if not isinstance(comparison, Comparison):
        raise InputError(
            f"A report needs a Comparison or a Result, not {type(comparison).__name__}."
        )
    page = _render(comparison, level)
    with replacing(path) as file:
        file.write(page.encode())


def _render(comparison: Comparison, level: float) -> str:
    environment = Environment(
        loader=PackageLoader("marglik.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda x: printable(x) if isinstance(x, str) and not isinstance(x, Markup) else x,
    )
    environment.tests["table"] = lambda block: isinstance(block, Table)
    ranked = [comparison[name] for name in comparison.ranking]
    sweeps = _sweeps(comparison)
    return environment.get_template("page.html").render(
        comparison=comparison,
        ranked=ranked[:MOST_ROWS],
        answered=math.isfinite(ranked[0].log_z) and comparison.model_prior[comparison.best] > 0,
        caveats=list(text.grouped_caveats(comparison).items()),
        reasons=[
            comparison.explain(comparison.best, name)
            for name in comparison.ranking[1:MODELS_EXPLAINED]
        ],
        fit_images=_present(_fit_images(comparison, level)),
        why_images=_present(_why_images(comparison)),
        poor_fit=[each for each in comparison.warnings if each.code == POOR_FIT],
        coverage=text.searches_sentence(comparison),
        sweeps=sweeps,
        widening=WIDENING,
        sweep_images=_present(_sweep_images(sweeps)),
        colours=style.SERIES,
        details=[
            (result, _present(_model_images(result, result is ranked[0], level)))
            for result in ranked[:MODELS_DETAILED]
        ],
        versions=list(dict.fromkeys(_spelled(result.versions, " ") for result in ranked)),
        spelled=_spelled,
        text=text,
        level=level,
        digits=digits,
        version=__version__,
        limits={"unfolded": ROWS_UNFOLDED, "caveats": MOST_CAVEATS, "swept": MODELS_SWEPT},
    )


def _spelled(settings: Any, joint: str = " = ") -> str:
    return ", ".join(f"{key}{joint}{value}" for key, value in settings.items() if value is not None)


def _present(images: Iterable[Image | None]) -> list[Image]:
    return [each for each in images if each is not None]


def _sweeps(comparison: Comparison) -> Sensitivity:
    leaders, weights = comparison.ranking[:MODELS_SWEPT], comparison.model_prior
    results, prior = (
        {name: comparison[name] for name in leaders},
        [weights[name] for name in leaders],
    )
    table = Comparison(results, prior if any(prior) else None)
    found = sensitivity(table, most=len(style.SERIES), longest=LONGEST_ARRAY_SWEPT)
    if comparison.winner is None:  # Perhaps because of a model that is not among the leaders.
        sweeps = tuple(replace(sweep, has_winner=False, turning_points=()) for sweep in found)
        return replace(found, sweeps=sweeps)
    return found


def _fit_images(comparison: Comparison, level: float) -> Iterator[Image | None]:
    if comparison[comparison.best].predictor is None:  # The user's own function may be costly.
        return
    yield image(
        "The fit",
        "The bands leave out the noise. Below: the data, and any rivals, less the first curve.",
        lambda f: fit_plot.plot_fit(comparison, level=level, axes=f.subplots(**fit_plot.PANELS)),
        fit_plot.SIZE,
    )


def _why_images(comparison: Comparison) -> Iterator[Image | None]:
    if len(comparison.ranking) == 1:
        return
    size = style.WIDTH, rows_height(len(comparison.ranking))
    yield image(
        "Probability of each model",
        "Among these models alone. The whiskers show one standard error, or with no bar, all that "
        "the errors allow.",
        lambda figure: plot_probabilities(comparison, ax=figure.add_subplot()),
        size,
    )
    yield image(
        "Fit against penalty",
        "Each model starts at its fit, and its Occam penalty pulls it left to its log Z.",
        lambda figure: plot_fit_penalty(comparison, ax=figure.add_subplot()),
        size,
    )


def _sweep_images(sweeps: Sensitivity) -> Iterator[Image | None]:
    if sweeps and sweeps[0].has_rival and sweeps[0].has_winner:
        yield image(
            "The winner's lead",
            "Against its strongest rival at each width. A ring marks a change of winner.",
            lambda figure: plot_sensitivity(sweeps, legend=False, ax=figure.add_subplot()),
        )
    yield image(
        "The evidence",
        "One line for each prior, as far as the draws support it."
        + (
            " It is for the most probable model with that prior."
            if len(sweeps) and sweeps[0].has_rival
            else ""
        ),
        lambda f: plot_sensitivity(sweeps, show="log_z", legend=False, ax=f.add_subplot()),
    )


def _model_images(result: Result, is_best: bool, level: float) -> Iterator[Image | None]:
    yield image(
        "Data against Mock",
        "Mock is the posterior mean of the noise-free data, so its band leaves out the noise.",
        lambda figure: plot_mock(result, axes=figure.subplots(**PANELS)),
        (style.WIDTH, MOCK_HEIGHT),
    )
    families = families_of(result)
    for name in families:
        yield from _atom_images(result, name)
    counts = {f"count of {name}" for name in families}
    leading = result.posterior.leading_scalars(CORNER_PARAMETERS + len(counts))
    if names := [label for label, _ in leading if label not in counts][:CORNER_PARAMETERS]:
        yield image(
            "Posterior and prior",
            "The flatter a prior lies under its posterior, the larger the Occam penalty. "
            + ("Contours hold 68% and 95%." if len(names) > 1 else ""),
            lambda figure: plot_corner(result, names, figure=figure),
            corner_size(len(names)),
        )
    arrays = [name for name, size in result.posterior.sizes.items() if size > FIRST_ELEMENTS]
    for name in arrays[:ARRAYS_PLOTTED]:
        yield _array_image(result, name, level)
    if result.trusted and not is_best:
        return
    yield image(
        "Annealing path",
        "A rough estimate, built up as the likelihood is switched on, beside the final answer.",
        lambda figure: plot_path(result, ax=figure.add_subplot()),
    )
    yield image(
        "Weights",
        "Healthy when no large share of the weight lies to the right of nearly all the draws.",
        lambda figure: plot_weights(result, ax=figure.add_subplot()),
    )


def _array_image(result: Result, name: str, level: float) -> Image | None:
    return image(
        f"Each element of {name}",
        f"There are {result.posterior.sizes[name]:,}.",
        lambda figure: plot_array(result, name, level=level, ax=figure.add_subplot()),
    )


def _atom_images(result: Result, name: str) -> Iterator[Image | None]:
    yield image(
        f"Where: {name}",
        "The orange bars of a bump add up to the expected number of atoms there.",
        lambda figure: plot_components(result, name, ax=figure.add_subplot()),
    )
    yield image(
        f"How many: {name}",
        "The probability of each count, before and after the data.",
        lambda figure: plot_counts(result, name, ax=figure.add_subplot()),
    )
