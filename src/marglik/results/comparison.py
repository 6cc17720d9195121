"""Several results for the same data, ranked."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from marglik.arrays import Seed
from marglik.results import averages, text
from marglik.results.data import check_same_data as check_same_data
from marglik.results.files import documents, export, latex_export, packing
from marglik.results.files.archive import PathLike
from marglik.results.posterior import LEVEL
from marglik.results.predictions.prediction import Prediction
from marglik.results.result import Result, warn_if_untrusted
from marglik.results.reweighting.sensitivity import Sensitivity, sensitivity
from marglik.results.standings import Standings
from marglik.results.standings import check_model_prior as check_model_prior
from marglik.text.blocks import as_html, as_text

if TYPE_CHECKING:
    import pandas as pd


class Comparison(Standings[Result]):
    """Results for the same data, ranked by posterior probability.

    `model_prior` gives each model's prior weight, by name or in order; equal by default.
    """

    def explain(self, first: str | None = None, second: str | None = None) -> str:
        """Why one model beats another, in plain words; by default, why the best beats the next."""
        return text.explain_comparison(self, first, second)

    def sensitivity(
        self,
        parameter: str | None = None,
        *,
        model: str | None = None,
        factors: Sequence[float] | None = None,
    ) -> Sensitivity:
        """log Z and the Bayes factor against each prior's width, and where the winner changes.

        `factors` are multiples of the stated width; by default they run from 0.01 to 100 as far as
        the draws allow, and further if the winner then changes. Models that give one name the same
        prior have it changed together, unless `model` picks one.
        """
        return sensitivity(self, parameter, model, factors)

    def predict(self, x: Any = None, *, observations: bool = False, rng: Seed = 0) -> Prediction:
        """As `Result.predict`, averaged over the models by their probabilities."""
        parts = [averages.part_of(self[name], p) for name, p in averages.shares_of(self).items()]
        prediction = Prediction(parts, x, observations, rng)
        for result in self.results.values():
            warn_if_untrusted(result)
        return prediction

    def coefficients(self, level: float = LEVEL) -> "pd.DataFrame":
        """Each parameter averaged over the models, in which it counts as zero if it is absent.

        `probability` is that of the models that have it, and `mean_if_present` and `sd_if_present`
        are averaged over those alone.
        """
        import pandas as pd

        rows = averages.coefficient_rows(self, level)
        for result in self.results.values():
            warn_if_untrusted(result)
        return pd.DataFrame(rows, columns=averages.COEFFICIENT_COLUMNS).set_index("name")

    def summary(self) -> str:
        return as_text(text.comparison_blocks(self))

    def to_json(self) -> dict[str, Any]:
        """Strict JSON values, models in the order given; None stands for a non-finite number."""
        return documents.comparison_document(self)

    def to_frame(self) -> "pd.DataFrame":
        """One row a model, best first, indexed by name."""
        import pandas as pd

        return pd.DataFrame(documents.comparison_rows(self)).set_index("name")

    def to_csv(self, path: PathLike | None = None) -> str:
        """The table as CSV, written to `path` if given. Names never become spreadsheet formulas."""
        return export.write_csv(documents.comparison_rows(self), path)

    def to_markdown(self, path: PathLike | None = None) -> str:
        """The table and its explanation as Markdown, written to `path` if given."""
        return export.written(export.markdown_text(text.comparison_blocks(self, most=None)), path)

    def to_latex(self, path: PathLike | None = None) -> str:
        """The table as a LaTeX `tabular`, written to `path` if given."""
        return export.written(latex_export.of_comparison(self), path)

    def save(self, path: PathLike) -> None:
        """Write every result, and the model prior, to one file that `marglik.load` reads."""
        packing.save(self, path)

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return as_html(text.comparison_blocks(self))
