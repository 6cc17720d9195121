"""Does the posterior press on the end of the floats, or of a unit cube?"""

from marglik.engines.importance.checks.check import Finding, Trial
from marglik.engines.weighted.float_limits import limit_met


def check_limits(trial: Trial) -> Finding:
    return Finding(caveat=limit_met(trial.space, trial.target, trial.pilot.kept))
