"""The outcome of one evidence calculation."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any
from warnings import warn

from marglik.arrays import Seed
from marglik.errors import InputError, UntrustedResultWarning
from marglik.results import averages, text
from marglik.results.files import (
    arviz_export,
    documents,
    export,
    getdist_export,
    latex_export,
    packing,
)
from marglik.results.files.archive import PathLike
from marglik.results.posterior import LEVEL, Statistics
from marglik.results.predictions import best_fit
from marglik.results.predictions.prediction import Prediction
from marglik.results.record import ResultRecord
from marglik.results.reweighting import reweight
from marglik.results.reweighting.sensitivity import Sensitivity, sensitivity
from marglik.results.standings import Standings
from marglik.text.blocks import as_html, as_text
from marglik.user_function import UserFunction

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(ResultRecord):
    """A model's evidence, its error and the verdict on it, with the posterior behind them.

    `log_z` is in nats and `log_z_error` is one standard error. `mock` is the posterior mean of the
    noise-free data, `mock_sd` its spread, and `mock_band` the two ends of its central 95%.
    """

    def with_prior(self, priors: Mapping[str, Any]) -> "Result":
        """The result under other priors for the named entries, from the stored draws.

        It has its own error and verdict: it is untrusted when the draws cannot support the change.
        A wider prior is checked with a few calls of the likelihood on the ground that it adds.
        """
        result = reweight.with_prior(self, priors, looks=True)
        warn_if_untrusted(result)
        return result

    def sensitivity(
        self, parameter: str | None = None, *, factors: Sequence[float] | None = None
    ) -> Sensitivity:
        """log Z against the width of each prior, or of one, as multiples of its stated width."""
        return sensitivity(Standings({self.name: self}), parameter, factors=factors)

    def predict(self, x: Any = None, *, observations: bool = False, rng: Seed = 0) -> Prediction:
        """The posterior of the mean at the inputs `x`, or with `observations`, of new data there.

        `x` is a table, a dict of columns or, for one input, its values. It defaults to the inputs
        of the data.
        """
        prediction = Prediction([averages.part_of(self)], x, observations, rng)
        warn_if_untrusted(self)
        return prediction

    def best_fit(self) -> dict[str, Any]:
        """Name -> value where the likelihood is highest, climbed to from the best stored draw.

        A plain model's likelihood is called for the climb; after loading, that draw is the answer.
        """
        posterior, predictor, model = self.sampled(), self.predictor, self.live.model
        if math.isnan(self.mean_log_likelihood):
            raise InputError(f"{self.name!r} is one log density, with no likelihood of its own.")
        if predictor is not None and predictor.free and self.data is not None:
            return best_fit.as_point(best_fit.of_predictor(predictor, posterior, self.data))
        if model is not None and self.origin is None:
            batch_size = self.settings.get("batch_size")
            return best_fit.as_point(best_fit.of_model(model, posterior, batch_size))
        return best_fit.as_point(best_fit.best_draw(posterior))

    def with_derived(
        self, derived: Callable[[Any], Mapping[str, Any]], *, vectorized: bool = False
    ) -> "Result":
        """The result with more quantities: `derived(p)` gives name -> value, as for a `Model`."""
        if not callable(derived):
            raise InputError("with_derived takes a function, as in lambda p: {'tau': 1 / p['k']}.")
        posterior = self.sampled()
        more = UserFunction("derived", derived, vectorized).named_arrays(posterior.values)
        if clashes := sorted(more.keys() & posterior.values.keys()):
            raise InputError(f"derived returned {clashes[0]!r}, which already names a value.")
        # A later change of prior starts from the origin, and must find them there.
        origin = self.origin and self.origin.with_derived(derived, vectorized=vectorized)
        posterior = replace(posterior, values={**posterior.values, **more})
        return replace(self, posterior=posterior, origin=origin)

    def explain(self) -> str:
        """The split of log Z into fit and Occam penalty, in a sentence."""
        return text.explain_result(self)

    def summary(self, level: float = LEVEL) -> str:
        """The answer and its verdict, the parameters, the priors, and Mock beside Data."""
        return as_text(text.result_blocks(self, level))

    def to_frame(self, level: float = LEVEL) -> "pd.DataFrame":
        """Each parameter's posterior mean, sd, median and central interval (`low` to `high`)."""
        import pandas as pd

        rows = self.posterior.statistics(level=level)
        return pd.DataFrame(rows, columns=Statistics._fields).set_index("name")

    def to_json(self) -> dict[str, Any]:
        """The headline figures as strict JSON values; None stands for a non-finite number."""
        return documents.result_document(self)

    def to_arviz(self) -> Any:
        """The posterior draws for ArviZ, which must be installed."""
        return arviz_export.to_arviz(self)

    def to_latex(self, path: PathLike | None = None, level: float = LEVEL) -> str:
        """The table of parameters as a LaTeX `tabular`, written to `path` if given."""
        return export.written(latex_export.of_result(self, level), path)

    def to_getdist(self, root: PathLike) -> None:
        """Write the weighted draws as the files that `getdist.loadMCSamples(root)` reads."""
        getdist_export.write_getdist(self, root)
        warn_if_untrusted(self)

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
