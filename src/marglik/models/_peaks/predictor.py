"""The curve, the noise and the lines' areas at posterior draws of a spectrum's model."""

from typing import Any

import numpy as np
from scipy import stats

from marglik.arrays import Floats, Values
from marglik.models._peaks.lines import measure_lines
from marglik.models._peaks.shapes import profile
from marglik.priors.atoms.values import AtomValues
from marglik.results.components import Component
from marglik.results.posterior import Posterior
from marglik.results.predictions.predictor import Predictor, Rows


class SpectrumPredictor(Predictor):
    """`x` rises. `sd` is each channel's stated error; None for counts, or if it is inferred."""

    kind = "peaks"

    def __init__(
        self, x: Floats, sd: Floats | None, poisson: bool, shape: str, names: list[str]
    ) -> None:
        self.x, self.error_bars, self.poisson, self.shape, self.names = x, sd, poisson, shape, names
        self.x_name, self.response, self.errors_name = names
        self.inputs = {self.x_name: x}
        if sd is not None and np.ptp(sd):
            self.noise_inputs = {self.errors_name: sd}

    def __call__(self, p: Values, x: Rows) -> Floats:
        """NaN from a channel past either end, where the data say nothing of lines or baseline."""
        at, lines = x[self.x_name], self._lines(p)
        mean = np.zeros((len(lines.active), len(at)))
        if "baseline" in p:
            mean += np.polynomial.legendre.legval(self._scaled(at), p["baseline"].T)
            mean = np.exp(mean) if self.poisson else mean
        for slot, rows in enumerate(lines.active.T):
            line = {name: values[rows, slot, None] for name, values in lines.items()}
            offsets = (at - line["centre"]) / line["width"]
            mean[rows] += line["height"] * profile(
                offsets, self.shape, line.get("lorentzian_share")
            )
        before, after = self._channel_widths(self.x[[0, -1]])
        return np.where((self.x[0] - before <= at) & (at <= self.x[-1] + after), mean, np.nan)

    def noise(self, p: Values, x: Rows, mean: Floats) -> Any:
        if self.poisson:
            return stats.poisson(mean)
        if self.error_bars is None:
            return stats.norm(mean, p["noise"][:, None])
        return stats.norm(mean, x[self.errors_name] if self.noise_inputs else self.error_bars[0])

    def components(
        self, posterior: Posterior, family: str, rough: bool = False
    ) -> tuple[Component, ...]:
        lines = self._lines(posterior.values)
        channels = self._channel_widths(lines["centre"]) if self.poisson else None
        return measure_lines(lines, channels, posterior.weights, self.shape, rough)

    def state(self) -> dict[str, Any]:
        own = {"x": self.x, "sd": self.error_bars, "poisson": self.poisson}
        return own | {"shape": self.shape, "names": self.names}

    def _scaled(self, at: Floats) -> Floats:
        return 2 * (at - self.x[0]) / (self.x[-1] - self.x[0]) - 1

    def _lines(self, p: Values) -> AtomValues:
        """With a width for each, even if they share it."""
        lines: Any = p["peaks"]
        if "width" in lines:
            return lines
        u = self._scaled(lines["centre"])
        slope, curvature = p["width_trend"].T[:, :, None] if "width_trend" in p else (0, 0)
        width = p["width"][:, None] * np.exp(u * (slope + u * curvature))
        return AtomValues({"centre": lines["centre"], "width": width, **lines}, lines.active)

    def _channel_widths(self, at: Floats) -> Floats:
        x = np.unique(self.x)
        # The median of three keeps a gap in the spectrum from passing for a wide channel.
        steps = np.pad(np.diff(x), (2, 1), mode="reflect")
        return np.interp(at, x, np.median([steps[:-2], steps[1:-1], steps[2:]], axis=0))


def restore(state: dict[str, Any]) -> SpectrumPredictor:
    return SpectrumPredictor(**state)
