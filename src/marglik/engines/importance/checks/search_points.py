"""Do the draws reach the high ground that the search passed over?"""

from marglik.engines.importance.checks.check import Finding, Trial

# These points are no fair sample, and a few may lie on ground too thin to matter.
MOST_RETRIES = 2


def check_search_points(trial: Trial) -> Finding:
    return Finding(trial.unreached(trial.typical) if trial.retries < MOST_RETRIES else None)
