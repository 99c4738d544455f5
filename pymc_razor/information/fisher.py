"""`fisher_information`: the information matrix as a function of the parameters."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm

from pymc_razor.arguments import as_names
from pymc_razor.array_types import Array
from pymc_razor.compiler.program import Program
from pymc_razor.compiler.surgery import depends, stabilise
from pymc_razor.errors import RazorError, warn
from pymc_razor.information.parameters import chosen_names, flat_names, is_simplex
from pymc_razor.information.simulation import simulations_in
from pymc_razor.information.structure import model_information
from pymc_razor.model.data.bambi import unwrap_model
from pymc_razor.model.reading.model_graph import Free, ModelGraph

# A simulated information is the mean of independent repeats, whose scatter gives its error. Each has several times the
# data sets of a point of a prior's design.
REPEATS, MORE_SIMULATIONS = 16, 8


def _value(variable: Free, point: Mapping[str, Any]) -> Array:
    if variable.name not in point:
        raise RazorError(f"The information depends on {variable.name!r}. Give its value in the point.")
    try:
        value = np.broadcast_to(np.asarray(point[variable.name], variable.initial.dtype), variable.initial.shape)
    except (TypeError, ValueError) as error:
        raise RazorError(f"{variable.name!r} needs numbers of shape {variable.initial.shape}.") from error
    if not np.isfinite(value).all() or (is_simplex(variable) and not np.allclose(value.sum(axis=-1), 1)):
        raise RazorError(f"{variable.name!r} must be finite{' and sum to one' * is_simplex(variable)}, not {value}.")
    return value


class InformationFunction:
    """A model's information matrix, which is called with a point."""

    def __init__(self, model_graph: ModelGraph, names: Sequence[str], latent: Sequence[str] | None) -> None:
        found = model_information(model_graph, names, latent)
        graphs = stabilise([found.information.matrix(names), found.is_valid])
        self._free, self._simulations = model_graph.free, simulations_in(graphs[0])
        for rule in self._simulations:
            rule.sharpen(MORE_SIMULATIONS)
        self._needed = [v for v in self._free.values() if any(depends(graph, {v.symbol}) for graph in graphs)]
        self._program = Program({v.symbol: v.initial for v in self._needed}, graphs)
        if self._simulations:
            warn(
                "This model's Fisher information is estimated by simulation, and is good to about 1%. The function "
                "that is returned has `.error(point)`, which gives the standard error of each entry."
            )

    def _at(self, point: Mapping[str, Any], stream: int) -> Array:
        for rule in self._simulations:
            rule.stream = stream
        given = [_value(v, point)[None] for v in self._needed]
        values, is_valid = self._program(*given, size=1)
        if np.isnan(values).any():
            # The slope of a power such as rho ** 0 is 0 times infinity at zero itself.
            near = self._program(*(np.where(x == 0, 1e-100, x).astype(x.dtype) for x in given), size=1)[0]
            values = near if np.abs(near).max() < 1e50 else values
        if not is_valid[0] or np.isnan(values).any():
            raise RazorError(
                f"The likelihood is not defined at {dict(point)}, or its mass there is beyond quadrature. "
                "Choose a less extreme point."
            )
        return values[0]

    def _repeats(self, point: Mapping[str, Any]) -> Array:
        if not isinstance(point, Mapping):
            raise TypeError(f"The point must be a dict from names to values, not {type(point).__name__}.")
        for name in as_names("point", point, list(self._free), "a free variable"):
            _value(self._free[name], point)
        return np.array([self._at(point, stream) for stream in range(REPEATS if self._simulations else 1)])

    def __call__(self, point: Mapping[str, Any]) -> Array:
        return self._repeats(point).mean(axis=0)

    def error(self, point: Mapping[str, Any]) -> Array:
        """The standard error that simulation leaves in each entry. It is zero where nothing is simulated."""
        return self._repeats(point).std(axis=0) / np.sqrt(REPEATS - 1)


def fisher_information(
    model: pm.Model | None = None,
    *,
    var_names: Sequence[str] | None = None,
    latent: Sequence[str] | None = None,
) -> InformationFunction:
    """Build the expected Fisher information in all of a model's data, as a function of its parameters.

    Parameters
    ----------
    model : pymc.Model or bambi.Model, optional
        By default, the model in context. Its data are read once, now.
    var_names : sequence of str, optional
        The variables that the information is about. By default the flat ones, or all continuous ones
        if none is flat.
    latent : sequence of str, optional
        Non-centred latent variables to integrate out, as in `jeffreys`. By default the normal vectors
        that one of the variables scales.

    Returns
    -------
    callable
        From ``{name: value}`` on the natural scale to a d x d array. Rows follow `var_names`, or else
        the order in which the variables were created, raveled. A simplex drops its last entry.
        If the information has to be simulated there is a warning, and ``.error(point)`` gives the
        standard errors of the entries.

    Examples
    --------
    >>> with pm.Model() as coin:
    ...     _ = pm.Binomial("heads", 20, pm.Uniform("p"), observed=14)
    >>> fisher_information(coin)({"p": 0.5})
    array([[80.]])
    """
    model_graph = ModelGraph(unwrap_model(model)[0])
    hidden = as_names("latent", latent, list(model_graph.free), "a free variable")
    others = [n for n, v in model_graph.free.items() if not (v.is_discrete or n.endswith("_unobserved") or n in hidden)]
    names = (flat_names(model_graph) or others) if var_names is None else chosen_names(model_graph, var_names)
    if not names:
        raise RazorError("The model has no continuous free variable, so there is no information to compute.")
    return InformationFunction(model_graph, names, latent)
