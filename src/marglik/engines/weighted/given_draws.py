"""Are the draws that a user gave those of this posterior?"""

import numpy as np

from marglik.engines.weighted.cloud import Cloud
from marglik.numerics.gaussians import Gaussians
from marglik.numerics.weights import effective_size, normalised


def resembles(given: Cloud, posterior: Cloud, modes: Gaussians | None = None) -> bool:
    """Do two samples share their means and spreads, allowing for correlated draws?

    Only the mode that holds most of the given draws counts, since chains seldom cross to others.
    """
    if modes is not None and len(modes) > 1:
        homes = [modes.log_terms(cloud.z).argmax(axis=0) for cloud in (given, posterior)]
        busiest = np.bincount(homes[0], normalised(given.log_w)).argmax()
        given, posterior = given[homes[0] == busiest], posterior[homes[1] == busiest]
        if not len(posterior):
            return False
    # The inverse sinh tames heavy tails, whose moments are too noisy to compare.
    centre, scale = np.median(given.z, axis=0), given.z.std(axis=0) + 1e-300
    means, sds = [], []
    for cloud in (given, posterior):
        weights, scores = normalised(cloud.log_w), np.arcsinh((cloud.z - centre) / scale)
        means.append(weights @ scores)
        sds.append(np.sqrt(weights @ (scores - means[-1]) ** 2))
    noise = np.sqrt(10 / effective_size(given.log_w) + 1 / effective_size(posterior.log_w))
    shifted = np.abs(means[0] - means[1]) > (0.2 + 2 * noise) * sds[1]
    stretched = np.abs(np.log(sds[0] / sds[1])) > 0.15 + 1.5 * noise
    return not (shifted | stretched).any()
