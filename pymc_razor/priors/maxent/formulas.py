"""A family's functions as tensors: by quadrature in general, and in closed form for two families.

ln Z is inf where it diverges, and multipliers are NaN where there are none.
"""

from collections.abc import Sequence

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import equal_computations

from pymc_razor.array_types import Tensor
from pymc_razor.compat import is_kind
from pymc_razor.numerics.exponential_family import exact
from pymc_razor.numerics.exponential_family.dual import Dual
from pymc_razor.priors.maxent.functions import Law
from pymc_razor.priors.maxent.ops import Cumulant, Solve

_NAN, _INF = np.float64(np.nan), np.float64(np.inf)


class Formulas:
    """ln Z, its derivatives and their inverse as tensors, by Ops that call on the measure."""

    def __init__(self, dual: Dual) -> None:
        self.dual = dual

    def log_partition(self, multipliers: Tensor) -> Tensor:
        return Cumulant(self.dual, 0)(multipliers)

    def means(self, multipliers: Tensor) -> Tensor:
        return Cumulant(self.dual, 1)(multipliers)

    def fisher(self, multipliers: Tensor) -> Tensor:
        return Cumulant(self.dual, 2)(multipliers)

    def multipliers(self, means: Tensor) -> Tensor:
        return Solve(self.dual)(means)

    def exists(self, multipliers: Tensor) -> Tensor:
        """False where there is no such distribution. Where quadrature fails, ln Z stays NaN and is noticed."""
        return pt.all(pt.abs(multipliers) < _INF, axis=-1) & pt.neq(self.log_partition(multipliers), _INF)

    def log_tilt(self, features: Sequence[Tensor], multipliers: Tensor) -> Tensor:
        """multipliers . features - ln Z (Brewer 2026, Eq. 3)."""
        return sum((multipliers[..., i] * f for i, f in enumerate(features)), start=-self.log_partition(multipliers))

    def as_pymc(self, multipliers: Tensor) -> Tensor | None:
        """The same distribution as one of PyMC's, if it is one."""
        return None


class Exponential(Formulas):
    """The feature x on a flat base over (0, inf)."""

    def exists(self, multipliers: Tensor) -> Tensor:
        return (multipliers[..., 0] < 0) & (multipliers[..., 0] > -_INF)

    def log_partition(self, multipliers: Tensor) -> Tensor:
        return pt.switch(multipliers[..., 0] >= 0, _INF, -pt.log(-multipliers[..., 0]))

    def means(self, multipliers: Tensor) -> Tensor:
        return pt.switch(multipliers < 0, -1 / multipliers, _NAN)

    def fisher(self, multipliers: Tensor) -> Tensor:
        return self.means(multipliers)[..., None] ** 2

    def multipliers(self, means: Tensor) -> Tensor:
        return pt.switch(means > 0, -1 / means, _NAN)

    def as_pymc(self, multipliers: Tensor) -> Tensor:
        return pm.Exponential.dist(-multipliers[..., 0])


class Normal(Formulas):
    """The features x and x^2 on a flat base over the line."""

    def exists(self, multipliers: Tensor) -> Tensor:
        return (multipliers[..., 1] < 0) & pt.all(pt.abs(multipliers) < _INF, axis=-1)

    def _parameters(self, multipliers: Tensor) -> tuple[Tensor, Tensor]:
        variance = pt.switch(multipliers[..., 1] < 0, -0.5 / multipliers[..., 1], _NAN)
        return multipliers[..., 0] * variance, variance

    def log_partition(self, multipliers: Tensor) -> Tensor:
        mu, variance = self._parameters(multipliers)
        return pt.switch(multipliers[..., 1] >= 0, _INF, (mu**2 / variance + pt.log(2 * np.pi * variance)) / 2)

    def means(self, multipliers: Tensor) -> Tensor:
        mu, variance = self._parameters(multipliers)
        return pt.stack([mu, mu**2 + variance], axis=-1)

    def fisher(self, multipliers: Tensor) -> Tensor:
        mu, variance = self._parameters(multipliers)
        rows = [[pt.ones_like(mu), 2 * mu], [2 * mu, 4 * mu**2 + 2 * variance]]
        return variance[..., None, None] * pt.stack([pt.stack(row, axis=-1) for row in rows], axis=-1)

    def multipliers(self, means: Tensor) -> Tensor:
        variance = means[..., 1] - means[..., 0] ** 2
        variance = pt.switch(variance > 0, variance, _NAN)
        return pt.stack([means[..., 0] / variance, -0.5 / variance], axis=-1)

    def log_tilt(self, features: Sequence[Tensor], multipliers: Tensor) -> Tensor:
        # Written about the mean, so that nothing cancels far from the origin.
        mu, variance = self._parameters(multipliers)
        squares = (features[0] - mu) ** 2 + (features[1] - features[0] ** 2)
        return -(squares / variance + pt.log(2 * np.pi * variance)) / 2

    def as_pymc(self, multipliers: Tensor) -> Tensor:
        mu, variance = self._parameters(multipliers)
        return pm.Normal.dist(mu, pt.sqrt(variance))


def closed_forms(law: Law, features: Sequence[Tensor]) -> Formulas | None:
    """The formulas of the exponential or the normal family, if the graphs are plainly theirs."""
    x, op = law.x, law.rv.owner.op
    if law.shape or features[0] is not x:
        return None
    if is_kind(op, "HalfFlatRV") and len(features) == 1:
        return Exponential(Dual(exact.ExponentialMeasure()))
    squares = (x**2, x**2.0, x * x, pt.sqr(x))
    if is_kind(op, "FlatRV") and len(features) == 2 and any(equal_computations(features[1:], [s]) for s in squares):
        return Normal(Dual(exact.NormalMeasure()))
    return None
