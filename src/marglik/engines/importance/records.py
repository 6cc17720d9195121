"""The lasting name of each class that a checkpoint of this engine may hold."""

from marglik.engines.contract import Leads
from marglik.engines.importance.emulation.emulator import Emulator
from marglik.engines.importance.modes.angles import Turn
from marglik.engines.importance.modes.peaks import Peaks
from marglik.engines.importance.proposals.cells import Cells
from marglik.engines.importance.proposals.conditionals import Curve, Terms
from marglik.engines.importance.proposals.network import Network
from marglik.engines.importance.proposals.network_piece import NetworkPiece
from marglik.engines.importance.proposals.proposal import Piece, Proposal
from marglik.engines.importance.proposals.triangular import Triangular
from marglik.engines.importance.proposals.warps import Affine, LogOdds, Margins, Radial
from marglik.engines.importance.samplers.sampler import Sampler
from marglik.engines.importance.samplers.tempering import Tempering
from marglik.engines.importance.searches.resolution import Axis
from marglik.engines.importance.state import Fit, Measurement, Search, State
from marglik.engines.weighted.audit import Audit
from marglik.engines.weighted.cloud import Cloud
from marglik.engines.weighted.running_estimate import RunningEstimate
from marglik.numerics.gaussians import Gaussians
from marglik.verdict import Caveat

RECORDS: dict[str, type] = {
    "caveat": Caveat,
    "leads": Leads,
    "importance.affine": Affine,
    "importance.axis": Axis,
    "importance.audit": Audit,
    "importance.cells": Cells,
    "importance.cloud": Cloud,
    "importance.curve": Curve,
    "importance.emulator": Emulator,
    "importance.gaussians": Gaussians,
    "importance.log_odds": LogOdds,
    "importance.margins": Margins,
    "importance.network": Network,
    "importance.network_piece": NetworkPiece,
    "importance.peaks": Peaks,
    "importance.piece": Piece,
    "importance.proposal": Proposal,
    "importance.radial": Radial,
    "importance.sampler": Sampler,
    "importance.run": State,
    "importance.search": Search,
    "importance.fit": Fit,
    "importance.measurement": Measurement,
    "importance.estimate": RunningEstimate,
    "importance.tempering": Tempering,
    "importance.terms": Terms,
    "importance.turn": Turn,
    "importance.triangular": Triangular,
}
