"""One face for PyMC 5 and 6. The private imports and the names of private classes are kept here.

Elsewhere classes are matched by name with `is_kind`, and a test checks that each of those names still exists.
"""

import functools
import gc
import os
import re
import uuid
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.gradient
import pytensor.tensor as pt
import xarray as xr
from pymc.distributions import multivariate
from pymc.distributions.distribution import _support_point
from pymc.distributions.shape_utils import _change_dist_size
from pymc.distributions.transforms import _default_transform
from pymc.distributions.truncated import _truncated
from pymc.logprob.abstract import _icdf, _logccdf, _logcdf, _logprob
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.op import Op
from pytensor.graph.replace import _vectorize_node, graph_replace
from pytensor.tensor.subtensor import indices_from_subtensor
from xarray.backends.file_manager import FILE_CACHE, CachingFileManager

from pymc_razor.array_types import ArvizData, Tensor

_PYMC = tuple(int(part) for part in pm.__version__.split(".")[:2])
PYMC_5 = _PYMC < (6, 0)
MODEL_TYPE: type = pm.Model if PYMC_5 else pm.model.core.BaseModel

register_logp = _logprob.register
register_logcdf = _logcdf.register
register_logccdf = _logccdf.register
register_icdf = _icdf.register
register_support_point = _support_point.register
register_default_transform = _default_transform.register
register_vectorize = _vectorize_node.register
DISPATCHERS = (_logprob, _logcdf, _logccdf, _icdf, _support_point, _change_dist_size, _default_transform, _truncated)
"""Where PyMC keeps what it knows of each class of distribution."""

# The private classes that `is_kind` and `scipy_kind` are asked about.
MIXTURE_RV = "_BaseMixtureRV"
HURDLE_RV = "_HurdleRV"
LKJ_CHOLESKY_RV = "_LKJCholeskyCovRV"
POLYA_GAMMA_DENSITY = "_PolyaGammaLogDistFunc"
SCIPY_DISTRIBUTION = "_ProbabilityDistribution"

MOVES = (
    *("DimShuffle", "Alloc", "Subtensor", "AdvancedSubtensor", "AdvancedSubtensor1"),
    *("Join", "MakeVector", "Split", "ExtractDiag", "Repeat"),
)
"""The kinds of Op whose outputs are copies of their inputs' entries."""


class PullbackOp(Op):
    """An Op that defines `pullback`, which PyTensor 2 calls by another name."""

    if PYMC_5:

        def L_op(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], cotangents: Sequence[Tensor]) -> Any:
            return self.pullback(inputs, outputs, cotangents)


def kind_names(op: Any) -> tuple[str, ...]:
    """The class names of one of PyTensor's or PyMC's Ops, most specific first.

    Ops move between modules from one release to the next but keep their names. A class that a
    user defined has no kind, whatever it is called or derives from.
    """
    return _kind_names(op.__class__)


@functools.lru_cache(maxsize=1024)
def _kind_names(kind: Any) -> tuple[str, ...]:
    return tuple(map(_kind_name, kind.__mro__)) if _kind_name(kind) else ()


def _kind_name(cls: type) -> str:
    """Empty for a user's class. Sparse Ops, which reuse the names of dense ones, are prefixed, as in "SparseDot"."""
    package, _, rest = cls.__module__.partition(".")
    if package not in ("pytensor", "pymc", "pymc_extras"):
        return ""
    return "Sparse" * rest.startswith("sparse") + cls.__name__


def is_kind(op: Any, *names: str) -> bool:
    """Whether `op` derives from a class of PyTensor's or PyMC's with one of these names."""
    return not _library_ancestors(op.__class__).isdisjoint(names)


@functools.lru_cache(maxsize=1024)
def _library_ancestors(kind: Any) -> frozenset[str]:
    return frozenset(map(_kind_name, kind.__mro__)) - {""}


def is_textbook(op: Any) -> bool:
    """Whether a distribution is a basic one, and is not made out of others."""
    module = type(op).__module__
    is_basic = is_kind(op, "RandomVariable") and (not op.ndim_supp or module.startswith("pytensor"))
    return is_basic or module == "pymc.distributions.continuous"


def scipy_kind(value: object, *names: str) -> bool:
    """Whether `value` derives from one of SciPy's classes of these names, many of which are private."""
    return any(cls.__name__ in names and cls.__module__.partition(".")[0] == "scipy" for cls in type(value).__mro__)


def histogram_edges(family: object) -> Sequence[float]:
    """The edges of the bins if this is one of SciPy's histogram distributions, and otherwise none."""
    return getattr(family, "_hbins", ())


def default_transform(rv: Tensor) -> Any:
    """The transform that PyMC gives a free variable of this distribution, or None."""
    return _default_transform(rv.owner.op, rv)


def pushforward(output: Tensor, inputs: Sequence[Tensor], tangents: Sequence[Tensor]) -> Tensor:
    """The derivative of `output` along `tangents`."""
    forward = pytensor.gradient.Rop if PYMC_5 else pytensor.gradient.pushforward
    return forward(output, list(inputs), list(tangents), disconnected_outputs="ignore")


def numpy_index(op: Any, indices: Sequence[Any]) -> tuple[Any, ...]:
    """The index that one of the Subtensor Ops forms from its index inputs."""
    return tuple(indices_from_subtensor(indices, getattr(op, "idx_list", None)))


def real_valued_logp(rv: Tensor, value: Tensor) -> Tensor:
    """A distribution's formula for its log density, without casting `value` to its dtype."""
    return _logprob(rv.owner.op, (value,), *rv.owner.inputs)


@functools.cache
def run_in_python(op_type: type) -> None:
    """Let the numba backend call an Op's `perform` without warning about it.

    An Op may have a method `shortcut`, which gives a compiled function to try first. NaN stands for failure.
    """
    import numba
    from pytensor.link.numba.dispatch.basic import generate_fallback_impl, numba_funcify

    @numba_funcify.register(op_type)
    def _(op: Any, node: Any, **options: Any) -> Any:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Numba will use object mode")
            perform = generate_fallback_impl(op, node, **options)
        if not hasattr(op, "shortcut"):
            return perform
        shortcut, shape = op.shortcut(), node.outputs[0].type.shape

        def either(x: Any) -> Any:
            found = shortcut(x.copy().reshape(-1))
            return perform(x) if np.isnan(found.sum()) else found.reshape(shape)

        return numba.njit(either)


def draw_in_python(op_type: type) -> None:
    """Let the numba backend call a random variable's `rng_fn` without warning about it."""
    from pytensor.link.numba.dispatch.random import numba_core_rv_funcify

    @numba_core_rv_funcify.register(op_type)
    def _(op: Any, node: Any) -> Any:
        # PyTensor answers the exception with its notice, and has no other hook between the two.
        warnings.filterwarnings("ignore", re.escape(f"Numba will use object mode to run {op}"))
        raise NotImplementedError


def inner_graph(node: Any, inputs: Sequence[Tensor] | None = None) -> list[Tensor]:
    """The outputs of the graph inside an OpFromGraph or a Scan, applied to `inputs`, or else to the node's own."""
    inputs = node.inputs if inputs is None else inputs
    if hasattr(node.op.fgraph, "bind"):
        return list(node.op.fgraph.bind(inputs))
    return list(
        graph_replace(node.op.inner_outputs, dict(zip(node.op.inner_inputs, inputs, strict=True)), strict=False)
    )


def has_own_gradient(op: Any) -> bool:
    """Whether an OpFromGraph's gradient is something else than that of its inner graph."""
    method, overrides = ("L_op", ["lop", "grad"]) if PYMC_5 else ("pullback", ["pullback"])
    is_inherited = getattr(type(op), method) is getattr(OpFromGraph, method)
    return not is_inherited or any(getattr(op, f"{name}_overrides") for name in overrides)


def lkj_correction(eta: Any, n: int, factor: Tensor = None) -> Tensor:
    """What makes PyMC's formula the LKJ density. `factor` is the value of an `LKJCorr`.

    Before 6.4 its constant has the wrong sign, and a further fault at eta = 1, so the one of Lewandowski, Kurowicka
    and Joe (2009) takes its place. Early in 6 `LKJCorr` is a Cholesky factor, without that map's Jacobian.
    """
    if _PYMC >= (6, 4):
        return pt.constant(0.0)
    shape = pt.as_tensor(eta).astype("float64") + (n - 1) / 2
    constant = sum(pt.gammaln(shape) - pt.gammaln(shape - k / 2) - k / 2 * np.log(np.pi) for k in range(1, n))
    result = pt.as_tensor(constant - multivariate._lkj_normalizing_constant(eta, n))
    if factor is None or PYMC_5:
        return result
    return result + (np.arange(n)[::-1] * factor.diagonal(axis1=-2, axis2=-1).log()).sum(axis=-1)


def copy_dims(source: pm.Model, target: pm.Model, clones: Mapping[Tensor, Tensor]) -> None:
    """Give `target` the coordinates of `source`, with the cloned lengths."""
    target._coords = dict(source.coords)
    target._dim_lengths = {dim: clones.get(length, length) for dim, length in source.dim_lengths.items()}


def arviz_data(groups: Mapping[str, xr.Dataset]) -> ArvizData:
    """The installed ArviZ's container for these groups."""
    if PYMC_5:
        import arviz as az

        return az.InferenceData(**groups)
    return xr.DataTree.from_dict(dict(groups))


def arviz_groups(idata: object) -> dict[str, xr.Dataset] | None:
    """The groups of either major's container, or None for anything else."""
    if isinstance(idata, xr.DataTree):
        return {name: node.to_dataset() for name, node in idata.children.items()}
    if any(cls.__name__ == "InferenceData" for cls in type(idata).__mro__):
        container: Any = idata
        return {name: container[name] for name in container.groups()}
    return None


def unshare_file(path: str) -> None:
    """Leave a replaced file to those who have it open, so that xarray opens the new one for all others.

    Recent releases of xarray share one handle between all readers of a path.
    """
    keys: list[Any] = list(FILE_CACHE)
    for key in [key for key in keys if key[-1] == "shared"]:
        if os.path.realpath(key[1][0]) == path:
            handle, private = FILE_CACHE.pop(key), str(uuid.uuid4())
            readers: list[Any] = [m for m in gc.get_objects() if type(m) is CachingFileManager and m._key == key]
            for reader in readers:
                reader._leave()
                reader._manager_id = private
                reader._key = reader._make_key()
                reader._join()
                FILE_CACHE[reader._key] = handle
