"""Adaptive cubature of a `SampleSizeFamily` in up to three dimensions, for many sample sizes on the same cells.

Each peak has a frame: a cube that z = sinh(a atanh(s)) maps onto all of space, in the peak's own standard
deviations. Broader peaks about the same place are then as easy as the narrowest. The frames share the
integrand by a smooth partition of unity. Cells have Lobatto's nodes, so a wall cannot hide beside an edge.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.proposals import Student, log_shares
from pymc_razor.numerics.core.records import ParallelArrays
from pymc_razor.numerics.core.target import log_sum_exp
from pymc_razor.numerics.curves.estimates import Estimate, Points, mean_energy, points_from_nodes, representatives
from pymc_razor.numerics.curves.family import SampleSizeFamily, log_integrand
from pymc_razor.numerics.quadrature.rules import lobatto_nodes, tensor_grid

MOST_DIMENSIONS = 3
NODES = 9
STRETCH = 3.0
MOST_ROUNDS = 600
# A node that stands this many nats above a neighbour may have a far higher peak beside it.
STEEP = 8.0
# Each zoom narrows a line's peak fourfold.
ZOOMS = 9
# A frame with less of another's peak than this need not resolve it.
FAINTEST_SHARE = 1e-10
MOST_FOR_NEIGHBOURS = 1_000_000

_X = lobatto_nodes(NODES)
_LAST = special.eval_legendre(NODES - 1, _X)
_W = 2 / (NODES * (NODES - 1) * _LAST**2)
# The last Legendre coefficient. For a step it is about the error, and for a smooth function far more.
_NULL = 2 * _W * _LAST


@dataclass
class _Boxes(ParallelArrays):
    """The cells into which the frames' cubes are cut, and what has been measured on each."""

    frame: Array
    centre: Array
    half: Array
    base: Array
    """At each node, the log of the prior times the Jacobian and the frame's share."""
    fits: Array
    log_mass: Array
    """For each cell and sample size."""
    log_errors: Array
    """For each cell, sample size and axis."""
    is_probed: Array


class _Cubature:
    """The operations on cells for one family, set of sample sizes and set of frames."""

    def __init__(self, family: SampleSizeFamily, sizes: Array, frames: Sequence[Student], stretch: float) -> None:
        self.family, self.loads, self.frames, self.stretch = family, family.loads(sizes), frames, stretch
        self.dim = dim = family.prior.dim
        self.grid = tensor_grid([_X] * dim)
        self.weights = functools.reduce(np.kron, [_W] * dim)
        self.across = self.weights.reshape(-1, NODES).sum(axis=1) / 2
        self.spent = 0

    def place(self, frame: Array, s: Array) -> tuple[Array, Array]:
        """The points for `s` of shape (cells, nodes, dim), and their log weights."""
        t = self.stretch * np.arctanh(np.clip(s, -1, 1))
        z, x = np.sinh(t), np.empty(s.shape)
        log_weights = np.log(self.stretch * np.cosh(t) / (1 - s * s)).sum(axis=-1)
        for i in np.unique(frame):
            x[frame == i] = self.frames[i].centre + z[frame == i] @ self.frames[i].factor.T
            log_weights[frame == i] += self.frames[i].log_det
        if len(self.frames) > 1:
            claims = log_shares(self.frames, x.reshape(-1, self.dim)).reshape(len(self.frames), *s.shape[:2])
            log_weights += claims[frame, np.arange(len(frame))]
        return x, log_weights

    def evaluate(self, frame: Array, s: Array) -> tuple[Array, Array]:
        x, base = self.place(frame, s)
        inside = np.isfinite(base)
        fits = np.zeros((len(s), len(self.family.fits), s.shape[1]))
        prior, found = self.family.parts_where_possible(x[inside])
        base[~inside] = -np.inf
        base[inside] += prior
        np.moveaxis(fits, 1, 0)[:, inside] = found
        self.spent += len(prior)
        return base, fits

    def log_densities(self, base: Array, fits: Array, loads: Array) -> Array:
        log_densities = log_integrand(base, np.moveaxis(fits, 1, 0), loads)
        return np.where(log_densities < np.inf, log_densities, -np.inf)

    def cells(self, frame: Array, centre: Array, half: Array) -> _Boxes:
        base, fits = self.evaluate(frame, centre[:, None] + half[:, None] * self.grid)
        log_densities = self.log_densities(base, fits, self.loads)
        top = np.maximum(log_densities.max(axis=2), -1e300)
        # Underflow is slow, and nothing so small matters.
        values = np.exp(np.maximum(log_densities - top[..., None], -60))
        cube = values.reshape(*top.shape, *[NODES] * self.dim)
        lines = [np.moveaxis(cube, 2 + axis, -1).reshape(*top.shape, -1, NODES) for axis in range(self.dim)]
        errors = np.stack([np.abs(line @ _NULL) @ self.across for line in lines], axis=-1)
        scale = top.T + np.log(half).sum(axis=1)[:, None]
        log_mass, log_errors = scale + np.log(values @ self.weights).T, scale[..., None] + np.log(errors).swapaxes(0, 1)
        return _Boxes(frame, centre, half, base, fits, log_mass, log_errors, np.zeros(len(frame), bool))

    def probe(self, cells: _Boxes) -> None:
        """Look between the nodes for a ridge or a peak, and count what is there as the cell's error."""
        new = np.flatnonzero(~cells.is_probed)
        cells.is_probed[:], numbers = True, np.arange(len(self.grid)).reshape([NODES] * self.dim)
        for size in {0, len(self.loads) - 1} if new.size else ():
            loads = self.loads[[size]]
            log_densities = self.log_densities(cells.base[new], cells.fits[new], loads).reshape(-1, *[NODES] * self.dim)
            floor = log_sum_exp(cells.log_mass[:, size]) - 12 - np.log(cells.half[new]).sum(axis=1)
            found = []
            for axis in range(self.dim):
                line = np.moveaxis(log_densities, 1 + axis, -1).reshape(len(new), -1, NODES)
                left, middle, right = line[..., :-2], line[..., 1:-1], line[..., 2:]
                drop = middle - np.minimum(left, right)
                # A parabola's top is less than half the larger drop above the highest of three nodes.
                steep = (middle >= np.maximum(left, right)) & (drop > STEEP) & (middle + drop > floor[:, None, None])
                scores = np.where(steep, middle, -np.inf).reshape(len(new), -1)
                some = np.flatnonzero(steep.any(axis=(1, 2)))
                which, node = np.divmod(scores[some].argmax(axis=1), NODES - 2)
                index = np.moveaxis(numbers, axis, -1).reshape(-1, NODES)
                found.append((new[some], np.full(len(some), axis), index[which, node], index[which, node + 2]))
            cell, axes, *ends = map(np.concatenate, zip(*found, strict=True))
            if not cell.size:
                continue
            low, high = (cells.centre[cell] + cells.half[cell] * self.grid[end] for end in ends)
            rows, steps = np.arange(len(cell)), np.linspace(0, 1, 9)[:, None]
            for _ in range(ZOOMS):
                s = low[:, None] + (high - low)[:, None] * steps
                along = self.log_densities(*self.evaluate(cells.frame[cell], s), loads)[0]
                best = np.clip(along.argmax(axis=1), 1, 7)
                low, high = s[rows, best - 1], s[rows, best + 1]
            seen = self.log_densities(cells.base[cell], cells.fits[cell], loads)[0].max(axis=1)
            top = along.max(axis=1)
            hidden = np.where(top > seen + 1, top + np.log(cells.half[cell]).sum(axis=1), -np.inf)
            cells.log_errors[cell, size, axes] = np.maximum(cells.log_errors[cell, size, axes], hidden)

    def split(self, cells: _Boxes, which: Array, axes: Array) -> _Boxes:
        """Replace some cells by their halves. `axes` has the axis to cut across for every cell."""
        old = cells.take(which)
        shift = old.half * np.eye(self.dim)[axes[which]] / 2
        centre = np.concatenate([old.centre - shift, old.centre + shift])
        new = self.cells(np.tile(old.frame, 2), centre, np.tile(old.half - shift, (2, 1)))
        return _Boxes.join([cells.take(np.delete(np.arange(len(axes)), which)), new])

    def about_neighbours(self, cells: _Boxes) -> _Boxes:
        """Split until each frame resolves the others' peaks, where its share of the integrand changes quickly."""
        signs = np.vstack([np.eye(self.dim), -np.eye(self.dim)])
        for other, peak in enumerate(self.frames):
            shares = log_shares(self.frames, peak.centre[None])[:, 0]
            for own in np.flatnonzero((shares > np.log(FAINTEST_SHARE)) & (np.arange(len(shares)) != other)):
                z = self.frames[int(own)].whiten(peak.centre + 4 * signs @ peak.factor.T)
                s = np.tanh(np.arcsinh(z) / self.stretch)
                middle, reach = (s.max(axis=0) + s.min(axis=0)) / 2, np.maximum(np.ptp(s, axis=0) / 2, 1e-12)
                while True:
                    touches = (cells.frame == own) & np.all(np.abs(cells.centre - middle) < cells.half + reach, axis=1)
                    coarse = touches & np.any(cells.half > 2 * reach, axis=1)
                    if not coarse.any() or self.spent > MOST_FOR_NEIGHBOURS:
                        break
                    cells = self.split(cells, np.flatnonzero(coarse), (cells.half / reach).argmax(axis=1))
        return cells

    def energy(self, cells: _Boxes, size: int, error: float) -> tuple[float, float]:
        kept = cells.log_mass[:, size] > log_sum_exp(cells.log_mass[:, size]) - 21
        log_masses = cells.base[kept] + np.log(self.weights * cells.half[kept].prod(axis=1)[:, None])
        (energies,) = log_integrand(np.zeros(log_masses.shape), np.moveaxis(cells.fits[kept], 1, 0), self.loads[[size]])
        return mean_energy(log_masses + energies, energies, error)

    def points(self, cells: _Boxes, size: int) -> Points:
        cells = cells.take(cells.log_mass[:, size] > log_sum_exp(cells.log_mass[:, size]) - 21)

        def place(index: Array) -> Array:
            cell, node = np.divmod(index, len(self.grid))
            s = cells.centre[cell] + cells.half[cell] * self.grid[node]
            return self.place(cells.frame[cell], s[:, None])[0][:, 0]

        log_densities = log_integrand(cells.base, np.moveaxis(cells.fits, 1, 0), self.loads[[size]])[0]
        return points_from_nodes(
            (log_densities + np.log(self.weights * cells.half.prod(axis=1)[:, None])).ravel(), place
        )


def cubature(
    family: SampleSizeFamily, sizes: Array, frames: Sequence[Student], tolerance: float, budget: float, *, anneal: bool
) -> list[Estimate] | None:
    """The integrals at ascending `sizes`, or None if no mass was found.

    Cells are halved until the errors are below `tolerance`, or `budget` evaluations are spent. To `anneal` is to
    finish the sizes in order, so that a ridge is found while it is thick and followed as it thins.
    """
    dim, reach = family.prior.dim, np.log(max(sizes[-1], 1) / max(sizes[0], 1)) / 4
    run = _Cubature(family, sizes, frames, STRETCH + (0 if anneal else reach))
    # In one dimension a fine start costs nothing, and is a second search for peaks.
    count = (64, 4, 2)[dim - 1]
    corners = tensor_grid([(2 * np.arange(count) + 1) / count - 1] * dim)
    centre = np.tile(corners, (len(frames), 1))
    cells = run.cells(np.arange(len(frames)).repeat(len(corners)), centre, np.full(centre.shape, 1 / count))
    cells = run.about_neighbours(cells)
    is_wary = False
    for round_ in range(MOST_ROUNDS + 1):
        is_last = run.spent > budget or round_ == MOST_ROUNDS
        if is_wary or is_last:
            run.probe(cells)
        totals = log_sum_exp(cells.log_mass, axis=0)
        if not np.all(totals > -1e299):
            return None
        errors = np.exp(np.minimum(cells.log_errors - totals[:, None], 10))
        sums = errors.sum(axis=(0, 2))
        if np.all(sums <= tolerance) and not (is_wary or is_last):
            is_wary = True
            continue
        if np.all(sums <= tolerance) or is_last:
            break
        errors = errors[:, np.flatnonzero(sums > tolerance)[: 1 if anneal else None]].max(axis=1)
        order = np.argsort(-errors.sum(axis=1))
        left = np.cumsum(errors.sum(axis=1)[order][::-1])[::-1]
        worst = min(max(1, int(np.sum(left > max(tolerance / 2, min(left[0], 1) / 8)))), 200_000 // len(run.grid))
        cells = run.split(cells, order[:worst], errors.argmax(axis=1))
    if anneal and np.any(sums > tolerance):
        sums[np.argmax(sums > tolerance) + 1 :] = np.inf
    chosen = representatives(sizes)
    points = {i: run.points(cells, i) for i in np.unique(chosen)}
    return [
        Estimate(float(value), float(error), points[i], run.energy(cells, size, error))
        for size, (value, error, i) in enumerate(zip(totals, sums, chosen, strict=True))
    ]
