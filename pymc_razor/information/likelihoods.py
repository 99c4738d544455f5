"""From a model's likelihoods to the terms of its information."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors

from pymc_razor.compat import Tensor, is_kind
from pymc_razor.errors import UnsupportedModelError, quoted
from pymc_razor.graph.batched.program import evaluate
from pymc_razor.graph.reading import Observed, Reading
from pymc_razor.graph.surgery import depends, stabilised, substitute
from pymc_razor.information.censoring import censored_terms
from pymc_razor.information.families import bernoulli
from pymc_razor.information.general import general_terms
from pymc_razor.information.rows import NotRowwise, base_of
from pymc_razor.information.terms import Source, Term, closed_form, over


def _closed(reading: Reading, rv: Tensor) -> list[Term] | None:
    op = rv.owner.op
    if closed_form.dispatch(type(op)) is closed_form.dispatch(object):
        if is_kind(op, "CensoredRV"):
            return censored_terms(reading, rv)
        return _altered_at_zero(reading, rv) if is_kind(op, "_BaseMixtureRV") else None
    return closed_form(op, *(p.astype("float64") for p in reading.close(op.dist_params(rv.owner))))


def _altered_at_zero(reading: Reading, rv: Tensor) -> list[Term] | None:
    """Zero-inflated and hurdle models, where the other part has a closed form.

    An outcome tells whether it is zero, and then what it is if it is not. The second part is the
    base's own information less that in whether the base is zero.
    """
    _, weights, zero, *others = rv.owner.inputs
    if len(others) != 1 or not is_kind(zero.owner.op, "DiracDeltaRV") or rv.owner.op.ndim_supp:
        return None
    base, is_hurdle, is_discrete = others[0], is_kind(rv.owner.op, "_HurdleRV"), rv.dtype.startswith("int")
    place, psi = reading.close([zero.owner.inputs[-1], weights[..., 1].astype("float64")])
    if is_hurdle and is_discrete and is_kind(base.owner.op, "TruncatedRV"):
        base = base_of(base)
    terms = None if depends(place, reading.examples) or np.any(evaluate([place])[0]) else _closed(reading, base)
    if terms is None or not (is_hurdle or is_discrete):
        return None

    def scaled(factor: Tensor, terms: list[Term]) -> list[Term]:
        return [replace(term, weight=term.weight * pt.shape_padright(factor, term.axes)) for term in terms]

    if not is_discrete:
        return bernoulli(None, psi) + scaled(psi, terms)
    unsized = base.owner.op.make_node(base.owner.inputs[0], None, *base.owner.inputs[2:]).default_output()
    (log_zero,) = stabilised(reading.close([pm.logp(unsized, 0)]))
    nonzero = -pt.expm1(log_zero)
    given_nonzero = [*terms, Term(-over(pt.exp(log_zero), nonzero), log_zero)]
    if is_hurdle:
        return bernoulli(None, psi) + scaled(psi / nonzero, given_nonzero)
    return bernoulli(None, psi * nonzero) + scaled(psi, given_nonzero)


def _terms(reading: Reading, seen: Observed, rv: Tensor, names: Sequence[str]) -> list[Term]:
    if (terms := _closed(reading, rv)) is not None:
        return terms
    try:
        return general_terms(reading, seen.name, rv, seen.data, names)
    except NotRowwise:
        kind = getattr(rv.owner.op, "_print_name", (type(rv.owner.op).__name__,))[0]
        raise UnsupportedModelError(
            f"The Fisher information of {seen.name!r}, a {kind} likelihood, is not known: it has no closed form, "
            "and its draws are not independent scalars with a few parameters each. Write it with univariate "
            "distributions or MvNormal, or give its parameters proper priors."
        ) from None


def source(reading: Reading, seen: Observed, names: Sequence[str]) -> Source:
    """The information about `names` in one variable."""
    name, rv, shape, op = seen.name, seen.rv, seen.data.shape, seen.rv.owner.op
    if not is_kind(op, "PartialObservedRV"):
        batch = shape[: len(shape) - (getattr(op, "ndim_supp", None) or 0)]
        return Source(name, batch, _terms(reading, seen, rv, names))
    whole, mask = rv.owner.inputs
    if op.ndim_supp:
        raise UnsupportedModelError(
            f"Some rows of the multivariate {name!r} are missing in part. Drop those rows, or give each pattern "
            "of missing entries its own likelihood."
        )
    present = ~evaluate([mask])[0]
    terms = _terms(reading, seen, whole, names)
    kept = [replace(t, weight=t.weight * present.reshape(present.shape + (1,) * t.axes)) for t in terms]
    return Source(name, present.shape, kept)


def informative(reading: Reading, candidates: Sequence[Observed], names: Sequence[str]) -> list[Observed]:
    """The candidates that depend on any of `names`."""
    found = [seen for seen in candidates if seen.data.size and set(reading.parents(seen.name)) & set(names)]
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
