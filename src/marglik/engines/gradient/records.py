"""The lasting name of each class that a checkpoint of this engine may hold."""

from marglik.engines.contract import Leads
from marglik.engines.gradient.annealing import Annealer
from marglik.engines.gradient.hamiltonian import Kernel
from marglik.engines.gradient.maps.features import Features
from marglik.engines.gradient.maps.funnels import Funnels, Pairs
from marglik.engines.gradient.maps.hubs import Hubs
from marglik.engines.gradient.maps.learning import Learnt
from marglik.engines.gradient.maps.sparsity import Tree
from marglik.engines.gradient.maps.spectral import Spectral
from marglik.engines.gradient.maps.transport import Transport
from marglik.engines.gradient.maps.triangular import Triangular
from marglik.engines.gradient.maps.warps import Margins, Skews
from marglik.engines.gradient.state import Fit, Measurement, Mode, Search, State, Summary
from marglik.engines.gradient.walkers import Walkers
from marglik.engines.weighted.audit import Audit
from marglik.engines.weighted.cloud import Cloud
from marglik.engines.weighted.running_estimate import RunningEstimate
from marglik.verdict import Caveat

RECORDS: dict[str, type] = {
    "caveat": Caveat,
    "leads": Leads,
    "gradient.annealer": Annealer,
    "gradient.audit": Audit,
    "gradient.cloud": Cloud,
    "gradient.estimate": RunningEstimate,
    "gradient.features": Features,
    "gradient.fit": Fit,
    "gradient.funnels": Funnels,
    "gradient.hubs": Hubs,
    "gradient.kernel": Kernel,
    "gradient.learnt": Learnt,
    "gradient.margins": Margins,
    "gradient.measurement": Measurement,
    "gradient.mode": Mode,
    "gradient.pairs": Pairs,
    "gradient.run": State,
    "gradient.search": Search,
    "gradient.skews": Skews,
    "gradient.spectral": Spectral,
    "gradient.summary": Summary,
    "gradient.transport": Transport,
    "gradient.tree": Tree,
    "gradient.triangular": Triangular,
    "gradient.walkers": Walkers,
}
