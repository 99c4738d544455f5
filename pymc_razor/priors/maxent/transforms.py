"""The default transform of a variable whose density is joint over its entries."""

from pymc.distributions.transforms import Transform

from pymc_razor.array_types import Tensor
from pymc_razor.model.swapping.support import Support


class Joint(Transform):
    """An elementwise transform with one Jacobian for each outcome, as a multivariate density needs."""

    def __init__(self, inner: Transform, ndim_supp: int) -> None:
        self.inner, self.ndim_supp, self.name = inner, ndim_supp, inner.name

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return self.inner.backward(value)

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return self.inner.forward(value)

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return self.inner.log_jac_det(value).sum(axis=tuple(range(-self.ndim_supp, 0)))


def transform_for(support: Support) -> Transform | None:
    transform = support.transform()
    return Joint(transform, len(support.shape)) if transform and support.shape and not support.simplex else transform
