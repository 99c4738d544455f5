"""What the maximum-entropy distributions share as PyMC variables: their shapes and their default transforms."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import Transform
from pytensor.tensor.random.op import RandomVariable

from pymc_razor.array_types import Tensor
from pymc_razor.compat import draw_in_python, register_default_transform
from pymc_razor.errors import RazorError
from pymc_razor.model.swapping.support import Support


class BoxedRV(RandomVariable):
    """A distribution whose outcomes, which may be vectors, lie in a known box or simplex."""

    def __init__(self, name: str, inputs: str, support: Support, is_discrete: bool, props: Mapping[str, Any]) -> None:
        """`inputs` is the left side of the signature. PyTensor passes `props` when it copies the Op."""
        self.support = support
        draw_in_python(BoxedRV)
        signature, dtype = f"{inputs}->({','.join(map(str, support.shape))})", "int64" if is_discrete else "float64"
        super().__init__(**{"name": name, "signature": signature, "dtype": dtype, **props})

    def __str__(self) -> str:
        return self._print_name[0]


class JointTransform(Transform):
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
    return (
        JointTransform(transform, len(support.shape))
        if transform and support.shape and not support.simplex
        else transform
    )


@register_default_transform(BoxedRV)
def _transform(op: BoxedRV, rv: Tensor) -> Transform | None:
    return None if op.dtype == "int64" else transform_for(op.support)


def fill(centre: Tensor, size: Tensor, core: tuple[int, ...]) -> Tensor:
    """`centre` in the shape of a variable of this size."""
    return pt.full((*size, *core), centre) if isinstance(size.type, pt.TensorType) and size.type.shape[0] else centre


def make_variable(op: BoxedRV, parameters: Sequence[Tensor], **options: Any) -> Tensor:
    """A variable of an Op that is made for the occasion, with PyMC's handling of `shape` and `size`."""
    shape, core = options.get("shape"), op.support.shape
    lengths = () if shape is None or hasattr(shape, "owner") else shape if isinstance(shape, tuple | list) else (shape,)
    pairs = zip(lengths[::-1], core[::-1], strict=False)
    if 0 < len(lengths) < len(core) or any(isinstance(a, int | np.integer) and a != b for a, b in pairs):
        raise RazorError(f"The base has shape {core}, so the variable's shape must end in that, not be {lengths}.")
    distribution: Any = type(op.name, (pm.Distribution,), {"rv_op": staticmethod(op)})
    return distribution.dist(parameters, **options)
