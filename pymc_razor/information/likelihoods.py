"""From a model's likelihoods to the terms of its information."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors

from pymc_razor.compat import Tensor, is_kind
from pymc_razor.errors import UnsupportedModelError, quoted
from pymc_razor.graph.batched.program import evaluate
from pymc_razor.graph.reading import Observed, Reading
from pymc_razor.graph.surgery import depends, substitute
from pymc_razor.information import families  # noqa: F401  (it registers the closed forms)
from pymc_razor.information.terms import Term, closed_form


@dataclass(frozen=True)
class Source:
    """The terms of one likelihood, and the shape of its batch of independent draws."""

    name: str
    shape: tuple[int, ...]
    terms: Sequence[Term]


def distribution_name(op: object) -> str:
    return getattr(op, "_print_name", (type(op).__name__,))[0]


def _terms(reading: Reading, name: str, rv: Tensor) -> list[Term]:
    op = rv.owner.op
    if closed_form.dispatch(type(op)) is not closed_form.dispatch(object):
        parameters = reading.close(op.dist_params(rv.owner))
        if (terms := closed_form(op, *(p.astype("float64") for p in parameters))) is not None:
            return terms
    raise UnsupportedModelError(
        f"The Fisher information of {name!r}, a {distribution_name(op)} likelihood, is not known. Give its "
        "parameters proper priors instead."
    )


def source(reading: Reading, name: str, rv: Tensor, shape: tuple[int, ...]) -> Source:
    """The information in one variable, whose value has this shape."""
    op = rv.owner.op
    if not is_kind(op, "PartialObservedRV"):
        return Source(name, shape[: len(shape) - (getattr(op, "ndim_supp", None) or 0)], _terms(reading, name, rv))
    whole, mask = rv.owner.inputs
    if op.ndim_supp:
        raise UnsupportedModelError(
            f"Some rows of the multivariate {name!r} are missing in part. Drop those rows, or give each pattern "
            "of missing entries its own likelihood."
        )
    present = ~evaluate([mask])[0]
    terms = _terms(reading, name, whole)
    kept = [replace(t, weight=t.weight * present.reshape(present.shape + (1,) * t.axes)) for t in terms]
    return Source(name, present.shape, kept)


def informative(reading: Reading, names: Sequence[str]) -> list[Observed]:
    """The observed variables that depend on any of `names`."""
    found = [seen for seen in reading.observed if seen.data.size and set(reading.parents(seen.name)) & set(names)]
    shapes = [v for v in ancestors([seen.rv for seen in found]) if v.owner and is_kind(v.owner.op, "Shape", "Shape_i")]
    for seen in found:
        # A parent's value is data here, but the expectation would have to run over it.
        upstream = set(ancestors(seen.rv.owner.inputs, blockers=shapes + [v.rv for v in reading.free.values()]))
        if parents := [other.name for other in found if other.rv in upstream]:
            raise UnsupportedModelError(
                f"The likelihood of {seen.name!r} depends on the observed {quoted(parents)}, which itself depends "
                "on the parameters. To condition on it, use its values as plain data in that expression."
            )
    return found


def valid(reading: Reading, names: Sequence[str]) -> Tensor:
    """Whether the parameters of these variables' distributions are possible.

    Strict inequalities are relaxed, so that a scale that underflows to zero is not taken for one
    that has left the family.
    """
    nodes = [v.owner for v in ancestors([reading.terms[name] for name in names]) if v.owner]
    conditions = [c for node in nodes if is_kind(node.op, "CheckParameterValue") for c in node.inputs[1:]]
    conditions = [pt.as_tensor(c) for c in conditions if depends(c, reading.examples)]
    opposite = {"GT": pt.lt, "GE": pt.lt, "LT": pt.gt, "LE": pt.gt}
    # Comparisons inside the parameters themselves are left alone.
    numbers = [v for v in ancestors(conditions) if getattr(v.type, "dtype", None) != "bool"]
    relaxed = {
        v: ~opposite[kind](*v.owner.inputs)
        for v in ancestors(conditions, blockers=numbers)
        if v.owner and (kind := type(getattr(v.owner.op, "scalar_op", None)).__name__) in opposite
    }
    return pt.all(pt.stack(substitute(conditions, relaxed))) if conditions else pt.constant(np.True_)
