"""Adaptive quadrature of a log density on a line, with each round of panels as one batch."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pymc_razor.array_types import Array

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(8)
TOLERANCE = 1e-9
MOST_HALVINGS = 40
MOST_PANELS = 2000


@dataclass(frozen=True)
class Quadrature:
    log_value: float
    error: float
    """Relative, and so absolute in `log_value`."""
    edges: Array
    cumulative: Array
    """The share of the mass below each edge."""


def gauss_legendre(edges: Array) -> tuple[Array, Array]:
    """Nodes and weights, with a row for each row of (lower, upper) in `edges`."""
    half = (edges[:, 1:] - edges[:, :1]) / 2
    return edges[:, :1] + half * (1 + _NODES), half * _WEIGHTS


def _halves(panels: Array) -> Array:
    middle = panels.mean(axis=1)
    return np.stack([panels[:, 0], middle, middle, panels[:, 1]], axis=1).reshape(-1, 2)


def quadrature(log_density: Callable[[Array], Array], edges: Array) -> Quadrature:
    """Halve the panels between `edges` until halving changes nothing. NaN counts as zero."""

    def log_masses(panels: Array) -> Array:
        nodes, weights = gauss_legendre(panels)
        values = log_density(nodes.ravel()).reshape(nodes.shape) + np.log(weights)
        return np.where(values < np.inf, values, -np.inf)

    panels = np.column_stack([edges[:-1], edges[1:]])
    coarse = np.logaddexp.reduce(log_masses(panels), axis=1)
    kept_panels, kept_masses, log_kept, log_error = [], [], -np.inf, -np.inf
    for halving in range(MOST_HALVINGS):
        panels = _halves(panels)
        masses = log_masses(panels)
        fine = np.logaddexp.reduce(masses, axis=1)
        total = np.logaddexp(log_kept, np.logaddexp.reduce(fine))
        change = np.abs(np.exp(fine - total).reshape(-1, 2).sum(axis=1) - np.exp(coarse - total))
        settled = ~(change > TOLERANCE) | (halving == MOST_HALVINGS - 1) | (len(panels) > MOST_PANELS)
        log_error = np.logaddexp(log_error, np.log(change[settled].sum()) + total)
        settled = settled.repeat(2)
        kept_panels.append(panels[settled])
        kept_masses.append(masses[settled])
        log_kept = np.logaddexp.reduce(fine[settled], initial=log_kept)
        panels, coarse = panels[~settled], fine[~settled]
        if not len(panels):
            break
    panels, masses = np.vstack(kept_panels), np.vstack(kept_masses)
    order = np.argsort(panels[:, 0])
    cells = np.r_[edges[0], edges[0] + np.cumsum(gauss_legendre(panels[order])[1])]
    cumulative = np.r_[0, np.cumsum(np.exp(masses[order] - log_kept))]
    return Quadrature(float(log_kept), max(float(np.exp(log_error - log_kept)), TOLERANCE), cells, cumulative)
