"""Where a run stands."""

from dataclasses import dataclass, replace

from marglik.arrays import Floats
from marglik.engines.atoms.moves.guide import Births
from marglik.engines.atoms.pooling import Answer, Figure
from marglik.engines.atoms.run_sums import RunSums
from marglik.engines.atoms.stages.batch import Batch
from marglik.engines.atoms.stages.cooling import Cooling
from marglik.engines.atoms.stages.pilot import Pilot
from marglik.engines.atoms.stages.plan import Plan
from marglik.engines.atoms.stages.search import Search
from marglik.verdict import Caveat


@dataclass(frozen=True)
class Findings:
    """The finished runs of one attempt."""

    plan: Plan
    sums: RunSums
    answer: Answer

    def with_flaw(self, flaw: Caveat) -> "Findings":
        return replace(self, answer=replace(self.answer, flaws=(*self.answer.flaws, flaw)))


@dataclass(frozen=True)
class State:
    """`earlier` is the last failed attempt; `heating` is a batch on its way back to the prior.

    `guesses` wait for the search, and `births` are what it has handed to the moves. `modes` wait
    their turn as `cooling`.
    """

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
    guesses: tuple[Floats, ...] = ()
    search: Search | None = None
    births: Births = ()
    modes: tuple[Cooling, ...] = ()

    @property
    def searched(self) -> bool:
        return self.search is not None and self.search.finished

    def restarted(self, attempt: int, earlier: Findings | None) -> "State":
        """Before a new pilot. Only what the search knows is kept."""
        return State(
            attempt, earlier=earlier, guesses=self.guesses, search=self.search, births=self.births
        )
