"""Which variables count as data and which are integrated out, and the information that results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pymc_razor.arguments import as_names
from pymc_razor.array_types import Tensor
from pymc_razor.compiler.surgery import depends, substitute
from pymc_razor.errors import RazorError, UnsupportedModelError, quoted
from pymc_razor.information.gaussian_layers import gaussian_source
from pymc_razor.information.general import quadrature_over
from pymc_razor.information.layers import NotThisLayer
from pymc_razor.information.likelihoods import information_in, informative_variables, validity
from pymc_razor.information.matrix import Information, directions
from pymc_razor.information.parameters import is_simplex, refuse_unfit, refuse_uninformed
from pymc_razor.information.probes import FailedAudit, Probes
from pymc_razor.information.random_effects import random_effect_source
from pymc_razor.information.rows import NotRowwise
from pymc_razor.information.simulated_groups import simulated_group_source
from pymc_razor.information.terms import Source
from pymc_razor.model.latent.scaled import scaled_normals
from pymc_razor.model.reading.model_graph import ModelGraph, Observed


@dataclass(frozen=True)
class ModelInformation:
    """A model's Fisher information, with what was decided about its variables on the way to it."""

    information: Information
    is_valid: Tensor
    """Whether the parameters make a possible distribution."""
    n_obs: int
    latent: Sequence[str]
    """The variables that are integrated out or treated as data."""
    non_centred: Sequence[str]
    """Those that `latent` names, or stands for if it is None."""


def _descendants(model_graph: ModelGraph, names: Sequence[str], stops: Sequence[str]) -> list[str]:
    """The other free variables whose priors depend on `names`, by a path that avoids `stops`."""
    found: list[str] = []
    for variable in model_graph.in_order:
        if variable.name not in (*names, *stops) and set(model_graph.parents(variable.name)) & {*names, *found}:
            found.append(variable.name)
    return found


def _per_row_source(probes: Probes, latent: Sequence[str], observed: Sequence[Observed], *, shortcuts: bool) -> Source:
    """The information in data with one latent effect for each observation, which is integrated out on a grid."""
    effect, seen = probes.model_graph.free[latent[0]], observed[0]
    if len(latent) > 1 or len(observed) > 1 or effect.initial.shape != seen.data.shape or effect.is_discrete:
        raise NotThisLayer("they are not one continuous effect for each observation")
    try:
        return Source(seen.name, seen.data.shape, quadrature_over(probes, seen, effect, shortcuts=shortcuts).terms())
    except (NotRowwise, TypeError, IndexError):
        # A user's `logp` may fail in any way on a single row.
        raise NotThisLayer("each observation is not a continuous function of its own effect alone") from None


def _integrate_out(probes: Probes, latent: Sequence[str], observed: Sequence[Observed], named: Sequence[str]) -> Source:
    """Integrate out `latent` by the first rule that applies and passes its audit, with its shortcuts or without."""
    reasons: list[Exception] = []
    for rule in (gaussian_source, random_effect_source, _per_row_source, simulated_group_source):
        for shortcuts in (True, False):
            try:
                return rule(probes, latent, observed, shortcuts=shortcuts)
            except NotThisLayer as reason:
                reasons.append(reason)
                break
            except FailedAudit as reason:
                reasons += [] if shortcuts else [reason]
    remedy = (
        f"Pass latent=[] to condition on {quoted(named)}"
        if named
        else f"Pass outcomes={list(latent)} for the Jeffreys prior of that layer alone"
    )
    raise UnsupportedModelError(
        f"The latent {quoted(latent)} cannot be integrated out: not exactly, because {reasons[0]}; not group by "
        f"group, because {reasons[3]}; and not row by row, because {reasons[2]}. {remedy}, or give "
        f"{quoted(probes.names)} proper priors."
    )


def model_information(
    model_graph: ModelGraph,
    names: Sequence[str],
    latent: object = None,
    outcomes: object = None,
    transforms: Mapping[str, Any] | None = None,
) -> ModelInformation:
    """The information about `names` in the model's data, audited within the supports that `transforms` give."""
    named = as_names("latent", latent, list(model_graph.free), "a free variable")
    as_data = as_names("outcomes", outcomes, list(model_graph.free), "a free variable")
    if latent is None:
        children = _descendants(model_graph, names, as_data)
        named = [name for name in scaled_normals(model_graph, names) if name not in (*as_data, *children)]
    hidden = list(named)
    if twice := [name for name in model_graph.free if (name in names) + (name in hidden) + (name in as_data) > 1]:
        raise RazorError(f"{quoted(twice)} can be only one of swapped, `latent` and `outcomes`. Check `var_names`.")
    if not as_data:
        refuse_uninformed(model_graph)
    refuse_unfit(model_graph, names)
    outcome_data = [Observed(name, model_graph.free[name].rv, model_graph.free[name].initial) for name in as_data]
    candidates = [*model_graph.observed, *outcome_data]
    hidden += [
        name for name in _descendants(model_graph, [*names, *hidden], as_data) if name not in model_graph.missing
    ]
    # Only those with data below them matter.
    for variable in reversed(model_graph.in_order):
        below = [seen.name for seen in candidates] + hidden
        if variable.name in hidden and not any(variable.name in model_graph.parents(name) for name in below):
            hidden.remove(variable.name)
    used = informative_variables(model_graph, candidates, [*names, *hidden])
    if idle := [seen.name for seen in outcome_data if seen not in used]:
        raise RazorError(f"The outcome {quoted(idle)} does not depend on {quoted(names)}. Leave it out of `outcomes`.")
    layered = informative_variables(model_graph, used, hidden)
    tangents = {
        name: directions(model_graph.free[name].initial.shape, is_simplex(model_graph.free[name])) for name in names
    }
    probes = Probes(model_graph, tangents, transforms or {})
    try:
        information = Information(probes, [_integrate_out(probes, hidden, layered, named)] if layered else [])
        for seen in (seen for seen in used if seen not in layered):
            information += information_in(probes, seen)
    except FailedAudit as reason:
        raise UnsupportedModelError(
            f"The likelihood has no known Fisher information, because {reason}. Write it with other Ops, or give "
            "that variable a proper prior."
        ) from None
    matrix = information.matrix(names)
    if circular := [name for name in as_data if depends(matrix, {model_graph.free[name].symbol})]:
        raise UnsupportedModelError(
            f"The information depends on the values of the outcome {quoted(circular)}, which are not known. Swap "
            "only the variables of the layer above it, with `var_names`."
        )
    fixed = {model_graph.free[name].symbol: model_graph.free[name].initial for name in hidden + as_data}
    (is_valid,) = substitute([validity(model_graph, [seen.name for seen in used] + hidden)], fixed)
    n_obs = sum(seen.count for seen in (used if as_data else model_graph.observed))
    return ModelInformation(information, is_valid, n_obs, hidden + as_data, named)
