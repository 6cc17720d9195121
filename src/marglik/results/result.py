"""The outcome of one evidence calculation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import TYPE_CHECKING, Any
from warnings import warn

import numpy as np

from marglik.arrays import Floats, Seed, Values
from marglik.errors import InputError, UntrustedResultWarning
from marglik.priors.atoms.values import AtomValues
from marglik.results import text
from marglik.results.files.archive import PathLike
from marglik.results.posterior import Posterior, Statistics, shares
from marglik.results.prior_record import PriorRecord
from marglik.text.blocks import as_html, as_text
from marglik.text.plain import plain
from marglik.verdict import Caveat

if TYPE_CHECKING:
    import pandas as pd

    from marglik.results.reweighting.sensitivity import Sensitivity


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result:
    """A model's evidence, its error and the verdict on it, with the posterior behind them.

    `log_z` is in nats and `log_z_error` is one standard error. `mock` is the posterior mean of the
    noise-free data, `mock_sd` its spread, and `mock_band` the two ends of its central 95%.
    """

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
    origin: "Result | None" = None
    changed: tuple[str, ...] = ()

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
        return self._sampled().draws(n, np.random.default_rng(rng))

    def count_probabilities(self, name: str) -> dict[int, float]:
        """The posterior probability of each number of atoms in the family `name`."""
        return shares(self._atoms(name).count, self.posterior.weights)

    def components(self, name: str) -> Any:
        """The atoms of the family `name`, matched across draws into recurring components."""
        from marglik.results.components import summarise_components

        return summarise_components(self._atoms(name), self.posterior.weights)

    def with_prior(self, priors: Mapping[str, Any]) -> "Result":
        """The result under other priors for the named entries, from the stored draws alone.

        It has its own error and verdict: it is untrusted when the draws cannot support the change.
        """
        from marglik.results.reweighting.reweight import with_prior

        result = with_prior(self, priors)
        warn_if_untrusted(result)
        return result

    def sensitivity(
        self, parameter: str | None = None, *, factors: Sequence[float] | None = None
    ) -> "Sensitivity":
        """log Z against the width of each prior, or of one, as multiples of its stated width."""
        from marglik.results.comparison import Comparison

        return Comparison({self.name: self}).sensitivity(parameter, factors=factors)

    def with_caveats(self, *caveats: Caveat) -> "Result":
        return replace(self, warnings=tuple(dict.fromkeys((*self.warnings, *caveats))))

    def explain(self) -> str:
        """The split of log Z into fit and Occam penalty, in a sentence."""
        return text.explain_result(self)

    def summary(self) -> str:
        """The answer and its verdict, the parameters, the priors, and Mock beside Data."""
        return as_text(text.result_blocks(self))

    def to_frame(self) -> "pd.DataFrame":
        """Each parameter's posterior mean, sd, median and central 95% (`low` to `high`)."""
        import pandas as pd

        return pd.DataFrame(self.posterior.statistics(), columns=Statistics._fields).set_index(
            "name"
        )

    def to_json(self) -> dict[str, Any]:
        """The headline figures as strict JSON values; None stands for a non-finite number."""
        names = ("name", "log_z", "log_z_error", "trusted", "warnings", "stop_reason", "n_calls")
        more = ("information", "mean_log_likelihood", "seed", "notes")
        return plain({name: getattr(self, name) for name in (*names, *more)})

    def to_arviz(self) -> Any:
        """The posterior draws for ArviZ, which must be installed."""
        from marglik.interop.arviz_export import to_arviz

        return to_arviz(self)

    def save(self, path: PathLike) -> None:
        """Write a file that `marglik.load` and `marglik report` read."""
        from marglik.results.files.storage import save

        save(self, path)

    def __str__(self) -> str:
        return self.summary()

    def __repr__(self) -> str:
        return f"<Result {text.headline(self)}>"

    def _repr_html_(self) -> str:
        return as_html(text.result_blocks(self))

    def _sampled(self) -> Posterior:
        if not len(self.posterior):
            raise InputError(
                f"The result for {self.name!r} holds no posterior draws: its evidence is a closed "
                "form that came without any, or its run stopped too soon."
            )
        return self.posterior

    def _atoms(self, name: str) -> AtomValues:
        values = self._sampled().values
        families = [key for key, value in values.items() if isinstance(value, AtomValues)]
        if name not in families:
            known = ", ".join(map(repr, families)) or "none"
            raise InputError(
                f"{name!r} is not a family of atoms in {self.name!r}, which has {known}."
            )
        return values[name]


def warn_if_untrusted(result: Result) -> None:
    """For a public function to call: the warning points at that function's caller."""
    if not result.trusted:
        reasons = " ".join(str(caveat) for caveat in result.warnings if caveat.blocks_trust)
        message = f"The evidence for {result.name!r} is not trusted. {reasons}"
        warn(message, UntrustedResultWarning, stacklevel=3)
