"""Build a marglik model from a PyMC model.

A free variable becomes the equivalent marglik prior, on its own scale, so PyMC's transforms play no
part. One with no equivalent is sampled on PyMC's unconstrained scale under a stand-in prior, and
the ratio of its true density to the stand-in joins the likelihood. The evidence is the same.
"""

import math
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import _default_transform
from pymc.logprob.basic import transformed_conditional_logp
from pymc.logprob.utils import replace_rvs_by_values
from pymc.variational.minibatch_rv import MinibatchRandomVariable

from marglik import priors
from marglik.arrays import Floats, Values
from marglik.errors import InputError, PriorError
from marglik.interop import pymc_priors
from marglik.interop.pymc_graphs import UNCOMPILED, BatchFunction
from marglik.model import Model
from marglik.priors.batched import Batched
from marglik.priors.rows import count_rows

STAND_IN_DF = 3
# The stand-in's tails reach past this, where PyMC's transforms round to a bound and give NaN.
TRANSFORMS_SATURATE = 30.0
# Deterministics such as one mean for each observation would swamp the summary and the memory.
LARGEST_DERIVED = 100
CHECK_POINTS, CHECK_LATENT, CHECK_TOLERANCE = 8, 4.5, 1e-4


def convert(model: Any, name: str | None, likelihood_potentials: Sequence[str]) -> Model:
    if not isinstance(model, pm.Model):
        raise InputError(f"from_pymc takes a pymc.Model, not a {type(model).__name__}.")
    _check_potentials(model, likelihood_potentials)
    for rv in model.basic_RVs:
        if isinstance(rv.owner.op, MinibatchRandomVariable):
            _refuse(rv, "is scaled by total_size, so it is not normalised. Give it all the data")
    parts = _Parts(model)
    prior = parts.prior()
    stand_ins = {key: prior[key] for key in map(parts.key, parts.reweighted)}
    terms = [
        *parts.log_densities(model.observed_RVs + parts.reweighted),
        *parts.at_values(model.potentials),
    ]
    total = sum(
        (pt.as_tensor(term).sum() for term in terms), start=pt.constant(0.0, dtype="float64")
    )
    converted = Model(
        prior,
        _LogLikelihood(BatchFunction([total], parts.variables, mode=None), stand_ins),
        vectorized=True,
        name=name or model.name or None,
        data=parts.data(),
        notes=[
            f"{key} is sampled under a stand-in prior. log Z and the posterior are those of the "
            "PyMC model; the Information and the prior's sensitivity refer to the stand-in."
            for key in stand_ins
        ],
    )
    latent = converted.space.sample(CHECK_POINTS, np.random.default_rng(0))
    parts.check_priors(converted.space, latent)
    converted.derived = parts.derived(converted.space.values(latent[:1]))
    return converted


class _Parts:
    """The model's variables, with one value variable for each marglik parameter."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.values, self.transforms = dict(model.rvs_to_values), dict(model.rvs_to_transforms)
        self.translated = [rv for rv in model.free_RVs if pymc_priors.has_equivalent(rv)]
        self.reweighted = [rv for rv in model.free_RVs if rv not in self.translated]
        for rv in self.reweighted:
            self._require_normalised(rv)
        for rv in model.free_RVs:
            if rv in self.translated or pymc_priors.is_circular(self.transforms[rv]):
                self.values[rv], self.transforms[rv] = rv.type(rv.name), None
        self.variables = {self.key(rv): self.values[rv] for rv in model.free_RVs}

    def key(self, rv: Any) -> str:
        return self.values[rv].name

    def at_values(self, graphs: Sequence[Any]) -> list[Any]:
        return replace_rvs_by_values(
            list(graphs), rvs_to_values=self.values, rvs_to_transforms=self.transforms
        )

    def log_densities(self, rvs: Sequence[Any]) -> list[Any]:
        if not rvs:
            return []
        return transformed_conditional_logp(
            rvs, rvs_to_values=self.values, rvs_to_transforms=self.transforms, jacobian=True
        )

    def prior(self) -> dict[str, Any]:
        shapes = self.model.eval_rv_shapes()
        start = self.model.initial_point(random_seed=0) if self.reweighted else {}
        prior: dict[str, Any] = {}
        for rv in self.model.free_RVs:
            key = self.key(rv)
            if rv in self.translated:
                graphs = self.at_values(rv.owner.op.dist_params(rv.owner))
                entry = _Entry(
                    rv.owner.op.name,
                    BatchFunction(graphs, self.variables, UNCOMPILED),
                    tuple(map(int, shapes[rv.name])),
                    pymc_priors.is_ordered(self.model.rvs_to_transforms[rv]),
                )
                prior[key] = entry if entry.arguments.names else entry({})
            elif pymc_priors.is_circular(self.model.rvs_to_transforms[rv]):
                prior[key] = priors.Angle(-np.pi, shape=tuple(map(int, shapes[rv.name])))
            else:
                prior[key] = priors.StudentT(STAND_IN_DF, start[key])
        return prior

    def data(self) -> Any:
        if len(self.model.observed_RVs) != 1:
            return None
        observed = BatchFunction([self.values[self.model.observed_RVs[0]]], {}, UNCOMPILED)
        return observed({}, 1)[0][0].copy()

    def derived(self, point: Values) -> Any:
        hidden = [rv for rv in self.reweighted if self.key(rv) != rv.name]
        if not (wanted := hidden + self.model.deterministics):
            return None
        graphs = dict(zip(wanted, self.at_values(wanted), strict=True))
        outputs = BatchFunction(list(graphs.values()), self.variables, UNCOMPILED)(point, 1)
        kept = {
            each.name: graphs[each]
            for each, output in zip(wanted, outputs, strict=True)
            if each in hidden or output.size <= LARGEST_DERIVED
        }
        if not kept:
            return None
        function, names = BatchFunction(list(kept.values()), self.variables, UNCOMPILED), list(kept)
        return lambda p: dict(zip(names, function(p, count_rows(p)), strict=True))

    def check_priors(self, space: Any, latent: Floats) -> None:
        """Each prior must match PyMC's density, and each transform must reach all of it."""
        if not self.translated:
            return
        values = space.values(latent)
        sums = [term.sum() for term in self.log_densities(self.translated)]
        theirs = BatchFunction(sums, self.variables, UNCOMPILED)(values, len(latent))
        ours = space.log_densities(values)
        for rv, log_density in zip(self.translated, theirs, strict=True):
            transform, shape = self.model.rvs_to_transforms[rv], space.shapes[rv.name]
            if ordered := pymc_priors.is_ordered(transform):
                log_density = log_density + math.prod(shape[:-1]) * math.lgamma(shape[-1] + 1)
            # Where floats have run out, the two libraries may round differently.
            usable = ~space.beyond_limit(latent).any(axis=1) & np.isfinite(log_density)
            difference = np.abs(ours[rv.name] - log_density)[usable]
            if not (difference <= CHECK_TOLERANCE * (1 + 0.01 * np.abs(log_density[usable]))).all():
                if ordered:
                    _refuse(
                        rv, "is ordered, which can be normalised only if its elements are alike"
                    )
                _refuse(rv, "has a density that marglik could not reproduce")
            if transform is not None:
                self._check_transform(rv, transform, space, latent)

    def _check_transform(self, rv: Any, transform: Any, space: Any, latent: Floats) -> None:
        extremes, columns = latent.copy(), space.columns[rv.name]
        extremes[0, columns], extremes[1, columns] = -CHECK_LATENT, CHECK_LATENT
        values = space.values(extremes)
        inputs = rv.owner.inputs
        there_and_back = transform.backward(transform.forward(self.values[rv], *inputs), *inputs)
        function = BatchFunction(self.at_values([there_and_back]), self.variables, UNCOMPILED)
        with np.errstate(all="ignore"):
            (back,) = function(values, len(extremes))
        size = np.abs(values[rv.name]).max()
        if not np.allclose(back, values[rv.name], rtol=0, atol=CHECK_TOLERANCE * size):
            _refuse(
                rv,
                f"has a transform ({transform.name}) that cuts off part of its distribution and "
                "leaves it unnormalised. State the bounded distribution, as with pm.Truncated",
            )

    def _require_normalised(self, rv: Any) -> None:
        op, transform = rv.owner.op, self.model.rvs_to_transforms[rv]
        if op.name in pymc_priors.IMPROPER:
            _refuse(rv, "has a flat prior, which is improper, so the model has no evidence")
        if not pymc_priors.is_normalised_density(rv, self.model.basic_RVs):
            _refuse(rv, f"has a prior ({type(op).__name__}) that is not known to be normalised")
        default = _default_transform(op, rv)
        if type(transform) is not type(default):
            _refuse(rv, "has a transform of its own, which may leave its prior unnormalised")


class _Entry:
    """A prior entry that computes its arguments from the earlier parameters."""

    def __init__(
        self, family: str, arguments: BatchFunction, shape: tuple[int, ...], ordered: bool
    ) -> None:
        self.family, self.arguments, self.shape, self.ordered = family, arguments, shape, ordered

    def __call__(self, p: Values) -> priors.Prior:
        parents = {name: p[name] for name in self.arguments.names}
        arguments: list[Any]
        if any(isinstance(each, Batched) for each in parents.values()):
            rows = {name: each.rows for name, each in parents.items()}
            arguments = [
                Batched(each) if each.strides[0] else each[0]  # Constants were only broadcast.
                for each in self.arguments(rows, count_rows(rows))
            ]
        else:
            rows = {name: np.asarray(each)[None] for name, each in parents.items()}
            arguments = [each[0] for each in self.arguments(rows, 1)]
        return pymc_priors.equivalent(self.family, arguments, self.shape, self.ordered)


class _LogLikelihood:
    def __init__(self, function: BatchFunction, stand_ins: dict[str, priors.Prior]) -> None:
        self.function, self.stand_ins = function, stand_ins

    def __call__(self, p: Values) -> Any:
        (log_l,) = self.function(p, count_rows(p))
        for key, prior in self.stand_ins.items():
            far = (np.abs(p[key]) > TRANSFORMS_SATURATE).reshape(len(log_l), -1).any(axis=1)
            log_l = np.where(far & ~(log_l < np.inf), -np.inf, log_l - prior.log_density(p[key]))
        return log_l


def _check_potentials(model: Any, declared: Sequence[str]) -> None:
    names = [potential.name for potential in model.potentials]
    declared = [declared] if isinstance(declared, str) else declared
    if unknown := [name for name in declared if name not in names]:
        raise InputError(f"The PyMC model has no potential called {unknown[0]!r}.")
    if undeclared := [name for name in names if name not in declared]:
        raise PriorError(
            f"The potential {undeclared[0]!r} may leave the prior unnormalised. If it is a "
            f"normalised log likelihood, pass likelihood_potentials={undeclared!r}."
        )


def _refuse(rv: Any, reason: str) -> NoReturn:
    raise PriorError(f"The PyMC variable {rv.name!r} {reason}.")
