"""What is known of one run, as data. `Result` adds the ways to print, save and reweight it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from marglik.arrays import Floats, Seed, Values
from marglik.errors import InputError
from marglik.priors.atoms.values import AtomValues
from marglik.results.landscape import Landscape, traced
from marglik.results.live_model import LiveModel
from marglik.results.posterior import AxisLabels, Posterior, shares
from marglik.results.predictions.best_fit import of_predictor
from marglik.results.predictions.fit import MOST_DATA, FitCheck, check_predictor
from marglik.results.predictions.predictor import Predictor, SavedPredictor
from marglik.results.prior_record import PriorRecord
from marglik.verdict import Caveat

if TYPE_CHECKING:
    from marglik.results.components import Component

MOST_QUOTED = 12  # values of a best fit, in one sentence


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ResultRecord:
    """The fields of a `Result`, and what follows from them alone."""

    name: str
    log_z: float
    log_z_error: float
    warnings: tuple[Caveat, ...] = ()
    stop_reason: str = "exact"
    n_calls: int = 0
    mean_log_likelihood: float = float("nan")
    posterior: Posterior = field(default_factory=Posterior)
    priors: Mapping[str, PriorRecord] = field(default_factory=dict)
    constraint: PriorRecord | None = None
    data: np.ndarray | None = None
    data_x: np.ndarray | None = None
    mock: Floats | None = None
    mock_sd: Floats | None = None
    mock_band: Floats | None = None
    notes: tuple[str, ...] = ()
    diagnostics: Mapping[str, Any] = field(default_factory=dict)
    seed: Any = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    versions: Mapping[str, str] = field(default_factory=dict)
    # After `with_prior`: the run that was reweighted, and the entries whose priors were changed.
    origin: Self | None = None
    changed: tuple[str, ...] = ()
    live: LiveModel = field(default_factory=LiveModel)
    # What `predictor`, `fit` and `landscape` start from.
    ready_made: Predictor | SavedPredictor | None = None
    simulated_fit: FitCheck | None = None
    saved_landscape: Landscape | None = None

    @property
    def original(self) -> Self:
        """The run itself, before any change of prior."""
        return self if self.origin is None else self.origin

    @property
    def labels(self) -> Mapping[str, AxisLabels]:
        """Name -> the labels along each axis, for the values whose model gave them."""
        return self.posterior.labels

    @property
    def predictor(self) -> Predictor | None:
        """What a ready-made model predicts with."""
        found = self.ready_made
        return found.restored if isinstance(found, SavedPredictor) else found

    @cached_property
    def landscape(self) -> Landscape | None:
        """The likelihood across the prior of the run. It is traced when it is first needed."""
        if self.origin is not None:
            return self.origin.landscape
        if self.saved_landscape is not None or self.live.model is None:
            return self.saved_landscape
        batch_size = self.settings.get("batch_size")
        return traced(self.live.model, self.posterior, batch_size)

    @cached_property
    def fit(self) -> FitCheck | None:
        """Whether the model fits its data. None if it cannot simulate, or the run is untrusted."""
        if not self.trusted or not len(self.posterior):
            return None
        if self.data is None or (predictor := self.predictor) is None:
            return self.simulated_fit
        return check_predictor(predictor, self.posterior, self.data)

    @cached_property
    def best_point(self) -> dict[str, float]:
        """Label -> value at a ready-made model's best fit, if it is small enough to be quoted."""
        predictor, posterior, data = self.predictor, self.posterior, self.data
        if predictor is None or data is None or len(data) > MOST_DATA or not len(posterior):
            return {}
        if not 0 < sum(posterior.sizes.get(name, 0) for name in predictor.free) <= MOST_QUOTED:
            return {}
        point = Posterior(of_predictor(predictor, posterior, data), labels=self.labels)
        return {k: float(v[0]) for name in predictor.free for k, v in point.elements(name)}

    @property
    def trusted(self) -> bool:
        """Whether `log_z_error` is believable, whether or not it is as small as was asked."""
        finite = bool(np.isfinite(self.log_z) and np.isfinite(self.log_z_error))
        return finite and not any(caveat.blocks_trust for caveat in self.warnings)

    @property
    def information(self) -> float:
        """Nats from prior to posterior, mean log L - log Z: the Occam penalty. NaN if unknown."""
        difference = self.mean_log_likelihood - self.log_z
        # Noise can push a divergence that is truly zero just below it.
        return max(difference, 0.0) if np.isfinite(difference) else float("nan")

    def draws(self, n: int = 1000, rng: Seed = None) -> Values:
        """Name -> array of `n` equal-weight posterior draws, resampled from the stored ones."""
        if not isinstance(n, Integral) or n < 1:
            raise InputError(f"The number of draws must be a positive integer, not {n!r}.")
        return self.sampled().draws(n, np.random.default_rng(rng))

    def count_probabilities(self, name: str) -> dict[int, float]:
        """The posterior probability of each number of atoms in the family `name`."""
        return shares(self._atoms(name).count, self.posterior.weights)

    def components(self, name: str) -> tuple["Component", ...]:
        """The atoms of the family `name`, matched across draws into recurring components."""
        from marglik.results.components import summarise_components  # Slow to import.

        atoms = self._atoms(name)
        own = self.predictor.components(self.posterior, name) if self.predictor else None
        return summarise_components(atoms, self.posterior.weights) if own is None else own

    def with_caveats(self, *caveats: Caveat) -> Self:
        return replace(self, warnings=tuple(dict.fromkeys((*self.warnings, *caveats))))

    def sampled(self) -> Posterior:
        """The posterior, or an error if it is empty."""
        if not len(self.posterior):
            raise InputError(
                f"The result for {self.name!r} holds no posterior draws: its evidence is a closed "
                "form that came without any, or its run stopped too soon."
            )
        return self.posterior

    def __getstate__(self) -> dict[str, Any]:
        """A pickle leaves the model behind, so it takes along what was learnt from it."""
        return vars(self) | {"saved_landscape": self.landscape}

    def _atoms(self, name: str) -> AtomValues:
        values = self.sampled().values
        families = [key for key, value in values.items() if isinstance(value, AtomValues)]
        if name not in families:
            known = ", ".join(map(repr, families)) or "none"
            raise InputError(
                f"{name!r} is not a family of atoms in {self.name!r}, which has {known}."
            )
        return values[name]
