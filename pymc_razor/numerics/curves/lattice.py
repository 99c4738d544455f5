"""Integrals of exp(columns(x) @ weights) for many weights, on one lattice that they share.

The columns are costly and are found once at each node. The lattice spreads to wherever some integrand has mass, and
its step is halved until the trapezoid rule has converged.
"""

from collections.abc import Callable

import numpy as np
from scipy import special

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.proposals import SearchDensity
from pymc_razor.numerics.core.target import log_sum_exp
from pymc_razor.numerics.quadrature.rules import sinh_rule, tensor_grid

# The first step, in units of the search density's scale, and the steps to either side that are laid at once.
STEP, FIRST_NODES = 0.5, 8
BEND, FURTHEST = 3.0, 15.0
MOST_LEVELS, MOST_NODES, MOST_SPREADS = 10, 60_000, 60
# Nodes whose log masses lie further below an integrand's top than this and the log of the tolerance do not spread.
DEPTH = 4.0


def _keys(nodes: Array) -> Array:
    return (nodes + 2**19) @ (2 ** (20 * np.arange(nodes.shape[-1])))


def _errors(nodes: Array, log_masses: Array) -> Array:
    """From waves two nodes long, and from ones three nodes long, whose modulus cannot vanish by luck of phase."""
    shares, dim = special.softmax(log_masses, axis=0), nodes.shape[1]
    signs = (-1.0) ** (tensor_grid([np.arange(2)] * dim)[1:] @ nodes.T)
    return np.abs(signs @ shares).sum(axis=0) + 2 * (np.abs(np.exp(2j * np.pi / 3 * nodes.T) @ shares) ** 3).sum(axis=0)


class _Lattice:
    """The nodes that have been laid so far at the present step, in the order of their keys."""

    def __init__(self, columns: Callable[[Array], Array], broad: SearchDensity, count: int) -> None:
        self._columns, self._broad, dim = columns, broad, len(broad.centre)
        self.step, self.nodes, self._values = STEP, np.empty((0, dim), int), np.empty((0, count))
        self.around = tensor_grid([np.arange(-1, 2)] * dim).astype(int)

    def add(self, nodes: Array) -> bool:
        """Returns whether any of them is new."""
        nodes = nodes.reshape(-1, self.nodes.shape[1])
        keys, first = np.unique(_keys(nodes), return_index=True)
        if not len(new := nodes[first[~np.isin(keys, _keys(self.nodes))]]):
            return False
        z, log_slopes = sinh_rule(self.step * new, self._broad.scale, BEND)
        values = self._columns(self._broad.centre + self._broad.scale * z)
        values[:, 0] += log_slopes.sum(axis=1)
        order = np.argsort(_keys(nodes := np.vstack([self.nodes, new])))
        self.nodes, self._values = nodes[order], np.vstack([self._values, values])[order]
        return True

    def log_masses(self, weights: Array) -> Array:
        found = self._values @ weights.T + self.nodes.shape[1] * np.log(self.step)
        return np.where(found < np.inf, found, -np.inf)

    def live(self, log_masses: Array, depth: float) -> Array:
        """For each node and integrand, whether it is high, or a local top beside which a narrow peak may lie."""
        keys, lowest, is_top = _keys(self.nodes), log_masses, np.isfinite(log_masses)
        for wanted in _keys(self.nodes + self.around[:, None]):
            place = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
            beside = np.where((keys[place] == wanted)[:, None], log_masses[place], log_masses)
            is_top, lowest = is_top & (log_masses >= beside), np.minimum(lowest, beside)
        reach = np.where(is_top, np.minimum(log_masses - lowest, 1e6), 0)
        return log_masses + reach > log_masses.max(axis=0) - depth


def lattice_integrals(
    columns: Callable[[Array], Array], broad: SearchDensity, weights: Array, tolerance: float
) -> tuple[Array, Array]:
    """The log integral for each row of `weights`, and its error, which is inf if the lattice gives up.

    The first column is the log prior, whose weight must be one.
    """
    lattice, depth = _Lattice(columns, broad, weights.shape[1]), DEPTH - np.log(tolerance)
    values, errors = np.full((2, len(weights)), np.inf)
    lattice.add(tensor_grid([np.arange(-FIRST_NODES, FIRST_NODES + 1)] * len(broad.centre)).astype(int))
    active = np.arange(len(weights))
    for _ in range(MOST_LEVELS):
        for _ in range(MOST_SPREADS):
            is_live = lattice.live(log_masses := lattice.log_masses(weights[active]), depth)
            is_endless = is_live[np.abs(lattice.nodes).max(axis=1) * lattice.step > FURTHEST].any(axis=0)
            active, log_masses, is_live = active[~is_endless], log_masses[:, ~is_endless], is_live[:, ~is_endless]
            if not active.size or len(lattice.nodes) > MOST_NODES:
                return values, errors
            if not lattice.add(lattice.nodes[is_live.any(axis=1), None] + lattice.around):
                break
        else:
            break
        totals, found = log_sum_exp(log_masses, axis=0), _errors(lattice.nodes, log_masses)
        is_done = found <= tolerance
        values[active[is_done]], errors[active[is_done]] = totals[is_done], found[is_done] + tolerance / 10
        active, kept = active[~is_done], lattice.nodes[is_live[:, ~is_done].any(axis=1)]
        if not active.size:
            break
        lattice.nodes, lattice.step = 2 * lattice.nodes, lattice.step / 2
        lattice.add(2 * kept[:, None] + lattice.around)
    return values, errors
