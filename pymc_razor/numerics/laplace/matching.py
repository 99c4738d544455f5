"""A Gaussian for a field that matches its log density's mean slope and mean curvature, and not those at its mode.

That is the variational Gaussian (Opper and Archambeau 2009). Where each value is far from normal, as under yes-or-no
data, the weights of draws that start from it are about ten times less variable.
"""

from dataclasses import dataclass

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.laplace.field import Field, GaussianFit, Given

# Gauss-Hermite nodes, in standard deviations, with their weights. The first is the mean itself.
RULE = ((0.0, 2 / 3), (-(3**0.5), 1 / 6), (3**0.5, 1 / 6))
# The rounds in which the match is found, and the draws that measure the predictors' spreads in each.
ROUNDS, DRAWS = 6, 96


@dataclass(frozen=True, eq=False)
class Matching:
    """How the matched Gaussian differs from Laplace's at one point. From there a Newton step finds it at others."""

    shift: Array
    """From the mode to the mean."""
    spreads: Array
    """The standard deviation of each predictor, or zero for one whose curvature is linked to another's."""

    def __call__(self, field: Field, given: Given, fit: GaussianFit) -> GaussianFit:
        """The matched Gaussian, scaled to have the mass of Laplace's `fit`."""
        z = fit.mode + self.shift
        jacobians, centres = field.jacobians(given, len(z))[0], field.predictors(given, z[:, None])
        pulls = [field.pulls_about(given, centres + node * self.spreads) for node, _ in RULE]
        mean = np.average(pulls, axis=0, weights=[weight for _, weight in RULE])
        factor = field.factor(given, jacobians, mean)
        gradient = field.joint(given, z)[1] + field.assembly.transposed(jacobians, mean[:, 0] - pulls[0][:, 0])
        top = fit.top - fit.factor.log_det + factor.log_det
        return GaussianFit(z + factor.colour(factor.whiten(gradient)), top, factor)


def matched(field: Field, given: Given, count: int) -> Matching:
    """The matching at a point, of which `given` holds `count` copies so that its draws are made in batches."""
    fit = found = field.fit(given, count)
    zero, batches = field.jacobians(given, count)[1], -(-DRAWS // count)
    spreads, rng = np.zeros(zero.shape[2]), np.random.default_rng(0)
    for _ in range(ROUNDS):
        noise = (rng.standard_normal(fit.mode.shape) for _ in range(batches))
        squares = sum((field.predictors(given, found.factor.colour(e)[:, None]) - zero) ** 2 for e in noise)
        new = np.sqrt(np.mean(squares, axis=(0, 1)) / batches) * field.assembly.is_alone
        # A wider Gaussian has more curvature and so is narrower, which would swing to and fro if it were not damped.
        spreads = (spreads + new) / 2
        found = Matching(found.mode[0] - fit.mode[0], spreads)(field, given, fit)
    return Matching(found.mode[0] - fit.mode[0], spreads)
