"""`hierarchical_maxent`: a canonical family mixed over a hyperprior."""

import warnings
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors

from pymc_razor.arguments import as_model
from pymc_razor.array_types import Tensor
from pymc_razor.errors import RazorError
from pymc_razor.execution.quiet import quietly
from pymc_razor.priors.maxent.canonical import Canonical, family_of
from pymc_razor.priors.maxent.distribution import MaxEnt, choose_parameter
from pymc_razor.priors.maxent.family import Family, Parameter, as_rows
from pymc_razor.priors.maxent.functions import is_improper, is_random
from pymc_razor.priors.maxent.hyperpriors import jeffreys_hyperprior, register_hyperprior
from pymc_razor.priors.maxent.sampling import sample_graphs

# Rows of parameters at which a hyperprior is tried.
TRIALS = 256


def _review(family: Family, kind: Parameter, name: str, rows: Tensor) -> None:
    """A hyperprior that leaves the family loses that share of its mass."""
    found = list(ancestors([rows]))
    if not any(map(is_random, found)):
        raise RazorError(
            f"`{kind}` is not random, so it is no hyperprior. Pass a distribution such as pm.LogNormal.dist(), or use "
            f"MaxEnt for fixed {kind}."
        )
    if any(map(is_improper, found)):
        return
    values = sample_graphs([rows], TRIALS, np.random.default_rng(0))[0].reshape(-1, family.count)[:TRIALS]
    if not (lacking := family.lacks(kind, values)).any():
        return
    with quietly():
        reason = family.explain(kind, values[lacking][0])
    if lacking.all():
        raise RazorError(f"The hyperprior of {name!r} lies outside the family. {reason}")
    warnings.warn(
        f"About {lacking.mean():.1%} of the hyperprior of {name!r} lies outside the family. {reason} The density is "
        "zero there, so the evidence loses that share and prior draws fail. Keep the hyperprior inside the family.",
        stacklevel=3,
    )


def hierarchical_maxent(
    name: str,
    family: Canonical,
    *,
    means: Any = None,
    multipliers: Any = None,
    bounds: tuple[Any, Any] | None = None,
    shape: Any = None,
    dims: Any = None,
    observed: Any = None,
) -> Tensor:
    """Add a mixture of canonical distributions to the model in context (Brewer 2026, Eq. 16).

    The mixture is itself a maximum-entropy prior, whose constraint is the distribution of the mean
    features. The hyperparameters appear as ``{name}_means`` or ``{name}_multipliers``. If they are a
    function of unnamed distributions, those become the free variables ``{name}_means_source_0`` and so on.

    Parameters
    ----------
    name : str
        The variable's name.
    family : Canonical
        The base and the features.
    means, multipliers : TensorVariable, list or "jeffreys", optional
        Exactly one of them, the hyperprior: a random expression such as ``pt.exp(pm.Uniform.dist(-5, 5))``,
        a list with one for each feature, or ``"jeffreys"`` for the root determinant of the family's Fisher
        information.
    bounds : tuple, optional
        ``(lower, upper)`` for ``"jeffreys"``. Each end is a number, or has one for each feature.
    shape : int or tuple of int, optional
        The variable's shape. With a vector base it ends in the base's own.
    dims : str or tuple of str, optional
        The names of the variable's dimensions.
    observed : array_like, optional
        Data, which make the variable a likelihood.

    Returns
    -------
    TensorVariable
        The variable `name`.

    Raises
    ------
    ImproperPriorError
        If Jeffreys' prior has infinite volume within `bounds`.

    References
    ----------
    Brewer, B. J. (2026). Bayesian hierarchical models and the maximum entropy principle. arXiv:2603.10252.

    Examples
    --------
    >>> positive = Canonical(lambda x: x, base=pm.HalfFlat.dist())
    >>> with pm.Model() as model:
    ...     x = hierarchical_maxent("x", positive, means="jeffreys", bounds=(0.01, 100), shape=100)
    >>> [rv.name for rv in model.free_RVs]
    ['x_means', 'x']
    """
    model, own = as_model(None), family_of(family)
    kind, given = choose_parameter(means, multipliers)
    if not isinstance(name, str):
        raise TypeError(f"`name` must be a string, not {type(name).__name__}.")
    label = f"{name}_{kind}"
    if taken := [n for n in (name, label) if model.name_for(n) in model.named_vars]:
        raise RazorError(f"The model already has a variable {taken[0]!r}. Choose another name.")
    if isinstance(given, str):
        if given != "jeffreys":
            raise RazorError(f'`{kind}` must be a random expression, a list of them or "jeffreys", not {given!r}.')
        hyper = model.register_rv(jeffreys_hyperprior(own, kind, bounds, label), label)
    elif bounds is not None:
        raise RazorError('`bounds` apply only to "jeffreys". To bound another hyperprior, use pm.Truncated.')
    else:
        rows = as_rows(kind, given, own.count)
        _review(own, kind, name, rows)
        hyper = register_hyperprior(model, label, given if isinstance(given, pt.TensorVariable) else rows)
    return MaxEnt(name, family, shape=shape, dims=dims, observed=observed, **{kind: hyper})
