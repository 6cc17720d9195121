"""Lines that are signs of a fault in the model, though the residuals may look like noise."""

from collections.abc import Sequence
from itertools import permutations

import numpy as np

from marglik.arrays import Floats
from marglik.models._peaks.lines import PROBABLE
from marglik.results.components import Component
from marglik.verdict import Caveat

# Only a line this probable is taken as a sign.
ESTABLISHED = 0.9
# A width piles against a limit if its mean is within this many sds of it (1.3 for half a normal),
# and the data have narrowed it to this share of the prior's range, in the log.
PILED_SDS, PILED_SHARE = 1.5, 0.05
# A line wider than this share of the span, with one side cut off, bends as a baseline does.
BROAD_SHARE = 0.1
# One line sits on another if their centres are within this share of the narrower's width.
NESTED_SHARE, NESTED_RATIO = 0.3, 1.5
# Lines are alike within the first ratio of widths, and another is unlike them beyond the second.
ALIKE_RATIO, UNLIKE_RATIO = 1.5, 5.0


def check_lines(
    lines: Sequence[Component], x: Floats, shape: str, widths: tuple[float, float]
) -> list[Caveat]:
    sure = [line for line in lines if line.probability >= ESTABLISHED]
    found = (
        _too_narrow(sure, widths),
        _too_broad(sure, x, widths),
        _nested(sure, shape),
        _unlike_the_rest(lines, sure),
    )
    return [caveat for caveat in found if caveat]


def _piles_against(line: Component, limit: float, widths: tuple[float, float]) -> bool:
    mean, sd = line.mean["width"], line.sd["width"]
    return (
        abs(mean - limit) < PILED_SDS * sd < PILED_SDS * PILED_SHARE * mean * np.ptp(np.log(widths))
    )


def _places(lines: Sequence[Component]) -> str:
    return ", ".join(f"{line.mean['centre']:.6g}" for line in lines[:5])


def _too_narrow(lines: Sequence[Component], widths: tuple[float, float]) -> Caveat | None:
    if not (narrow := [line for line in lines if _piles_against(line, widths[0], widths)]):
        return None
    return Caveat(
        "width_at_limit",
        f"The data want the line at {_places(narrow)} narrower than the least width allowed, "
        f"{widths[0]:.3g}. A spike in one channel, such as a cosmic ray, counts as a peak.",
        "Remove any spikes. If the lines are real, allow narrower ones with --widths.",
    )


def _too_broad(lines: Sequence[Component], x: Floats, widths: tuple[float, float]) -> Caveat | None:
    def is_cut_off(line: Component) -> bool:
        to_edge = min(line.mean["centre"] - x[0], x[-1] - line.mean["centre"])
        return line.mean["width"] > max(2 * to_edge, BROAD_SHARE * np.ptp(x))

    broad = [each for each in lines if _piles_against(each, widths[1], widths) or is_cut_off(each)]
    if not broad:
        return None
    return Caveat(
        "peak_like_baseline",
        f"The line at {_places(broad)} is as wide as is allowed, or runs off the end of the "
        "spectrum. It may stand in for a baseline that the polynomial cannot follow, or be part of "
        "a wider line.",
        "Raise the degree of --baseline, change --range, or allow wider lines with --widths.",
    )


def _nested(lines: Sequence[Component], shape: str) -> Caveat | None:
    cores = [
        core
        for core, wings in permutations(lines, 2)
        if wings.mean["width"] > NESTED_RATIO * core.mean["width"]
        and abs(core.mean["centre"] - wings.mean["centre"]) < NESTED_SHARE * core.mean["width"]
    ]
    if shape != "gaussian" or not cores:
        return None
    return Caveat(
        "line_shape",
        f"A narrow peak and a wide one share the centre {_places(cores[:1])}. That is how the "
        "model draws one line whose wings are heavier than a Gaussian's, so the count is too high.",
        'Use --shape voigt (shape="voigt"), which keeps both peaks if there are two.',
    )


def _unlike_the_rest(lines: Sequence[Component], sure: Sequence[Component]) -> Caveat | None:
    """Narrow lines on a broad band are common enough, so this leaves the result trusted."""
    least = min((line.median["width"] for line in sure), default=np.inf)
    alike = [line for line in sure if line.median["width"] < ALIKE_RATIO * least]
    broad = [line for line in lines if line.median["width"] > UNLIKE_RATIO * least]
    broad = [line for line in broad if line.probability > PROBABLE]
    if not broad or len(alike) <= len(broad):
        return None
    return Caveat(
        "broad_peak",
        f"The peak at {_places(broad)} is far wider than the {len(alike)} lines that share a width "
        f"near {least:.3g}. It may be a hump in the baseline.",
        "If an instrument sets the widths, use --width-law shared or smooth, and compare log Z.",
        blocks_trust=False,
    )
