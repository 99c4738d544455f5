"""Run-time checks that what was compiled is the model's density, by means that do not share the compiler's reading."""

from collections.abc import Iterator

import numpy as np

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compiler.interpreter import Interpreter, other_rounding
from pymc_razor.model.coordinates.coordinates import Coordinates
from pymc_razor.numerics.core.target import Target

# A smaller gap, in nats, cannot move an evidence by as much as its error.
TOLERANCE = 1e-5
# The other roundings that are tried: at random, all up and all down.
DIRECTIONS = (0, 0, 0, 1, -1)
# A gap is put down to rounding if it is within this many times what those change.
ROUNDINGS = 4.0
# In nats below the highest of the points that are compared.
NEGLIGIBLE = 100.0
STEP = 1e-5
GRADIENT_TOLERANCE = 1e-3


def interpreted(coordinates: Coordinates, graph: Tensor, x: Array, interpreter: Interpreter | None = None) -> Array:
    """A scalar graph of the coordinates at points as rows, by PyTensor's own implementations. NaN where they raise."""
    interpreter, inputs = interpreter or Interpreter(), list(coordinates.inputs.values())
    points = [dict(zip(inputs, [part[i] for part in coordinates.split(x)], strict=True)) for i in range(len(x))]
    values = [interpreter([graph], point)[0] for point in points]
    return np.array([np.nan if isinstance(value, Exception) else value for value in values], float)


def rounded_otherwise(coordinates: Coordinates, graph: Tensor, x: Array) -> Iterator[Array]:
    """The graph's values under several other roundings, one after another."""
    for seed, direction in enumerate(DIRECTIONS):
        yield interpreted(coordinates, graph, x, Interpreter(other_rounding(direction, seed)))


def _with_differences(values: Array) -> Array:
    return np.concatenate([values, values[..., 1:] - values[..., :1]], axis=-1)


def comparable(values: Array, reference: Array) -> Array:
    """Where two formulas for one density must agree.

    Either may overflow first. The reference then says nothing, and ours may do so where the density is negligible.
    """
    top = values[np.isfinite(values)].max(initial=-np.inf)
    return np.isfinite(reference) & (np.isfinite(values) | (reference > top - NEGLIGIBLE))


def density_gap(coordinates: Coordinates, graph: Tensor, x: Array, values: Array) -> float:
    """How far `values`, and their differences, are from the graph's at `x`, beyond what rounding explains."""
    reference = interpreted(coordinates, graph, x)
    values, reference, x = (array[comparable(values, reference)] for array in (values, reference, x))
    gaps = np.nan_to_num(np.abs(_with_differences(values - reference)), nan=np.inf, posinf=np.inf)
    sizes = np.abs(np.r_[reference, np.abs(reference[1:]) + np.abs(reference[:1])])
    gaps[gaps <= TOLERANCE + 1e-12 * sizes] = 0
    others = rounded_otherwise(coordinates, graph, x)
    while gaps.any() and (other := next(others, None)) is not None:
        gaps[~(gaps > ROUNDINGS * np.abs(_with_differences(other - reference)))] = 0
    return float(gaps.max(initial=0))


def gradient_holds(target: Target, x: Array, scale: Array, rng: np.random.Generator) -> bool:
    """Whether the gradient is finite and agrees with differences of the values, at most points that can tell."""
    assert target.gradient is not None
    steps = STEP * scale * rng.standard_normal(x.shape)
    steps[:, list(target.discrete_axes)] = 0
    values, gradients = target.gradient(x)
    broken = ~np.isfinite(gradients[np.isfinite(values)]).all(axis=1)
    ahead, behind, near_ahead, near_behind = target.value(
        np.vstack([x + steps, x - steps, x + steps / 3, x - steps / 3])
    ).reshape(4, -1)
    far, near = (ahead - behind) / 2, (near_ahead - near_behind) * 3 / 2
    # A difference that changes with its step has met a kink, or rounding.
    tells = np.abs(far - near) + 1e-15 * np.abs(values) < 0.1 * GRADIENT_TOLERANCE * np.abs(near)
    wrong = np.abs((gradients * steps).sum(axis=1) - near) > GRADIENT_TOLERANCE * np.abs(near)
    return not (broken.size > 2 and broken.all()) and not (wrong & tells).sum() > max(tells.sum() / 4, 1)
