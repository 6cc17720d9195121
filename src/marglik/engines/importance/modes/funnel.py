"""The shape of a funnel, from a peak that is far narrower than the posterior's sample.

A climber goes far down the neck, and the directions in which it finds the posterior thin are the
ones that scale together.
"""

from dataclasses import dataclass

import numpy as np

from marglik.arrays import Bools, Floats
from marglik.engines.importance.modes.peaks import Peaks
from marglik.engines.importance.proposals.charts import to_chart
from marglik.engines.weighted.cloud import Cloud
from marglik.numerics.clustering import covariance_root, moments
from marglik.numerics.gaussians import squared_norm
from marglik.priors.spaces.space import LatentSpace

THIN = 0.15  # the peak's width as a share of the sample's
MOST_APEXES = 16
SAMPLE_ROWS = 1500  # of a large sample; its shape is wanted only roughly


@dataclass(frozen=True)
class Funnel:
    chart: Bools
    apex: Floats
    projector: Floats  # onto the thin directions
    rank: int
    drift: Floats  # how the other directions change with the log distance, as a log scale does

    @classmethod
    def fit(cls, space: LatentSpace, peaks: Peaks, cloud: Cloud) -> "Funnel | None":
        """None unless a high peak is much narrower than the sample in some direction."""
        if not len(peaks) or len(cloud) < space.ndim + 10:
            return None
        ceiling = np.fmax.reduce(cloud.log_p, initial=-np.inf)
        cloud = cloud[:: 1 + len(cloud) // (SAMPLE_ROWS + 20 * space.ndim)]
        chart, weights = space.has_natural, np.exp(cloud.log_w - cloud.log_w.max())
        y = to_chart(space, cloud.z, chart)[0]
        mean, covariance = moments(y, weights)
        high = (peaks.log_p > ceiling + 3) | (peaks.log_p == peaks.log_p.max())
        order = np.flatnonzero(high)[np.argsort(-peaks.log_p[high])]
        if len(order) > MOST_APEXES:
            order = order[np.linspace(0, len(order) - 1, MOST_APEXES).astype(int)]
        apexes = peaks[order].in_chart(space, chart)
        if not (np.isfinite(covariance).all() and np.isfinite(apexes.roots).all()):
            return None
        root = covariance_root(covariance, weights.sum())
        whitener = np.linalg.inv(root)
        axes, widths, _ = np.linalg.svd(whitener @ apexes.roots)
        # A climber that went too deep for the floats has lost the directions that stay wide.
        ranks = (widths < THIN).sum(axis=1)
        if not ranks[0]:
            return None
        best = np.where(ranks > ranks[0] // 2, ranks, np.inf).argmin()
        apex, thin = apexes.means[best], axes[best][:, widths[best] < THIN]
        projector = root @ thin @ thin.T @ whitener
        log_distance = 0.5 * np.log(squared_norm((y - apex) @ whitener.T @ thin) + 1e-300)
        log_distance -= weights @ log_distance / weights.sum()
        slope = (weights * log_distance) @ (y - mean) / (weights @ log_distance**2 + 1e-300)
        return cls(chart, apex, projector, thin.shape[1], slope - projector @ slope)
