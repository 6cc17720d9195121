"""Join formulas, a table, noise models and priors, and refuse what cannot be fitted."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from marglik.arrays import Floats
from marglik.errors import InputError, PriorError
from marglik.model import Model
from marglik.models._curves.curve import Arrays, Curve
from marglik.models._curves.expansion import Expansion, expanded
from marglik.models._curves.expression import (
    COLUMN,
    NUMBER,
    PARAMETER,
    linear_among,
    names_in,
    with_parameters,
)
from marglik.models._curves.formula import Formula, read_formula, short_names
from marglik.models._curves.labellings import groups_in
from marglik.models._curves.linear import support_of
from marglik.models._curves.model import model_of
from marglik.models._curves.noise import (
    INFERRED,
    NOISE_SD,
    POISSON,
    STUDENT,
    Noise,
    kind_of,
)
from marglik.models._curves.review import undefined_caveat, undefined_in_prior
from marglik.models._curves.suggestions import Suggestion, missing_priors, suggestions
from marglik.models.overrides import spread_over
from marglik.priors.families.family import Family
from marglik.tables.columns import as_frame, find_column, numeric_columns, place
from marglik.text.words import listed

MOST_PARAMETERS = 60


@dataclass(frozen=True)
class Candidate:
    name: str
    formula: Formula
    expansion: Expansion
    curve: Curve


class Study:
    """Every formula under every noise model, on the rows that are complete for all of them."""

    def __init__(
        self,
        data: Any,
        formulas: Sequence[str],
        prior: Mapping[str, Any] | None,
        errors: str | float | None,
        noises: Sequence[str | None],
    ) -> None:
        if not isinstance(prior := {} if prior is None else prior, Mapping):
            raise PriorError("prior must map names to priors, as in {'a': Normal(0, 5)}.")
        if not formulas:
            raise InputError('Give a formula, such as "y ~ a * exp(-k * t)".')
        self.frame, self.prior = as_frame(data), prior
        self.kinds = list(dict.fromkeys(kind_of(each, errors is not None) for each in noises))
        if errors is not None and set(self.kinds) <= {INFERRED, POISSON}:
            raise InputError(f"The noise {self.kinds[0]!r} takes no errors. Leave them out.")
        columns = list(self.frame.columns)
        self.formulas = [read_formula(text, columns, prior) for text in dict.fromkeys(formulas)]
        self.response = self._response()
        self.errors_name = self._column(errors) if isinstance(errors, str) else None
        inputs = [name for formula in self.formulas for name in _inputs_of(formula, columns)]
        if self.response in (*inputs, self.errors_name):
            raise InputError(f"{self.response!r} is the response, so it cannot be used again.")
        names = dict.fromkeys(filter(None, (self.response, *inputs, self.errors_name)))
        self.table = numeric_columns(self.frame, list(names), min_rows=2, allow_constant=True)
        self.columns = dict(zip(names, np.ascontiguousarray(self.table.values.T), strict=True))
        self.y, self.errors = self.columns[self.response], self._errors(errors)
        self._check_response()

    def models(self) -> dict[str, Model]:
        self._unused = dict.fromkeys(self.prior)
        candidates = list(self._candidates())
        if self._unused:
            known = dict.fromkeys(
                n for c in candidates for n in (*c.curve.parameters, *c.curve.priors)
            )
            raise PriorError(
                f"A prior is given for {listed(list(self._unused))}, which no formula has. The "
                f"parameters are {', '.join(known) or 'none'}."
            )
        missing: dict[str, Suggestion] = {}
        for curve in (each.curve for each in candidates):
            if set(curve.parameters) - curve.priors.keys() - missing.keys():
                missing |= {s.name: s for s in suggestions(curve) if s.name not in missing}
        if missing:
            raise missing_priors(list(missing.values()), list(self.frame.columns))
        return {each.name: self._model(each) for each in candidates}

    def _candidates(self) -> Iterator[Candidate]:
        for formula in self.formulas:
            expansion = expanded(formula, self.columns, self.y)
            names = tuple(dict.fromkeys([*expansion.priors, *names_in(expansion.tree, PARAMETER)]))
            if len(names) > MOST_PARAMETERS:
                raise InputError(
                    f"A curve may have {MOST_PARAMETERS} parameters, not {len(names)}. For a "
                    "spectrum of many lines, see marglik peaks."
                )
            priors, fixed = self._chosen(names, expansion.priors, expansion.families)
            numbers = {name: (NUMBER, value) for name, value in fixed.items()}
            tree = with_parameters(expansion.tree, numbers)
            derived = {name: with_parameters(t, numbers) for name, t in expansion.derived.items()}
            expansion.derived = {n: t for n, t in derived.items() if names_in(t, PARAMETER)}
            inputs = {name: self.columns[name] for name in names_in(tree, COLUMN)}
            for kind in self.kinds:
                noise, own = self._noise(kind)
                if clashes := set(names) & {*own, *noise.known}:
                    raise InputError(f"{clashes.pop()!r} belongs to the noise. Use another name.")
                name = formula.text + (f" [{kind}]" if len(self.kinds) > 1 else "")
                curve = Curve(tree, inputs, self.y, noise, priors | own)
                yield Candidate(name, formula, expansion, curve)

    def _noise(self, kind: str) -> tuple[Noise, dict[str, Family]]:
        noise = Noise(kind, None if kind in (INFERRED, POISSON) else self.errors)
        defaults = noise.default_priors(self.y)
        priors, known = self._chosen(tuple(defaults), defaults, {})
        for name in defaults:
            if support_of(priors[name])[0] < 0 if name in priors else known[name] <= 0:
                raise PriorError(f"{name!r} must be positive: use a prior such as LogUniform.")
        return replace(noise, known=known), priors

    def _chosen(
        self, names: tuple[str, ...], defaults: Mapping[str, Family], families: Arrays
    ) -> tuple[dict[str, Family], dict[str, float]]:
        """The priors of these parameters, and the values of those that are fixed."""
        family_of = {member: name for name, members in families.items() for member in members}
        priors, fixed = {}, {}
        for name in names:
            key = name if name in self.prior else family_of.get(name, name)
            self._unused.pop(key, None)
            if isinstance(entry := self.prior.get(key, defaults.get(name)), Real):
                if not np.isfinite(float(entry)):
                    raise PriorError(f"{key!r} cannot be fixed at {entry}.")
                fixed[name] = float(entry)
            elif entry is not None:
                priors[name] = spread_over(key, entry, ())
        return priors, fixed

    def _model(self, candidate: Candidate) -> Model:
        curve, expansion = candidate.curve, candidate.expansion
        self._check_room_for_noise(candidate)
        share, never = undefined_in_prior(curve)
        if never.any():
            row = int(never.argmax())
            there = ", ".join(f"{name} is {x[row]:g}" for name, x in curve.inputs.items())
            raise InputError(
                f"{candidate.formula.text!r} is undefined"
                f"{' or negative' * (curve.noise.kind == POISSON)} on {self._place(row)}"
                f"{f', where {there},' * bool(there)} for all values tried from the priors."
            )
        roles = [
            r for g in groups_in(curve.tree) if g.has_like_priors(curve.priors) for r in g.roles
        ]
        arrays = {
            n: expansion.families[n] for n in expansion.ordered if expansion.families[n] in roles
        }
        notes = list(self.table.notes)
        if expansion.written:
            written = " + ".join([*expansion.written, *["..."] * bool(candidate.formula.free)])
            for name, members in arrays.items():
                for at, member in enumerate(members, 1):
                    written = written.replace(member, f"{name}[{at}]")
            notes.append(f"The curve is {self.response} = {written}.")
        if hidden := [
            n
            for n in curve.parameters
            if n in short_names(list(self.frame.columns)) and n not in expansion.priors
        ]:
            notes.append(f"{listed(hidden)} has a prior, so it is a parameter, and not the column.")
        return model_of(
            curve,
            name=candidate.name,
            response=self.response,
            errors_name=self.errors_name,
            arrays=arrays,
            derived=expansion.derived,
            notes=notes,
            caveats=[undefined_caveat(curve, share)] if share else [],
            rivals_counts=POISSON in self.kinds,
        )

    def _check_room_for_noise(self, candidate: Candidate) -> None:
        """A curve through every point leaves a funnel as deep as the default prior on the noise."""
        curve, names = candidate.curve, candidate.curve.parameters
        has_default = NOISE_SD in curve.priors and NOISE_SD not in self.prior
        if has_default and len(self.y) <= len(names) and linear_among(curve.tree, names) != names:
            raise InputError(
                f"{candidate.formula.text!r} has {len(names)} parameters for {len(self.y)} rows, "
                f"so the data cannot tell the noise. Give errors, or a prior for {NOISE_SD}."
            )

    def _response(self) -> str:
        try:
            found = dict.fromkeys(self._column(f.response) for f in self.formulas)
        except InputError as error:
            if not any("(" in formula.response for formula in self.formulas):
                raise
            raise InputError(
                f"{error} The left of ~ must be a column as it is, since evidences compare only "
                "for the same data."
            ) from None
        if len(found) > 1:
            raise InputError(f"The formulas must have one response, not {listed(list(found))}.")
        return next(iter(found))

    def _errors(self, errors: str | float | None) -> Floats | None:
        if self.errors_name is not None:
            values = self.columns[self.errors_name]
            if (values <= 0).any():
                row = int(np.argmax(values <= 0))
                raise InputError(
                    f"Errors must be above 0, but {self.errors_name!r} is {values[row]:g} on "
                    f"{self._place(row)}."
                )
            return values
        if errors is not None and not (isinstance(errors, Real) and 0 < float(errors) < np.inf):
            raise InputError("errors must be the name of a column, or one positive number.")
        return None if errors is None else np.array(float(errors))

    def _check_response(self) -> None:
        y, name = self.y, self.response
        if POISSON in self.kinds and (odd := (y < 0) | (y % 1 != 0)).any():
            raise InputError(
                f"Poisson noise needs counts, but {name!r} is {y[odd][0]:g} on "
                f"{self._place(int(odd.argmax()))}."
            )
        infers_noise = INFERRED in self.kinds or (STUDENT in self.kinds and self.errors is None)
        if np.ptp(y) == 0 and (infers_noise or any(each.shapes for each in self.formulas)):
            raise InputError(f"{name!r} is {y[0]:g} in every row, so it sets no scale for priors.")
        values, counts = np.unique(y, return_counts=True)
        infers_tails = STUDENT in self.kinds and self.errors is None and NOISE_SD not in self.prior
        if infers_tails and counts.max() > max(len(y) / 2, 2):
            raise InputError(
                f"{name!r} is {values[counts.argmax()]:g} in most rows, which student-t noise "
                "would fit with no noise at all. Give errors, or use poisson noise for counts."
            )

    def _column(self, typed: str) -> str:
        names = short_names(list(self.frame.columns))
        folded = {name for short, name in names.items() if short.casefold() == typed.casefold()}
        return find_column(
            self.frame, names.get(typed, folded.pop() if len(folded) == 1 else typed)
        )

    def _place(self, row: int) -> str:
        return place(self.frame, int(self.table.rows[row]))


def _inputs_of(formula: Formula, columns: list[str]) -> Iterator[str]:
    for call in formula.shapes:
        if call.argument is not None:
            if unknown := names_in(call.argument, PARAMETER):
                raise InputError(
                    f"In {formula.text!r}, {call.name} takes a column, and {unknown[0]!r} is not "
                    f"one. The table has {listed(columns)}."
                )
            yield from names_in(call.argument, COLUMN)
    yield from names_in(formula.free, COLUMN) if formula.free else ()
