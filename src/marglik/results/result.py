"""The outcome of one evidence calculation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from warnings import warn

from marglik.errors import UntrustedResultWarning
from marglik.results import text
from marglik.results.files import arviz_export, documents, packing
from marglik.results.files.archive import PathLike
from marglik.results.posterior import Statistics
from marglik.results.record import ResultRecord
from marglik.results.reweighting import reweight
from marglik.results.reweighting.sensitivity import Sensitivity, sensitivity
from marglik.results.standings import Standings
from marglik.text.blocks import as_html, as_text

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(ResultRecord):
    """A model's evidence, its error and the verdict on it, with the posterior behind them.

    `log_z` is in nats and `log_z_error` is one standard error. `mock` is the posterior mean of the
    noise-free data, `mock_sd` its spread, and `mock_band` the two ends of its central 95%.
    """

    def with_prior(self, priors: Mapping[str, Any]) -> "Result":
        """The result under other priors for the named entries, from the stored draws alone.

        It has its own error and verdict: it is untrusted when the draws cannot support the change.
        """
        result = reweight.with_prior(self, priors)
        warn_if_untrusted(result)
        return result

    def sensitivity(
        self, parameter: str | None = None, *, factors: Sequence[float] | None = None
    ) -> Sensitivity:
        """log Z against the width of each prior, or of one, as multiples of its stated width."""
        return sensitivity(Standings({self.name: self}), parameter, factors=factors)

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
        return documents.result_document(self)

    def to_arviz(self) -> Any:
        """The posterior draws for ArviZ, which must be installed."""
        return arviz_export.to_arviz(self)

    def save(self, path: PathLike) -> None:
        """Write a file that `marglik.load` and `marglik report` read."""
        packing.save(self, path)

    def __str__(self) -> str:
        return self.summary()

    def __repr__(self) -> str:
        return f"<Result {text.headline(self)}>"

    def _repr_html_(self) -> str:
        return as_html(text.result_blocks(self))


def warn_if_untrusted(result: Result) -> None:
    """For a public function to call: the warning points at that function's caller."""
    if not result.trusted:
        reasons = " ".join(str(caveat) for caveat in result.warnings if caveat.blocks_trust)
        message = f"The evidence for {result.name!r} is not trusted. {reasons}"
        warn(message, UntrustedResultWarning, stacklevel=3)
