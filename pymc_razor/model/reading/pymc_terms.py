"""A model's log density as PyMC writes it, before the library reads anything into it."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from pymc.logprob.basic import conditional_logp
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import ancestors
from scipy import sparse

from pymc_razor.array_types import Tensor
from pymc_razor.compat import is_kind, is_textbook, kind_names, real_valued_logp
from pymc_razor.compiler.surgery import substitute
from pymc_razor.errors import UnsupportedModelError

# Before it derives a density PyMC rewrites the whole graph, which takes twice as long and gains nothing on these Ops.
_PLAIN = (
    *("Add", "Sub", "Mul", "Neg", "Reciprocal", "Exp", "Sqrt", "Sigmoid", "Cast", "Identity", "DimShuffle"),
    *("Dot", "Subtensor", "AdvancedSubtensor1", "AdvancedSubtensor"),
)


def _is_plain(rvs: Sequence[Tensor]) -> bool:
    """Whether all the variables have textbook distributions on scalars, whose parameters are simple arithmetic."""
    if not all(kind_names(op := rv.owner.op) and is_textbook(op) and not op.ndim_supp for rv in rvs):
        return False
    between = set(ancestors([p for rv in rvs for p in rv.owner.op.dist_params(rv.owner)], blockers=rvs)) - set(rvs)
    return all(is_kind(getattr(v.owner.op, "scalar_op", v.owner.op), *_PLAIN) for v in between if v.owner)


def written_terms(rvs: Sequence[Tensor], potentials: Sequence[Tensor]) -> list[Tensor]:
    """The log density of each variable and the value of each Potential, as graphs of the model's own variables."""
    if _is_plain(rvs):
        return [*(real_valued_logp(rv, rv) for rv in rvs), *potentials]
    values = [rv.type() for rv in rvs]
    try:
        logps = conditional_logp(dict(zip(rvs, values, strict=True)), warn_rvs=False)
    except (NotImplementedError, RuntimeError) as error:
        raise UnsupportedModelError(
            f"PyMC cannot derive this model's log density ({error}). Give each CustomDist a `logp`."
        ) from error
    return [*substitute([logps[value] for value in values], dict(zip(values, rvs, strict=True))), *potentials]


def numbers_in(graphs: Sequence[Tensor]) -> Iterator[Any]:
    """Every array that the graphs read, whether from a container, a constant or an inner graph."""
    for variable in ancestors(graphs):
        if isinstance(variable, Constant | SharedVariable):
            value = variable.data if isinstance(variable, Constant) else variable.get_value(borrow=True)
            if sparse.issparse(value):
                yield from (value.data, value.indices, value.indptr)
            elif isinstance(value, np.ndarray | np.generic):
                yield value
        elif variable.owner and hasattr(variable.owner.op, "inner_outputs"):
            yield from numbers_in(variable.owner.op.inner_outputs)


def digest_of(arrays: Iterable[Any]) -> str:
    """A digest of the shapes and the bytes of some arrays."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(repr(array.shape).encode())
        digest.update(np.ascontiguousarray(array))
    return digest.hexdigest()
