"""A prior entry laid over stored draws, whether it is fixed, dependent or a family of atoms."""

from collections.abc import Callable
from functools import cached_property
from itertools import takewhile
from typing import Any

import numpy as np

from marglik.arrays import Floats, Ints, Values
from marglik.errors import PriorError
from marglik.priors.atoms.entry import Atoms
from marglik.priors.atoms.values import AtomValues
from marglik.priors.base import Prior
from marglik.priors.families.family import Family
from marglik.priors.rows import take_rows
from marglik.priors.spaces.dependent import Dependent, Part
from marglik.priors.spaces.joint import PROBE_POINTS, is_dependent, named_prior
from marglik.priors.spec import to_spec
from marglik.results.posterior import Posterior
from marglik.results.prior_record import PriorAtDraws


class RowPrior:
    """The prior of each of `values`, given its parents. Row i belongs to the draw `owners[i]`."""

    def __init__(
        self,
        label: str,
        entry: Any,
        values: np.ndarray,
        parents: Values,
        owners: Ints,
        typical: Ints,
    ) -> None:
        self.label, self.values, self.owners = label, values, owners
        self._parts: list[Part]
        self._undefined = None
        if isinstance(entry, PriorAtDraws):
            self.typical, self._parts = entry.typical, [(slice(None), entry.prior)]
        elif is_dependent(entry):
            with np.errstate(all="ignore"):
                dependent = Dependent(label, entry, take_rows(parents, typical), len(typical))
                # Stray draws of no weight may lie where the user's function is undefined.
                stray = np.ones(len(values), dtype=bool)
                self._parts, self._undefined = dependent.parts(parents, lambda: stray, len(values))
            self.typical = dependent.typical
        else:
            self.typical = named_prior(label, entry)
            self._parts = [(slice(None), self.typical)]
        if self.typical.shape != values.shape[1:]:
            raise PriorError(
                f"The new prior of {label!r} has shape {self.typical.shape}, but the parameter has "
                f"shape {values.shape[1:]}. Give the prior that shape, with shape=."
            )

    def log_density(self, values: Any) -> Floats:
        densities = self._each(lambda prior, x: prior.log_density(x), values)
        return (
            densities if self._undefined is None else np.where(self._undefined, -np.inf, densities)
        )

    def from_latent(self, latent: Floats) -> Any:
        return self._each(lambda prior, z: prior.from_latent(z), latent)

    @cached_property
    def latent(self) -> Floats:
        """The latents of `values`; NaN outside the support."""
        return self.latent_of(self.values)

    def latent_of(self, values: Any) -> Floats:
        rng = np.random.default_rng(0)
        return self._each(lambda prior, x: prior.to_latent(x, rng), values)

    @cached_property
    def column_log_densities(self) -> Floats:
        """Each latent's part of the log density. A multivariate prior's is shared out equally."""
        return self._column_log_densities(self.values)

    @property
    def density_drops(self) -> Floats:
        """How far each of those parts lies below its value at the prior's centre."""
        return self.density_drops_at(self.values)

    def density_drops_at(self, values: Any) -> Floats:
        with np.errstate(all="ignore"):
            centre = self.from_latent(np.zeros((len(self.values), self.typical.n_latent)))
            return self._column_log_densities(centre) - self._column_log_densities(values)

    def _column_log_densities(self, values: Any) -> Floats:
        def parts(prior: Prior, x: np.ndarray) -> Floats:
            if isinstance(prior, Family):
                return prior.log_pdf(x.astype(float)).reshape(len(x), -1)
            return np.repeat(prior.log_density(x)[:, None] / prior.n_latent, prior.n_latent, axis=1)

        with np.errstate(all="ignore"):
            return self._each(parts, values)

    def as_data(self) -> PriorAtDraws | None:
        """None unless every row's prior is of one family that can be saved."""
        key, spec = getattr(self.typical, "fusion_key", None), to_spec(self.typical)
        priors: list[Any] = [prior for _, prior in self._parts]
        if (
            key is None
            or spec is None
            or any(getattr(p, "fusion_key", None) != key for p in priors)
        ):
            return None
        if len(priors) == 1:
            return PriorAtDraws(spec, priors[0].parameters)
        parameters = [
            self._each(lambda p, x, at=at: np.broadcast_to(p.parameters[at], x.shape), self.values)
            for at in range(len(priors[0].parameters))
        ]
        return PriorAtDraws(spec, tuple(parameters))

    def _each(self, function: Callable[..., Any], batch: Any) -> Any:
        if len(self._parts) == 1:
            return function(self._parts[0][1], batch)
        pieces = np.concatenate([function(prior, batch[rows]) for rows, prior in self._parts])
        return pieces[np.argsort(np.concatenate([rows for rows, _ in self._parts]))]


def row_priors(name: str, entry: Any, values: Values, weights: Floats) -> list[RowPrior]:
    """One RowPrior for a parameter, or one for each attribute of a family of atoms."""
    own = values[name]
    if isinstance(own, AtomValues) != isinstance(entry, Atoms):
        raise PriorError(f"The old and new priors of {name!r} must both be Atoms, or neither.")
    parents = _parents(name, values)
    if not isinstance(entry, Atoms):
        return [RowPrior(name, entry, own, parents, np.arange(len(own)), _heaviest(weights))]
    if set(entry.attributes) != set(own):
        raise PriorError(f"The new Atoms of {name!r} must have the attributes {', '.join(own)}.")
    owners = np.nonzero(own.active)[0]
    if not len(owners):
        return []
    parents, typical, priors = take_rows(parents, owners), _heaviest(weights[owners]), {}
    for attribute, prior in entry.attributes.items():
        flat = own[attribute][own.active]
        priors[attribute] = RowPrior(f"{name}.{attribute}", prior, flat, parents, owners, typical)
        parents = {**parents, attribute: flat}
    return [priors[attribute] for attribute in own]


def log_density(entry: Any, own: Any, priors: list[RowPrior]) -> Floats:
    """The entry's log density at each draw."""
    if not isinstance(entry, Atoms):
        return priors[0].log_density(own)
    total = log_count_prior(entry, own.count)
    for prior in priors:
        total += np.bincount(prior.owners, prior.log_density(prior.values), len(total))
    return total


def log_count_prior(atoms: Atoms, counts: Ints) -> Floats:
    table = np.append(atoms.log_count_prior, -np.inf)
    return table[np.minimum(counts, len(table) - 1)]


def prior_at_draws(name: str, entry: Any, posterior: Posterior) -> PriorAtDraws | None:
    """A dependent prior as numbers, provided that they give back the stored log densities."""
    if not is_dependent(entry) or name not in posterior.log_priors:
        return None
    values, weights = posterior.values, posterior.weights
    try:
        data = row_priors(name, entry, values, weights)[0].as_data()
    except PriorError:
        return None
    if data is None:
        return None
    densities = row_priors(name, data, values, weights)[0].log_density(values[name])
    return data if np.allclose(densities, posterior.log_priors[name]) else None


def takes_batches(name: str, function: Any, posterior: Posterior) -> bool:
    """Whether a dependent prior can be laid over the draws without a call for each."""
    rows = _heaviest(posterior.weights)
    with np.errstate(all="ignore"):
        probe = take_rows(_parents(name, posterior.values), rows)
        return Dependent(name, function, probe, len(rows)).takes_batches


def _parents(name: str, values: Values) -> Values:
    earlier = takewhile(lambda key: key != name, values)
    return {key: values[key] for key in earlier if not isinstance(values[key], AtomValues)}


def _heaviest(weights: Floats) -> Ints:
    count = min(PROBE_POINTS, len(weights))
    return np.argpartition(weights, -count)[-count:]
