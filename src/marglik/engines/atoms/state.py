"""Where a run stands."""

from dataclasses import dataclass

from marglik.engines.atoms.pooling import Answer, Figure
from marglik.engines.atoms.run_sums import RunSums
from marglik.engines.atoms.stages.batch import Batch
from marglik.engines.atoms.stages.cooling import Cooling
from marglik.engines.atoms.stages.pilot import Pilot
from marglik.engines.atoms.stages.plan import Plan


@dataclass(frozen=True)
class Findings:
    """The finished runs of one attempt."""

    plan: Plan
    sums: RunSums
    answer: Answer


@dataclass(frozen=True)
class State:
    """`earlier` is the last failed attempt; `heating` is a batch on its way back to the prior."""

    attempt: int = 0
    pilot: Pilot | None = None
    plan: Plan | None = None
    cooling: Cooling | None = None
    batch: Batch | None = None
    heating: Batch | None = None
    reverse: Figure | None = None
    findings: Findings | None = None
    earlier: Findings | None = None
    calls_per_row: float = 0.0
