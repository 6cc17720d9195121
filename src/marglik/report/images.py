"""Plots as images that live inside the page."""

import base64
import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure

from marglik.report import style

CSS_PIXELS_PER_INCH = 96
RASTER_DPI = 200
# Text stays text, so the browser supplies any script that Matplotlib's font lacks.
SETTINGS: dict[str, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "marglik",
    "axes.labelsize": style.SMALL + 0.5,
    "axes.labelcolor": style.INK,
}


@dataclass(frozen=True)
class Image:
    title: str
    caption: str
    source: str
    width: int
    height: int


def image(
    title: str,
    caption: str,
    draw: Callable[[Figure], Any],
    size: tuple[float, float] = (style.WIDTH, style.HEIGHT),
) -> Image | None:
    """None when there is nothing to plot. As an <img>, an SVG can run no script."""
    buffer = io.BytesIO()
    with matplotlib.style.context(["default", SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Glyph \d+|Matplotlib currently does not support")
        figure = Figure(size, layout="constrained")
        try:
            draw(figure)
        except style.NothingToPlot:
            return None
        figure.savefig(buffer, format="svg", dpi=RASTER_DPI, metadata={"Date": None})
    source = "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()
    return Image(title, caption, source, *(round(CSS_PIXELS_PER_INCH * side) for side in size))
