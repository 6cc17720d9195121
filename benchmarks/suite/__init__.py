"""Evidence problems whose answers are known without marglik."""

from benchmarks.suite import applied, geometry, mackay, real, reference, statistical
from benchmarks.suite.case import Case, DataMissing, Problem
from benchmarks.suite.reference import random_unequal_modes

__all__ = ["CASES", "PROBLEMS", "Case", "DataMissing", "Problem", "random_unequal_modes"]

# The problems that the peers can run too.
PROBLEMS: dict[str, Problem] = reference.PROBLEMS | real.PROBLEMS | geometry.PROBLEMS

CASES: dict[str, Case] = (
    {name: problem.case() for name, problem in PROBLEMS.items()}
    | mackay.CASES
    | real.CASES
    | statistical.CASES
    | applied.CASES
)
