"""A latent variable with one entry for each observation, integrated out of any univariate likelihood."""

from collections.abc import Callable

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.replace import vectorize_graph

from pymc_razor.array_types import Tensor
from pymc_razor.compat import is_kind
from pymc_razor.information.rows import NotRowwise, Row
from pymc_razor.model.coordinates.coordinates import steps_of
from pymc_razor.model.coordinates.recentring import rough_moments
from pymc_razor.model.reading.model_graph import Free
from pymc_razor.numerics.quadrature.rules import sinh_rule

# The latent is at 2 sinh(t) of its standard deviations: 0.1 apart in the middle, and out to 24.
_STEP, _REACH = 0.05, 64
# The whole grid's error is about the fourth power of a quarter of the gap between its two halves.
LARGEST_GAP = 0.2


def marginaliser(row: Row, latent: Free, prior: Tensor, fineness: int) -> Callable[[Tensor], Tensor]:
    """From a log density given `row.effect` to the marginal one, which is NaN where the grid is too coarse.

    The row gains a last parameter, zero, which shifts the grid by so many steps.
    """
    steps = steps_of(latent.transform)
    moments = rough_moments(prior, steps)
    if moments is None:
        raise NotRowwise
    mean, spread = moments
    shift = row.symbol_for(pt.constant(np.float64(0)))
    t = _STEP / fineness * (np.arange(-_REACH * fineness, _REACH * fineness + 1) + shift)
    z, log_weights = sinh_rule(t, spread * 2 * _STEP / fineness, ops=pt)
    nodes = mean + spread * 2 * z
    for step in reversed(steps):
        # A node must not round to the edge of the support, where derivatives are NaN.
        reach = 35.0 if is_kind(step, "LogOddsTransform") else 300.0
        nodes = pt.clip(nodes, -reach, reach)
        log_weights += step.log_jac_det(nodes, *prior.owner.inputs)
        nodes = step.backward(nodes, *prior.owner.inputs)
    log_weights += pm.logp(prior, nodes)

    def marginal(logp: Tensor) -> Tensor:
        joint = vectorize_graph(logp, {row.effect: nodes}) + pt.shape_padright(log_weights, logp.ndim)
        # A switch discards the derivatives of an impossible node, where a maximum would multiply them by zero.
        joint = pt.switch(pt.abs(joint) < 1e300, joint, np.float64(-1e300))
        even, odd = pt.logsumexp(joint[::2], axis=0), pt.logsumexp(joint[1::2], axis=0)
        return pt.switch(pt.abs(even - odd) < LARGEST_GAP, pt.logsumexp(joint, axis=0), np.float64(np.nan))

    return marginal
