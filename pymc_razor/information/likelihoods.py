"""From a model's likelihoods to the terms of its information."""

from collections.abc import Sequence

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compat import HURDLE_RV, MIXTURE_RV, is_kind, kind_names
from pymc_razor.compiler.program import evaluate
from pymc_razor.compiler.surgery import depends, stabilise, substitute
from pymc_razor.errors import UnsupportedModelError, quoted, warn
from pymc_razor.information import multivariate  # noqa: F401  (it adds to the table of closed forms)
from pymc_razor.information.censoring import censored_terms
from pymc_razor.information.families import bernoulli
from pymc_razor.information.general import quadrature
from pymc_razor.information.matrix import Information, differ
from pymc_razor.information.probes import Probes
from pymc_razor.information.registry import REGISTERED
from pymc_razor.information.rows import NotRowwise, base_of
from pymc_razor.information.scores import QUICK, REFUTED, SUSPECT, THOROUGH, trials
from pymc_razor.information.series import autoregression_terms
from pymc_razor.information.simulation import simulated_terms
from pymc_razor.information.terms import Source, Term, closed_form, safe_ratio, scale_terms
from pymc_razor.model.reading.model_graph import ModelGraph, Observed


def _closed_terms(model_graph: ModelGraph, rv: Tensor) -> list[Term] | None:
    """The information in one draw of `rv` by a formula, or None if there is none."""
    op = rv.owner.op
    if closed_form.dispatch(type(op)) is closed_form.dispatch(object):
        if is_kind(op, "CensoredRV"):
            return censored_terms(model_graph, rv)
        return _zero_altered_terms(model_graph, rv) if is_kind(op, MIXTURE_RV) else None
    return closed_form(op, *(p.astype("float64") for p in model_graph.bind(op.dist_params(rv.owner))))


def _zero_altered_terms(model_graph: ModelGraph, rv: Tensor) -> list[Term] | None:
    """Zero-inflated and hurdle models, where the other part has a closed form.

    An outcome tells whether it is zero, and then what it is if it is not. The second part is the
    base's own information less that in whether the base is zero.
    """
    _, weights, zero, *others = rv.owner.inputs
    if len(others) != 1 or not is_kind(zero.owner.op, "DiracDeltaRV") or rv.owner.op.ndim_supp:
        return None
    base, is_hurdle, is_discrete = others[0], is_kind(rv.owner.op, HURDLE_RV), rv.dtype.startswith("int")
    place, psi = model_graph.bind([zero.owner.inputs[-1], weights[..., 1].astype("float64")])
    if is_hurdle and is_discrete and is_kind(base.owner.op, "TruncatedRV"):
        base = base_of(base)
    terms = (
        None
        if depends(place, model_graph.examples) or np.any(evaluate([place])[0])
        else _closed_terms(model_graph, base)
    )
    if terms is None or not (is_hurdle or is_discrete):
        return None

    if not is_discrete:
        return bernoulli(None, psi) + scale_terms(psi, terms)
    unsized = base.owner.op.make_node(base.owner.inputs[0], None, *base.owner.inputs[2:]).default_output()
    (log_zero,) = stabilise(model_graph.bind([pm.logp(unsized, 0)]))
    nonzero = -pt.expm1(log_zero)
    given_nonzero = [*terms, Term(-safe_ratio(pt.exp(log_zero), nonzero), log_zero)]
    if is_hurdle:
        return bernoulli(None, psi) + scale_terms(psi / nonzero, given_nonzero)
    return bernoulli(None, psi * nonzero) + scale_terms(psi, given_nonzero)


def _is_foreign(rv: Tensor) -> bool:
    """Whether a formula is a user's, or one that a user's class has inherited along with a `logp` of its own."""
    kinds = {type(v.owner.op): v.owner.op for v in ancestors([rv]) if v.owner and hasattr(v.owner.op, "dist_params")}
    return any(kind in REGISTERED or not (kind_names(op) or kind in closed_form.registry) for kind, op in kinds.items())


class _ObservedVariable:
    """One observed variable, with its missing entries if it has any, and the routes to its information."""

    def __init__(self, probes: Probes, seen: Observed) -> None:
        self.probes, self.name, self.rv, self.data = probes, seen.name, seen.rv, seen.data
        core = getattr(seen.rv.owner.op, "ndim_supp", None) or 0
        self.present = np.ones(seen.data.shape[: seen.data.ndim - core], bool)
        if is_kind(seen.rv.owner.op, "PartialObservedRV"):
            if core:
                raise UnsupportedModelError(
                    f"Some rows of the multivariate {seen.name!r} are missing in part. Drop those rows, or give each "
                    "pattern of missing entries its own likelihood."
                )
            self.rv, mask = seen.rv.owner.inputs
            self.present = ~evaluate([mask])[0]
            self.data = np.resize(seen.data, self.present.shape)

    def information(self, terms: Sequence[Term], rows: Array | None = None) -> Information:
        kept = self.present if rows is None else self.present & rows
        terms = terms if kept.all() else scale_terms(kept, terms)
        return Information(self.probes, [Source(self.name, self.present.shape, terms)])

    def general(self) -> Information:
        """The information by quadrature if the draws are independent scalars, and otherwise by simulation."""
        try:
            return self.information(quadrature(self.probes, self.name, self.rv, self.data).terms())
        except NotRowwise:
            if not self.present.all():
                raise UnsupportedModelError(
                    f"The values of {self.name!r} are not independent scalars, and some are missing, so its Fisher "
                    "information is not known. Leave those out, or give its parameters proper priors."
                ) from None
        terms = simulated_terms(self.probes, self.name, self.rv, self.data)
        return Information(self.probes, [Source(self.name, (), terms)])

    def _contradiction(self, terms: Sequence[Term]) -> Information | None:
        """The general rule's information, if there is one and it contradicts these terms."""
        try:
            general = quadrature(self.probes, self.name, self.rv, self.data)
        except (NotRowwise, UnsupportedModelError):
            return None
        probes = self.probes
        rows = general.some_rows(probes.rng)
        graphs = [self.information(each, rows).matrix(probes.names) for each in (terms, general.terms(rows))]
        sizes = [np.concatenate([probes.sizes(name, point) for name in probes.names]) for point in probes.points]
        claimed, found = probes.program(graphs)(probes.points)
        if not differ(claimed, found, np.array(sizes)):
            return None
        warn(
            f"The closed form for the Fisher information of {self.name!r} does not agree with its `logp`, so the "
            "information comes from quadrature, which is slower. If you registered the formula, correct it."
        )
        return self.information(general.terms())

    def audit_closed_form(self, terms: Sequence[Term], others: Information | None = None) -> Information:
        """The information from a closed form, with any `others` added, unless the density contradicts that."""
        information = self.information(terms) + (others or Information(self.probes, []))
        arguments = (self.probes, information, self.rv, self.data.shape, self.present)
        distances = [trial.distance for here in trials(*arguments, QUICK) for trial in here]
        is_suspect = max(distances, default=0) > SUSPECT
        # Simulation is quick, and quadrature is sharp and needs no sampler.
        is_doubted = is_suspect or not distances or _is_foreign(self.probes.alone(self.rv))
        if is_doubted and (general := self._contradiction(terms)):
            return general
        for here in trials(*arguments, THOROUGH) if is_suspect else ():
            if refuted := [t for t in here if t.distance > REFUTED and all(other.is_sound for other in here)]:
                raise UnsupportedModelError(
                    f"The scores of data simulated from {self.name!r} have {refuted[0].ratio:.3g} times the variance "
                    "that the formula for its Fisher information gives, and quadrature cannot replace the formula. "
                    "Correct it if you registered it, or give the parameters proper priors."
                )
        return information


def information_in(probes: Probes, seen: Observed) -> Information:
    """The information in one variable that has no latent parents."""
    likelihood, model_graph, op = _ObservedVariable(probes, seen), probes.model_graph, seen.rv.owner.op

    def in_part(rv: Tensor, data: Array) -> Information:
        symbols = {model_graph.free[name].symbol for name in probes.names}
        is_idle = not (data.size and depends(probes.alone(rv), symbols))
        return Information(probes, []) if is_idle else information_in(probes, Observed(seen.name, rv, data))

    if is_kind(op, "RandomWalkRV"):
        path = np.moveaxis(seen.data, -op.ndim_supp, 0)
        return in_part(seen.rv.owner.inputs[0], path[:1]) + in_part(seen.rv.owner.inputs[1], np.diff(path, axis=0))
    if is_kind(op, "AutoRegressiveRV") and (terms := autoregression_terms(model_graph, seen.rv, seen.data.shape[-1])):
        return likelihood.audit_closed_form(terms, in_part(seen.rv.owner.inputs[2], seen.data[..., : op.ar_order]))
    if is_kind(op, "ICARRV"):
        raise UnsupportedModelError(
            f"PyMC's density for the ICAR {seen.name!r} leaves out the factor in sigma that would normalise it, so "
            "it has no Fisher information. Use CAR, or MvNormal."
        )
    terms = _closed_terms(model_graph, likelihood.rv)
    return likelihood.general() if terms is None else likelihood.audit_closed_form(terms)


def informative_variables(
    model_graph: ModelGraph, candidates: Sequence[Observed], names: Sequence[str]
) -> list[Observed]:
    """The candidates that depend on any of `names`, and so carry information about them."""
    found = [seen for seen in candidates if seen.data.size and set(model_graph.parents(seen.name)) & set(names)]
    shapes = [v for v in ancestors([seen.rv for seen in found]) if v.owner and is_kind(v.owner.op, "Shape", "Shape_i")]
    for seen in found:
        # A parent's value is data here, but the expectation would have to run over it.
        upstream = set(ancestors(seen.rv.owner.inputs, blockers=shapes + [v.rv for v in model_graph.free.values()]))
        if parents := [other.name for other in found if other.rv in upstream]:
            raise UnsupportedModelError(
                f"The likelihood of {seen.name!r} depends on the observed {quoted(parents)}, which itself depends "
                "on the parameters. To condition on it, use its values as plain data in that expression."
            )
    return found


def validity(model_graph: ModelGraph, names: Sequence[str]) -> Tensor:
    """Whether the parameters of these variables' distributions are possible.

    Strict inequalities are relaxed, so that a scale that underflows to zero is not taken for one
    that has left the family.
    """
    nodes = [v.owner for v in ancestors([model_graph.terms[name] for name in names]) if v.owner]
    conditions = [c for node in nodes if is_kind(node.op, "CheckParameterValue") for c in node.inputs[1:]]
    conditions = [pt.as_tensor(c) for c in conditions if depends(c, model_graph.examples)]
    opposite = {"GT": pt.lt, "GE": pt.lt, "LT": pt.gt, "LE": pt.gt}
    # Comparisons inside the parameters themselves are left alone.
    numbers = [v for v in ancestors(conditions) if getattr(v.type, "dtype", None) != "bool"]
    relaxed = {
        v: ~opposite[kind](*v.owner.inputs)
        for v in ancestors(conditions, blockers=numbers)
        if v.owner and (kind := type(getattr(v.owner.op, "scalar_op", None)).__name__) in opposite
    }
    return pt.all(pt.stack(substitute(conditions, relaxed))) if conditions else pt.constant(np.True_)
