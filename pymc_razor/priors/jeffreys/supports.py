"""The support of each swapped variable: its own, cut by `bounds`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pymc_razor.arguments import as_names
from pymc_razor.array_types import Array
from pymc_razor.compat import default_transform, is_kind
from pymc_razor.compiler.program import evaluate
from pymc_razor.compiler.surgery import depends
from pymc_razor.errors import RazorError, UnsupportedModelError
from pymc_razor.information.parameters import is_simplex
from pymc_razor.model.coordinates.coordinates import image, steps_of
from pymc_razor.model.reading.model_graph import Free, ModelGraph
from pymc_razor.model.swapping.support import Support


def _own_support(model_graph: ModelGraph, variable: Free) -> Support:
    name, shape, steps = variable.name, variable.initial.shape, steps_of(variable.transform)
    orders = [step for step in steps if is_kind(step, "Ordered")]
    if is_simplex(variable) and len(steps) == 1:
        return Support(np.zeros(shape), np.ones(shape), simplex=True)
    if is_simplex(variable) or (orders and orders != steps[-1:]):
        raise UnsupportedModelError(
            f"The transforms of {name!r} cut its support in a way that is not supported. Use its default "
            "transform, and state the cut as a Potential named in `constraints`."
        )
    cut = [image(t, variable.rv, shape) for t in (steps[: len(steps) - len(orders)], default_transform(variable.rv))]
    ends = model_graph.bind([end for pair in cut for end in pair])
    if any(depends(end, model_graph.examples) for end in ends):
        raise UnsupportedModelError(
            f"The support of {name!r} moves with other variables. Give it fixed ends, and state the relation "
            "as a Potential named in `constraints`."
        )
    values = [np.broadcast_to(value, shape) for value in evaluate(ends)]
    lower, upper = np.maximum(values[0], values[2]), np.minimum(values[1], values[3])
    if orders and orders[0].positive:
        if len(steps) > 1:
            raise UnsupportedModelError(f"{name!r} chains a positive Ordered onto another transform. Use `ordered`.")
        lower = np.maximum(lower, 0.0)
    return Support(lower, upper, order=0 if not orders else 1 if orders[0].ascending else -1)


def _ends(name: str, given: Any, own: Support) -> tuple[Array, Array]:
    if isinstance(given, str | Mapping) or not hasattr(given, "__len__") or len(given) != 2:
        raise TypeError(f"The bounds of {name!r} must be a pair (lower, upper), not {given!r}.")
    try:
        lower, upper = (
            default if end is None else np.broadcast_to(np.asarray(end, float), own.shape)
            for end, default in zip(given, (own.lower, own.upper), strict=True)
        )
    except (TypeError, ValueError) as error:
        raise RazorError(f"Each bound of {name!r} must be a number or an array of shape {own.shape}.") from error
    if not np.all(lower < upper):
        raise RazorError(f"The bounds of {name!r} are reversed, equal or NaN: {given!r}. Give (lower, upper).")
    # An infinite end asks for no cut.
    lower, upper = np.where(lower == -np.inf, own.lower, lower), np.where(upper == np.inf, own.upper, upper)
    # A graph holds 0.1 in single precision under floatX=float32, so equal ends may differ by its rounding.
    outside = (lower < own.lower - 1e-7 * np.abs(own.lower)) | (upper > own.upper + 1e-7 * np.abs(own.upper))
    if np.any(outside | (lower >= upper)):
        raise RazorError(
            f"The bounds {given!r} of {name!r} reach outside its support, ({own.lower.min():g}, "
            f"{own.upper.max():g}). Bounds only cut a support: narrow them, or widen the prior in the model."
        )
    return lower, upper


def supports_of(model_graph: ModelGraph, names: Sequence[str], bounds: object) -> dict[str, Support]:
    """Check the user's `bounds`, and cut each variable's own support to them."""
    bounds = {} if bounds is None else bounds
    if not isinstance(bounds, Mapping):
        raise TypeError(f"`bounds` must be a dict from names to (lower, upper), not {type(bounds).__name__}.")
    for name in as_names("bounds", bounds, list(model_graph.free), "a free variable"):
        if name not in names:
            raise RazorError(
                f"`bounds` names {name!r}, which keeps its prior. Add it to `var_names` to swap it, or truncate "
                "that prior in the model."
            )
    result = {}
    for name in names:
        support = _own_support(model_graph, model_graph.free[name])
        if name in bounds and support.simplex:
            raise UnsupportedModelError(
                f"{name!r} is a simplex, which `bounds` cannot cut. State the cut as a Potential named in "
                "`constraints`."
            )
        if name in bounds:
            support = Support(*_ends(name, bounds[name], support), order=support.order)
        if support.order and any(np.any(end != end[..., :1]) for end in (support.lower, support.upper)):
            raise UnsupportedModelError(
                f"The entries of the ordered {name!r} have different bounds. Give them the same ones, or state the "
                "order as a Potential named in `constraints`."
            )
        result[name] = support
    return result
