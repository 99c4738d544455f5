"""`MaxEnt`: a member of a canonical family as a PyMC distribution."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compat import (
    register_icdf,
    register_logccdf,
    register_logcdf,
    register_logp,
    register_support_point,
)
from pymc_razor.errors import RazorError
from pymc_razor.information.terms import Term, closed_form
from pymc_razor.priors.maxent import stepping  # noqa: F401 (importing it offers its step method to PyMC)
from pymc_razor.priors.maxent.canonical import Canonical, family_of
from pymc_razor.priors.maxent.family import Family, Parameter
from pymc_razor.priors.maxent.ops import Lookup, RowOp
from pymc_razor.priors.maxent.variables import BoxedRV, fill, make_variable


class MaxEntRV(BoxedRV):
    """The random variable behind `MaxEnt`. Its one parameter is the multipliers."""

    __props__ = ("name", "signature", "dtype", "inplace", "family")
    _print_name = ("MaxEnt", "\\operatorname{MaxEnt}")

    def __init__(self, family: Family, **props: Any) -> None:
        self.family = family
        super().__init__("maxent", "(k)", family.support, family.is_discrete, props)

    def rng_fn(self, rng: np.random.Generator, multipliers: Array, size: Sequence[int] | None) -> Array:
        with np.errstate(all="ignore"):
            draws = self.family.draw(multipliers, multipliers.shape[:-1] if size is None else tuple(size), rng)
        return np.asarray(draws, self.dtype)


class _Centre(RowOp):
    """A typical outcome for each row of multipliers."""

    __props__ = ("family",)
    order = 0

    def __init__(self, family: Family) -> None:
        self.family = family

    def result_shape(self, shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return shape[:-1] + self.family.shape

    def rows(self, rows: Array) -> Array:
        return self.family.centre(rows).astype(float)


@register_logp(MaxEntRV)
def _logp(op: MaxEntRV, values: Sequence[Tensor], rng: Tensor, size: Tensor, multipliers: Tensor, **_: Any) -> Tensor:
    return op.family.log_density(values[0], multipliers)


def _distribution_function(
    closed_form: str, method: str, op: MaxEntRV, value: Tensor, rng: Tensor, size: Tensor, multipliers: Tensor, **_: Any
) -> Tensor:
    """PyMC's function `closed_form` if the family is one of PyMC's, and otherwise that `method` of its `Cumulative`."""
    if (same := op.family.formulas.as_pymc(multipliers)) is not None:
        return getattr(pm, closed_form)(same, value, warn_rvs=False)
    columns = [*(multipliers[..., i] for i in range(op.family.count)), pt.as_tensor(value).astype("float64")]
    return Lookup(getattr(op.family.cumulative, method))(pt.stack(pt.broadcast_arrays(*columns), axis=-1))


register_logcdf(MaxEntRV)(partial(_distribution_function, "logcdf", "below"))
register_logccdf(MaxEntRV)(partial(_distribution_function, "logccdf", "above"))
register_icdf(MaxEntRV)(partial(_distribution_function, "icdf", "quantile"))


@register_support_point(MaxEntRV)
def _start(op: MaxEntRV, rv: Tensor, rng: Tensor, size: Tensor, multipliers: Tensor) -> Tensor:
    return fill(_Centre(op.family)(multipliers), size, op.family.shape)


@closed_form.register(MaxEntRV)
def _information(op: MaxEntRV, multipliers: Tensor) -> list[Term]:
    # The covariance is the Jacobian of the means, so ds^2 = d(multipliers) . d(means).
    return [Term(pt.constant(np.float64(1)), multipliers, op.family.formulas.means(multipliers), axes=1)]


def choose_parameter(means: Any, multipliers: Any) -> tuple[Parameter, Any]:
    if (means is None) == (multipliers is None):
        raise RazorError("Give exactly one of `means` and `multipliers`.")
    return ("multipliers", multipliers) if means is None else ("means", means)


class MaxEnt(pm.Distribution):
    """The member of a canonical family with given means or multipliers.

    With a scalar base the entries are independent, and `pm.logcdf`, `pm.logccdf` and `pm.icdf` work. With a
    vector base, `shape` ends in the base's own.

    Parameters that no distribution has raise an error if they are numbers, and give a log density of
    ``-inf`` if they are variables.

    Parameters
    ----------
    name : str
        The variable's name. ``MaxEnt.dist`` takes none.
    family : Canonical
        The base and the features.
    means, multipliers : list or tensor_like, optional
        Exactly one of them: a list with a number or a tensor for each feature, or an array whose last axis
        runs over the features.
    **kwargs
        ``shape``, ``dims``, ``observed`` and the rest, as for any PyMC distribution.

    Returns
    -------
    TensorVariable
        The variable `name`, which is added to the model in context.

    References
    ----------
    Brewer, B. J. (2026). Bayesian hierarchical models and the maximum entropy principle. arXiv:2603.10252.

    Examples
    --------
    >>> die = Canonical(lambda k: k, base=pm.DiscreteUniform.dist(1, 6))
    >>> float(np.exp(pm.logp(MaxEnt.dist(die, means=[4.5]), 6).eval()).round(4))
    0.3475
    """

    rv_type = MaxEntRV

    @classmethod
    def dist(cls, family: Canonical, *, means: Any = None, multipliers: Any = None, **kwargs: Any) -> Tensor:
        """The distribution without a name, outside any model.

        Parameters
        ----------
        family : Canonical
            The base and the features.
        means, multipliers : list or tensor_like, optional
            Exactly one of them, as for `MaxEnt`.
        **kwargs
            ``shape`` or ``size``, as for any PyMC distribution.

        Returns
        -------
        TensorVariable
            An unnamed random variable, for ``pm.draw``, ``pm.logp`` and the like.
        """
        own = family_of(family)
        kind, given = choose_parameter(means, multipliers)
        rows = own.as_parameters(kind, given)
        return make_variable(MaxEntRV(own), [own.formulas.multipliers(rows) if kind == "means" else rows], **kwargs)
