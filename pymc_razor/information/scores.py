"""The audit of a closed form: the variance of the scores of simulated data.

The scores are differences of PyMC's own log density, so they share neither the formula nor any derivative.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compiler.instructions import Unbatchable
from pymc_razor.information.matrix import Information
from pymc_razor.information.probes import Probes

POINTS = 3
# Numbers that are simulated at each point: at first, and before a model is refused.
QUICK, THOROUGH = 2**13, 2**19
# The step of the differences, in units of what one row resolves, or of the parameter itself if that is less.
STEP = 1e-4
# The gaps, in standard errors, at which a formula is checked further and at which it is refused.
SUSPECT, REFUTED = 4.5, 7.0
# Fewer effective draws than this say nothing, since the scores' variance may lie in outcomes that were not drawn.
FEWEST_DRAWS = 30


@dataclass(frozen=True)
class Trial:
    """A comparison of the claimed information with a simulation, along one direction at one point."""

    ratio: float
    """The simulated information divided by the claimed."""
    distance: float
    """The gap between the two, in standard errors."""
    is_sound: bool
    """Whether the scores stand clear of rounding and pass Bartlett's two identities, as those of a true sampler do."""


def _trial(claimed: float, centre: Array, nudged: Array, ahead: Array, behind: Array) -> Trial | None:
    """Judge a claim by the log densities at a point and a step to either side, or return None if they cannot tell.

    The densities have an axis of data sets, and then one of their independent rows. `nudged` is `centre` with the
    last digit of the data changed.
    """
    scores = (ahead - behind) / 2
    squares = scores**2
    total, spread = squares.sum(), np.sqrt(np.sum(squares**2))
    is_resolved = total > 1e-18 * np.sum(1 + centre**2)
    is_varied = len(scores) == 1 or np.any(scores != scores[0])
    if not (np.isfinite(total) and is_resolved and is_varied and total**2 > FEWEST_DRAWS * spread**2):
        return None
    excess = squares + ahead + behind - 2 * centre
    is_sound = np.sum(scores.sum(axis=0) ** 2) < SUSPECT**2 * total and excess.sum() ** 2 < 9 * np.sum(excess**2)
    is_sound &= total > 1e6 * np.sum((nudged - centre) ** 2)
    expected = claimed * len(scores)
    return Trial(total / expected, abs(total - expected) / (spread + 1e-3 * total), bool(is_sound))


def _directions(probes: Probes, point: Mapping[Tensor, Array], matrix: Array, rows: int, most: int) -> Array:
    """A step in all the variables at once, and steps in some of them alone."""
    sizes = [probes.sizes(name, point) for name in probes.names]
    step = STEP * np.fmin(np.sqrt(rows / np.diag(matrix)), np.concatenate(sizes) + 0.1 * (np.diag(matrix) < rows))
    step *= probes.rng.choice([-1, 1], len(step))
    owners = np.repeat(np.arange(len(sizes)), [len(size) for size in sizes])
    alone = probes.rng.permutation(len(sizes))[: most if len(sizes) > 1 else 0]
    return np.array([step, *(step * (owners == owner) for owner in alone)])


def _move(probes: Probes, point: Mapping[Tensor, Array], step: Array) -> dict[Tensor, Array]:
    moved, start = dict(point), 0
    for name, basis in probes.tangents.items():
        symbol = probes.model_graph.free[name].symbol
        moved[symbol] = point[symbol] + np.tensordot(step[start : start + len(basis)], basis, 1)
        start += len(basis)
    return moved


def trials(
    probes: Probes, information: Information, rv: Tensor, shape: tuple[int, ...], present: Array, entries: int
) -> Iterator[list[Trial]]:
    """The trials at each of a few points. There are none where `rv`, which has this shape, cannot be drawn."""
    size = int(np.prod(shape))
    count, found = max(1, entries // size), 0
    y, example = pt.tensor(dtype=rv.dtype, shape=(count, *shape)), np.zeros((count, *shape), rv.dtype)
    try:
        draw = probes.program([probes.alone(rv)], draws=True)
        log_density = probes.program([probes.log_density(rv, y, example)], {y: example})
    except (Unbatchable, NotImplementedError, ValueError, TypeError, IndexError, AssertionError):
        # Any user's `random` may be behind this, and PyMC 5's Wishart takes no batch.
        return
    claim = probes.program([information.matrix(probes.names)])
    for point in probes.points:
        matrix = claim([point])[0][0]
        if found == POINTS or not np.isfinite(matrix).all():
            continue
        try:
            data = {y: draw([point] * count)[0].reshape(example.shape)}
        except (ValueError, OverflowError):
            continue
        with np.errstate(all="ignore"):
            steps = _directions(probes, point, matrix, present.size, most=3 if size < 4 * entries else 0)
            moved = [_move(probes, point, side * step) | data for step in steps for side in (1, -1)]
            last_digit = {y: np.nextafter(data[y], 0) if rv.dtype.startswith("float") else data[y]}
            (values,) = log_density([point | data, point | last_digit, *moved])
            values = values.reshape(len(values), count, -1)
            centre, nudged, *others = values if present.all() else values[..., present.ravel()]
            here = [_trial(s @ matrix @ s, centre, nudged, *others[2 * i : 2 * i + 2]) for i, s in enumerate(steps)]
        if any(here):
            found += 1
            yield [trial for trial in here if trial]
