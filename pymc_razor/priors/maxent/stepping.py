"""How `pm.sample` moves a vector of counts whose density is joint.

PyMC's own Metropolis would change all its entries at once, which is never accepted.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pymc as pm
from pymc.blocking import RaveledVars
from pymc.step_methods import STEP_METHODS
from pymc.step_methods.arraystep import ArrayStep
from pymc.step_methods.compound import Competence
from pymc.util import get_value_vars_from_user_vars

from pymc_razor.array_types import Tensor
from pymc_razor.priors.maxent.variables import BoxedRV

LONGEST_STEP = 10_000


class CountsMetropolis(ArrayStep):
    """Symmetric moves of a few entries at a time, by steps of all sizes, so that nothing needs tuning.

    The entries of a move go up and down in turn, so that half of the moves of several keep their total.
    """

    name = "counts_metropolis"

    def __init__(
        self,
        vars: Sequence[Tensor],
        *,
        model: pm.Model | None = None,
        rng: Any = None,
        initial_point: dict[str, Any] | None = None,
        compile_kwargs: dict[str, Any] | None = None,
        blocked: bool = True,
    ) -> None:
        model = pm.modelcontext(model)
        values, point = get_value_vars_from_user_vars(vars, model), initial_point or model.initial_point()
        boxes = [(model.values_to_rvs[v].owner.op.support, point[v.name].shape) for v in values]
        self._lower = np.concatenate([np.broadcast_to(box.lower, shape).ravel() for box, shape in boxes])
        upper = np.concatenate([np.broadcast_to(box.upper, shape).ravel() for box, shape in boxes])
        self._lengths = upper - self._lower + 1
        super().__init__(values, [model.compile_logp(**compile_kwargs or {})], blocked=blocked, rng=rng)

    def astep(self, apoint: RaveledVars, logp: Callable[[RaveledVars], float], *_: Any) -> Any:
        rng, size, current, log_density = self.rng, len(self._lengths), apoint, logp(apoint)
        moves = 2 * size
        # One entry in half of the moves, two in a quarter, and now and then many.
        counts = np.where(rng.random(moves) < 0.95, rng.geometric(0.5, moves), rng.integers(1, 33, moves))
        signs, levels, thresholds = rng.choice([-1, 1], moves), rng.random(moves) ** 2, -rng.exponential(size=moves)
        for count, sign, level, threshold in zip(counts, signs, levels, thresholds, strict=True):
            data = current.data.copy()
            for entry in rng.integers(size, size=count):
                lower, length = self._lower[entry], self._lengths[entry]
                new, sign = data[entry] + sign * int(min(length, LONGEST_STEP) ** level), -sign
                data[entry] = lower + (new - lower) % length if length < np.inf else new
            proposal = RaveledVars(data, apoint.point_map_info)
            if (new_log_density := logp(proposal)) - log_density > threshold:
                current, log_density = proposal, new_log_density
        return current, [{}]

    @staticmethod
    def competence(var: Tensor, has_grad: bool = False) -> Competence:
        op = var.owner.op
        is_suited = isinstance(op, BoxedRV) and op.ndim_supp and op.dtype == "int64"
        return Competence.IDEAL if is_suited else Competence.INCOMPATIBLE


# PyMC chooses among these. The method is incompatible with every variable but this package's own.
STEP_METHODS.append(CountsMetropolis)
