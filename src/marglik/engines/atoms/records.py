"""The lasting name of each class that a checkpoint of this engine may hold."""

from collections.abc import Callable
from typing import Any

from marglik.engines.atoms.moves.sweep import Swept, Tuning
from marglik.engines.atoms.moves.walk import Anchor
from marglik.engines.atoms.pooling import Answer, Figure
from marglik.engines.atoms.references.reference import Blend, Strata, Stratum
from marglik.engines.atoms.references.relabelled import Clutter, Components, Relabelled
from marglik.engines.atoms.run_sums import RunSums
from marglik.engines.atoms.search.peaks import Peaks
from marglik.engines.atoms.search.scan import Scan
from marglik.engines.atoms.stages.batch import Batch, Schedule
from marglik.engines.atoms.stages.cooling import Cooling
from marglik.engines.atoms.stages.pilot import Ladder, Pilot
from marglik.engines.atoms.stages.plan import Plan
from marglik.engines.atoms.stages.population import Population
from marglik.engines.atoms.stages.search import Search
from marglik.engines.atoms.state import Findings, State
from marglik.numerics.gaussians import Gaussians
from marglik.verdict import Caveat


def _reader(kind: type, **renamed: str) -> Callable[..., Any]:
    return lambda **fields: kind(**{renamed.get(name, name): fields[name] for name in fields})


RECORDS: dict[str, Any] = {
    "caveat": Caveat,
    "atoms.anchor": Anchor,
    "atoms.answer": Answer,
    "atoms.batch.2": Batch,
    "atoms.blend": Blend,
    "atoms.figure": Figure,
    "atoms.findings.2": Findings,
    "atoms.gaussians": Gaussians,
    "atoms.ladder": Ladder,
    "atoms.peaks": Peaks,
    "atoms.pilot": Pilot,
    "atoms.plan": Plan,
    "atoms.population": Population,
    "atoms.relabelled": Relabelled,
    "atoms.scan": Scan,
    "atoms.schedule": Schedule,
    "atoms.scout": Cooling,
    "atoms.search": Search,
    "atoms.stars": Components,
    "atoms.state.2": State,
    "atoms.strata": Strata,
    "atoms.stratum": Stratum,
    "atoms.strays": Clutter,
    "atoms.swept": Swept,
    "atoms.tally": RunSums,
    "atoms.tuning": Tuning,
    # Only read: format 1 stored these with other names for their fields.
    "atoms.batch": _reader(Batch, tally="sums"),
    "atoms.constellation": _reader(Relabelled, stars="components", strays="clutter"),
    "atoms.findings": _reader(Findings, tally="sums"),
    "atoms.mixture": lambda log_shares, means, roots, **_: Gaussians.of(log_shares, means, roots),
    "atoms.state": _reader(State, scout="cooling"),
}
