"""One prior's width, swept."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from marglik.arrays import Bools, Floats
from marglik.text.digits import multiple, nats
from marglik.text.words import listed, quoted


@dataclass(frozen=True)
class TurningPoint:
    """Past `factor` times the stated width, where the prior is `prior`, `winner` takes the lead."""

    factor: float
    factor_error: float
    prior: Any
    winner: str
    log_bayes_factor: float  # Zero, unless there is a model prior.
    description: str = ""  # The prior, at the factor as it is printed.


@dataclass(frozen=True, eq=False, repr=False)
class Sweep:
    """The evidences when the prior of `parameter` in `models` is `factors` times as wide.

    `log_bayes_factor` is that of `best`, the winner under the stated priors, against its strongest
    rival at each width, and `ahead` marks where it leads by more than the error. `supported` marks
    the widths that the stored draws can speak for; `trusted` also needs the runs to be trusted.
    `why_no_narrower` and `why_no_wider` say why they end, where they do.
    """

    parameter: str
    prior: Any
    models: tuple[str, ...]
    best: str
    factors: Floats
    log_z: Mapping[str, Floats]
    log_z_error: Mapping[str, Floats]
    log_bayes_factor: Floats
    log_bayes_factor_error: Floats
    ahead: Bools
    supported: Bools
    trusted: Bools
    turning_points: tuple[TurningPoint, ...]
    why_no_narrower: str | None = None
    why_no_wider: str | None = None
    has_winner: bool = True  # False if the errors leave even the stated ranking open.

    @property
    def has_rival(self) -> bool:
        return len(self.log_z) > 1

    @property
    def title(self) -> str:
        models = listed(self.models) if len(self.models) <= 2 else f"{len(self.models)} models"
        where = f", in {models}" if self.has_rival else ""
        return f"{self.parameter} ~ {self.prior!r}{where}"

    def explain(self) -> str:
        """Where the winner changes, or the range of widths over which it does not."""
        covered = self.factors[self.supported]
        if not (covered != 1).any():
            why = self.why_no_wider or self.why_no_narrower
            return f"Another width needs a new run{f': {why}' if why else ''}."
        span = f"{multiple(covered.min())} to {multiple(covered.max())} times the width"
        if self.has_rival and not self.has_winner:
            sentences = ["The errors are too large to say which model leads."]
        elif self.turning_points:
            sentences = [
                f"{quoted(turn.winner)} takes the lead at {multiple(turn.factor)} times the width, "
                f"{turn.description}."
                for turn in self.turning_points
            ]
        elif self.has_rival:
            standing = "ahead" if self.ahead[self.supported].all() else "ahead, or at worst ties,"
            sentences = [f"{quoted(self.best)} stays {standing} from {span}."]
        else:
            log_z = self.log_z[self.best][self.supported]
            sentences = [
                f"From {span}, log Z lies between {nats(log_z.min())} and {nats(log_z.max())}."
            ]
        least, most = covered.min(), covered.max()
        if self.why_no_narrower:
            end = "any narrower" if least == 1 else f"below {multiple(least)} times"
            sentences.append(f"Going {end} needs a new run: {self.why_no_narrower}.")
        if self.why_no_wider:
            end = "any wider" if most == 1 else f"above {multiple(most)} times"
            sentences.append(f"Going {end} needs a new run: {self.why_no_wider}.")
        if not self.trusted.any():
            sentences.append("This rests on a run that is not trusted.")
        return " ".join(sentences)

    def rows(self) -> Iterator[dict[str, Any]]:
        for index, model in np.ndindex(len(self.factors), len(self.models)):
            name = self.models[model]
            yield {
                "parameter": self.parameter,
                "model": name,
                "factor": self.factors[index],
                "log_z": self.log_z[name][index],
                "log_z_error": self.log_z_error[name][index],
                "log_bayes_factor": self.log_bayes_factor[index],
                "log_bayes_factor_error": self.log_bayes_factor_error[index],
                "trusted": self.trusted[index],
            }

    def __repr__(self) -> str:
        return f"<Sweep of {self.title}. {self.explain()}>"
