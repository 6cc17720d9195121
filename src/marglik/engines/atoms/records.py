"""The lasting name of each class that a checkpoint of this engine may hold."""

from marglik.engines.atoms.finished_runs import Tally
from marglik.engines.atoms.moves.sweep import Swept, Tuning
from marglik.engines.atoms.moves.walk import Anchor
from marglik.engines.atoms.pooling import Answer, Figure
from marglik.engines.atoms.references.constellation import Constellation, Stars, Strays
from marglik.engines.atoms.references.mixture import Mixture
from marglik.engines.atoms.references.reference import Blend, Strata, Stratum
from marglik.engines.atoms.stages.batch import Batch, Schedule
from marglik.engines.atoms.stages.cooling import Scout
from marglik.engines.atoms.stages.pilot import Ladder, Pilot, Plan
from marglik.verdict import Caveat

RECORDS: dict[str, type] = {
    "caveat": Caveat,
    "atoms.anchor": Anchor,
    "atoms.answer": Answer,
    "atoms.batch": Batch,
    "atoms.blend": Blend,
    "atoms.constellation": Constellation,
    "atoms.figure": Figure,
    "atoms.ladder": Ladder,
    "atoms.mixture": Mixture,
    "atoms.pilot": Pilot,
    "atoms.plan": Plan,
    "atoms.schedule": Schedule,
    "atoms.scout": Scout,
    "atoms.stars": Stars,
    "atoms.strata": Strata,
    "atoms.stratum": Stratum,
    "atoms.strays": Strays,
    "atoms.swept": Swept,
    "atoms.tally": Tally,
    "atoms.tuning": Tuning,
}
