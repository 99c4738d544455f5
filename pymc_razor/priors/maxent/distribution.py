"""`MaxEnt`: a member of a canonical family as a PyMC distribution."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.tensor.random.op import RandomVariable

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compat import (
    register_default_transform,
    register_icdf,
    register_logccdf,
    register_logcdf,
    register_logp,
    register_support_point,
    run_in_python,
)
from pymc_razor.errors import RazorError
from pymc_razor.information.terms import Term, closed_form
from pymc_razor.priors.maxent.canonical import Canonical, family_of
from pymc_razor.priors.maxent.family import Family, Parameter
from pymc_razor.priors.maxent.ops import Lookup
from pymc_razor.priors.maxent.stepping import Joined
from pymc_razor.priors.maxent.transforms import transform_for


class MaxEntRV(Joined):
    """Its one parameter is the multipliers."""

    __props__ = ("name", "signature", "dtype", "inplace", "family")
    _print_name = ("MaxEnt", "\\operatorname{MaxEnt}")

    def __init__(self, family: Family, **props: Any) -> None:
        self.family, self.support = family, family.support
        signature = f"(k)->({','.join(map(str, family.shape))})"
        dtype = "int64" if family.is_discrete else "float64"
        super().__init__(**{"name": "maxent", "signature": signature, "dtype": dtype} | props)

    def rng_fn(self, rng: np.random.Generator, multipliers: Array, size: Sequence[int] | None) -> Array:
        with np.errstate(all="ignore"):
            draws = self.family.draw(multipliers, multipliers.shape[:-1] if size is None else tuple(size), rng)
        return np.asarray(draws, self.dtype)

    def __str__(self) -> str:
        return "MaxEnt"


class _Centre(Op):
    """A typical outcome for each row of multipliers."""

    __props__ = ("family",)

    def __init__(self, family: Family) -> None:
        self.family = family

    def make_node(self, multipliers: Tensor) -> Apply:
        run_in_python(_Centre)
        shape = multipliers.type.shape[:-1] + self.family.shape
        return Apply(self, [multipliers], [pt.tensor(dtype="float64", shape=shape)])

    def perform(self, node: Apply, inputs: Sequence[Array], outputs: Any) -> None:
        with np.errstate(all="ignore"):
            centres = self.family.centre(np.array(inputs[0], float).reshape(-1, self.family.count))
        outputs[0][0] = np.array(centres, float).reshape(inputs[0].shape[:-1] + self.family.shape)


def filled(centre: Tensor, size: Tensor, core: tuple[int, ...]) -> Tensor:
    """`centre` in the shape of a variable of this size."""
    return pt.full((*size, *core), centre) if isinstance(size.type, pt.TensorType) and size.type.shape[0] else centre


@register_logp(MaxEntRV)
def _logp(op: MaxEntRV, values: Sequence[Tensor], rng: Tensor, size: Tensor, multipliers: Tensor, **_: Any) -> Tensor:
    return op.family.log_density(values[0], multipliers)


def _looked_up(function: Callable[[Array, bool], Array], value: Tensor, multipliers: Tensor, count: int) -> Tensor:
    columns = [*(multipliers[..., i] for i in range(count)), pt.as_tensor(value).astype("float64")]
    return Lookup(function)(pt.stack(pt.broadcast_arrays(*columns), axis=-1))


@register_logcdf(MaxEntRV)
def _logcdf(op: MaxEntRV, value: Tensor, rng: Tensor, size: Tensor, multipliers: Tensor, **_: Any) -> Tensor:
    if (named := op.family.formulas.named(multipliers)) is not None:
        return pm.logcdf(named, value, warn_rvs=False)
    return _looked_up(op.family.cumulative.below, value, multipliers, op.family.count)


@register_logccdf(MaxEntRV)
def _logccdf(op: MaxEntRV, value: Tensor, rng: Tensor, size: Tensor, multipliers: Tensor, **_: Any) -> Tensor:
    if (named := op.family.formulas.named(multipliers)) is not None:
        return pm.logccdf(named, value, warn_rvs=False)
    return _looked_up(op.family.cumulative.above, value, multipliers, op.family.count)


@register_icdf(MaxEntRV)
def _icdf(op: MaxEntRV, value: Tensor, rng: Tensor, size: Tensor, multipliers: Tensor, **_: Any) -> Tensor:
    if (named := op.family.formulas.named(multipliers)) is not None:
        return pm.icdf(named, value, warn_rvs=False)
    return _looked_up(op.family.cumulative.quantile, value, multipliers, op.family.count)


@register_support_point(MaxEntRV)
def _start(op: MaxEntRV, rv: Tensor, rng: Tensor, size: Tensor, multipliers: Tensor) -> Tensor:
    return filled(_Centre(op.family)(multipliers), size, op.family.shape)


@register_default_transform(MaxEntRV)
def _transform(op: MaxEntRV, rv: Tensor) -> Any:
    return None if op.family.is_discrete else transform_for(op.family.support)


@closed_form.register(MaxEntRV)
def _information(op: MaxEntRV, multipliers: Tensor) -> list[Term]:
    # The covariance is the Jacobian of the means, so ds^2 = d(multipliers) . d(means).
    return [Term(pt.constant(np.float64(1)), multipliers, op.family.formulas.means(multipliers), axes=1)]


def chosen_parameter(means: Any, multipliers: Any) -> tuple[Parameter, Any]:
    if (means is None) == (multipliers is None):
        raise RazorError("Give exactly one of `means` and `multipliers`.")
    return ("multipliers", multipliers) if means is None else ("means", means)


def sized(op: RandomVariable, parameters: Sequence[Tensor], core: tuple[int, ...], **options: Any) -> Tensor:
    """A variable of an Op that is made for the occasion, with PyMC's handling of `shape` and `size`."""
    shape = options.get("shape")
    lengths = () if shape is None or hasattr(shape, "owner") else shape if isinstance(shape, tuple | list) else (shape,)
    pairs = zip(lengths[::-1], core[::-1], strict=False)
    if 0 < len(lengths) < len(core) or any(isinstance(a, int | np.integer) and a != b for a, b in pairs):
        raise RazorError(f"The base has shape {core}, so the variable's shape must end in that, not be {lengths}.")
    distribution: Any = type(op.name, (pm.Distribution,), {"rv_op": staticmethod(op)})
    return distribution.dist(parameters, **options)


class MaxEnt(pm.Distribution):
    """The member of a canonical family with given means or multipliers.

    With a scalar base the entries are independent, and `pm.logcdf`, `pm.logccdf` and `pm.icdf` work. With a
    vector base, `shape` ends in the base's own.

    Parameters that no distribution has raise an error if they are numbers, and give a log density of
    ``-inf`` if they are variables.

    Parameters
    ----------
    name
        The variable's name. ``MaxEnt.dist`` takes none.
    family
        A `Canonical`.
    means, multipliers
        Exactly one of them: a list with a number or a tensor for each feature, or an array whose last axis
        runs over the features.
    **kwargs
        ``shape``, ``dims``, ``observed`` and the rest, as for any PyMC distribution.

    Examples
    --------
    >>> die = Canonical(lambda k: k, base=pm.DiscreteUniform.dist(1, 6))
    >>> float(np.exp(pm.logp(MaxEnt.dist(die, means=[4.5]), 6).eval()).round(4))
    0.3475
    """

    rv_type = MaxEntRV

    @classmethod
    def dist(cls, family: Canonical, *, means: Any = None, multipliers: Any = None, **kwargs: Any) -> Tensor:
        """The distribution without a name, outside any model."""
        own = family_of(family)
        kind, given = chosen_parameter(means, multipliers)
        rows = own.checked(kind, given)
        return sized(MaxEntRV(own), [own.formulas.multipliers(rows) if kind == "means" else rows], own.shape, **kwargs)
