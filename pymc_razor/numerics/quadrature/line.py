"""Adaptive quadrature of a log density on a line, with each round of panels as one batch."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.quadrature.rules import gauss_legendre, subdivide

NODES = 8
TOLERANCE = 1e-9
MOST_HALVINGS = 40
MOST_PANELS = 2000


@dataclass(frozen=True)
class LineIntegral:
    """The integral of a density on a line, and its distribution function at some points."""

    log_value: float
    error: float
    """Relative, and so absolute in `log_value`."""
    edges: Array
    cumulative: Array
    """The share of the mass below each edge."""


def quadrature(log_density: Callable[[Array], Array], edges: Array) -> LineIntegral:
    """Halve the panels between `edges` until halving changes nothing. NaN counts as zero."""

    def log_masses(panels: Array) -> Array:
        nodes, weights = gauss_legendre(panels, NODES)
        values = log_density(nodes.ravel()).reshape(nodes.shape) + np.log(weights)
        return np.where(values < np.inf, values, -np.inf)

    panels = np.column_stack([edges[:-1], edges[1:]])
    coarse = np.logaddexp.reduce(log_masses(panels), axis=1)
    kept_panels, kept_masses, log_kept, log_error = [], [], -np.inf, -np.inf
    for halving in range(MOST_HALVINGS):
        panels = subdivide(panels, 2)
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
    cells = np.r_[edges[0], edges[0] + np.cumsum(gauss_legendre(panels[order], NODES)[1])]
    cumulative = np.r_[0, np.cumsum(np.exp(masses[order] - log_kept))]
    return LineIntegral(float(log_kept), max(float(np.exp(log_error - log_kept)), TOLERANCE), cells, cumulative)
