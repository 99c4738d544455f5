"""`jeffreys`: a model in, and out the same model with Jeffreys' prior in place of its flat ones."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.raise_op import CheckAndRaise

from pymc_razor.arguments import Seed, as_generator, as_names, as_positive
from pymc_razor.array_types import Tensor
from pymc_razor.compat import is_kind
from pymc_razor.compiler.program import Program, fold
from pymc_razor.compiler.surgery import depends, substitute, total
from pymc_razor.errors import ImproperPriorError, RazorError, UnsupportedModelError, quoted, warn
from pymc_razor.execution.quiet import quietly
from pymc_razor.information.parameters import chosen_names, flat_names, refuse_unfit
from pymc_razor.information.simulation import simulations_in
from pymc_razor.information.structure import model_information
from pymc_razor.model.coordinates.coordinates import steps_of
from pymc_razor.model.data.bambi import unwrap_model
from pymc_razor.model.reading.constraints import constraints_of
from pymc_razor.model.reading.model_graph import ModelGraph, digest
from pymc_razor.model.swapping.jeffreys_rv import JeffreysRecord, member, record_of
from pymc_razor.model.swapping.rebuilding import rebuild_model
from pymc_razor.model.swapping.staleness import containers_of, describe_divergence
from pymc_razor.priors.jeffreys.block import Block, joint_draw, normalised_block, simulated_block
from pymc_razor.priors.jeffreys.chart import Chart
from pymc_razor.priors.jeffreys.refusals import refuse_explosive, refuse_limits_from_outcomes
from pymc_razor.priors.jeffreys.supports import supports_of

_log = logging.getLogger("pymc_razor")


def _as_blocks(blocks: object, names: Sequence[str]) -> list[list[str]]:
    if blocks is None:
        return [list(names)]
    if isinstance(blocks, str) or not isinstance(blocks, Sequence):
        raise TypeError(f"`blocks` must be a list of lists of names, not {type(blocks).__name__}.")
    lists = [as_names("blocks", block, names, "a swapped variable") for block in blocks]
    named = as_names("blocks", [name for block in lists for name in block], names, "a swapped variable")
    if left := [name for name in names if name not in named]:
        raise RazorError(f"`blocks` leaves out the swapped {quoted(left)}. Put every one of them in a block.")
    return [block for block in lists if block]


def _review_potentials(chart: Chart, constraints: Sequence[str], recognised: Sequence[str]) -> None:
    """Check the `constraints`, and warn of each other Potential on a swapped variable that counts as likelihood.

    `evidence` puts those that are `recognised` into the prior, whether or not they are `constraints`.
    """
    model_graph = chart.model_graph
    names = [name for name in model_graph.potentials if set(model_graph.parents(name)) & set(chart.supports)]
    if idle := [name for name in constraints if name not in names]:
        raise RazorError(f"The constraint {quoted(idle)} involves no swapped variable. Leave it out of `constraints`.")
    graphs = chart.coordinates.express(chart.fix_others([pt.sum(model_graph.terms[name]) for name in names]))
    points = chart.coordinates.split(np.vstack([chart.centre, chart.probes()]))
    for name, values in zip(names, Program(chart.coordinates.examples, graphs)(*points), strict=True):
        is_cut = np.all((values == 0) | ~(values > -np.inf))
        if name in constraints and not is_cut:
            raise RazorError(
                f"The constraint {name!r} takes values other than 0 and -inf. Write it as "
                "pm.math.switch(condition, 0, -np.inf), or leave it out of `constraints`."
            )
        if name not in (*constraints, *recognised):
            advice = f"If it is a constraint on the prior, pass constraints=[{name!r}]."
            other = "It adds nothing to the Fisher information; data in it belong in a CustomDist."
            warn(f"The Potential {name!r} counts as likelihood. {advice if is_cut else other}")


def _draws(chart: Chart, record: JeffreysRecord, blocks: Sequence[Block]) -> list[Tensor]:
    """The swapped variables' parts of one joint draw, as graphs of the kept variables' symbols."""
    if record.divergent or not np.isfinite(record.log_volume):
        message = f"There are no draws from this prior. {describe_divergence(record)}"
        never = pm.Uniform.dist() < 0  # Random, so that it raises when drawn and not when compiled.
        return [CheckAndRaise(ImproperPriorError, message)(pt.constant(x), never) for x in record.start.values()]
    x, coordinates = joint_draw(blocks), chart.coordinates
    inputs = {
        coordinates.inputs[name]: x[coordinates.axes[name]].reshape(coordinates.shapes[name]) for name in chart.supports
    }
    return substitute(coordinates.express([chart.model_graph.free[name].symbol for name in chart.supports]), inputs)


def _assemble(model: pm.Model, chart: Chart, record: JeffreysRecord, blocks: Sequence[Block]) -> pm.Model:
    """Copy the model, with the new prior in place of the swapped variables' old ones."""
    free = chart.model_graph.free

    def members(copies: Mapping[str, Tensor]) -> dict[str, Tensor]:
        kept = {free[name].symbol: copies[name] for name in record.given}
        draws = substitute(_draws(chart, record, blocks), kept)
        made: dict[str, Tensor] = {}
        for name, draw in zip(record.supports, draws, strict=True):
            others = [*made.values(), *kept.values()] if len(made) == len(draws) - 1 else []
            made[name] = member(record, name, draw.astype(free[name].rv.dtype), others)
        return made

    transforms = {name: support.transform() for name, support in record.supports.items()}
    result = rebuild_model(model, members, transforms, keep_initvals=False)
    # PyMC cannot copy a model that has an initval, so the kept variables keep theirs only if they must.
    if any(model.rvs_to_initial_values[rv] is not None for rv in model.free_RVs if rv.name not in transforms):
        model_graph = ModelGraph(result)
        ordered = [v for v in model_graph.free.values() if any(is_kind(s, "Ordered") for s in steps_of(v.transform))]
        tied = any(np.any(np.diff(v.initial) == 0) for v in ordered)
        if tied or model_graph.explain_impossible({}):
            return rebuild_model(model, members, transforms, keep_initvals=True)
    return result


def jeffreys(
    model: pm.Model | None = None,
    *,
    var_names: Sequence[str] | None = None,
    bounds: Mapping[str, tuple[Any, Any]] | None = None,
    constraints: Sequence[str] | None = None,
    blocks: Sequence[Sequence[str]] | None = None,
    latent: Sequence[str] | None = None,
    outcomes: Sequence[str] | None = None,
    n_obs: float | None = None,
    random_seed: Seed = None,
) -> pm.Model:
    """Swap a model's flat priors for Jeffreys' prior, sqrt(det J) / V.

    J is the Fisher information in one observation, and the volume V makes the prior integrate to one.
    The prior is joint over the swapped variables, and conditional on those that keep their priors.
    It is fixed at this call: later changes to the data do not move it.

    Parameters
    ----------
    model : pymc.Model or bambi.Model, optional
        By default, the model in context. It is left as it is.
    var_names : sequence of str, optional
        The variables to swap. By default the flat ones: ``Flat``, ``HalfFlat``, ``Uniform``,
        ``Beta(1, 1)`` and ``Dirichlet(ones)``.
    bounds : dict of str to tuple, optional
        ``{name: (lower, upper)}`` cuts a variable's support. Ends may be arrays. An end that is
        infinite or None leaves that side as it is.
    constraints : sequence of str, optional
        The Potentials, each 0 or -inf, that cut the support further. By default all of that form
        that involve a swapped variable and read no observed one.
    blocks : sequence of sequences of str, optional
        Groups of swapped variables that get independent priors, each from its own block of J.
    latent : sequence of str, optional
        Non-centred latent variables, to be integrated out of the information. By default the kept
        normal vectors that a swapped variable scales; ``[]`` conditions on them. Centred ones, whose
        priors depend on swapped variables, are always integrated out.
    outcomes : sequence of str, optional
        Free variables to treat as if they were the data, which gives the prior of one layer.
    n_obs : float, optional
        N, the number of observations. By default the observed entries, or rows for a multivariate
        likelihood. It changes the volume and the series' terms, and never the evidence.
    random_seed : int or numpy.random.Generator, optional
        Seeds the estimate of the volume, where that needs sampling.

    Returns
    -------
    pymc.Model
        An ordinary model. If its volume is infinite it has a posterior but no evidence.

    Raises
    ------
    SingularFisherError
        If the data cannot tell the parameters apart.
    UnsupportedModelError
        If the model has no Fisher information, or one that cannot be computed.

    References
    ----------
    Jeffreys, H. (1946). An invariant form for the prior probability in estimation problems.
    *Proceedings of the Royal Society A* 186, 453-461.

    Balasubramanian, V. (1997). Statistical inference, Occam's razor, and statistical mechanics on the
    space of probability distributions. *Neural Computation* 9, 349-368.

    Examples
    --------
    >>> with pm.Model() as counts:
    ...     _ = pm.Poisson("y", pm.HalfFlat("rate"), observed=[2, 0, 3, 1])
    >>> swapped = jeffreys(counts, bounds={"rate": (0, 25)})
    >>> round(float(np.exp(volume(swapped).log_volume)), 6)  # 2 sqrt(25)
    10.0
    """
    model, _ = unwrap_model(model)
    if record_of(model) is not None:
        raise RazorError("This model already has a Jeffreys prior. Call jeffreys on the original model instead.")
    rng, model_graph = as_generator(random_seed), ModelGraph(model)
    chosen = flat_names(model_graph) if var_names is None else chosen_names(model_graph, var_names)
    if not chosen:
        raise RazorError(
            f"None of the model's priors is flat (its free variables: {quoted(model_graph.free) or 'none'}). Name "
            "those to swap in `var_names`, or use the model as it is."
        )
    names = [name for name in model_graph.free if name in chosen]
    groups = _as_blocks(blocks, names)
    cuts = as_names("constraints", constraints, list(model_graph.potentials), "a Potential")
    count = None if n_obs is None else as_positive("n_obs", n_obs)
    refuse_unfit(model_graph, names)
    supports = supports_of(model_graph, names, bounds)
    refuse_limits_from_outcomes(model_graph, names)
    found = model_information(
        model_graph, names, latent, outcomes, {name: own.transform() for name, own in supports.items()}
    )
    recognised = constraints_of(model)
    if constraints is None:
        involved = {name: set(model_graph.parents(name)) for name in recognised}
        cuts = [name for name, own in involved.items() if own & set(names) and own.isdisjoint(found.latent)]
    info, is_valid, count = found.information, found.is_valid, count or found.n_obs

    with quietly():
        holds = {name: pt.all(model_graph.terms[name] > -np.inf) for name in cuts}
        is_allowed = pt.all(pt.stack([is_valid, *holds.values()]))
        chart = Chart(model_graph, supports, info, is_allowed, rng)
        _review_potentials(chart, cuts, recognised)
        refuse_explosive(chart, is_allowed)
        reference, roots, own_cuts = chart.values(chart.centre), [], []
        for group in groups:
            dim = sum(supports[name].size for name in group)
            root = info.half_log_det(group, reference) - np.float64(dim / 2 * np.log(count))
            own_cuts.append([holds[name] for name in cuts if set(model_graph.parents(name)) & set(group)])
            root = pt.switch(pt.isinf(root), np.float64(np.nan), root)
            roots.append(pt.switch(pt.all(pt.stack([is_valid, *own_cuts[-1]])), root, np.float64(-np.inf)))
        likelihood = [term for name, term in model_graph.terms.items() if name not in model_graph.free]
        # With its latent variables held fixed, a hierarchy's density would peak at a spread of zero.
        is_simulated = any(map(simulations_in, roots))
        chart.recentre(None if found.latent else total(likelihood if is_simulated else roots + likelihood))
        if is_simulated and len(groups) > 1:
            raise UnsupportedModelError(
                "The information of this model comes from simulations, which cannot show that it factorises. Leave "
                "out `blocks`."
            )
        if is_simulated:
            parts = [simulated_block(chart, roots[0], is_allowed, own_cuts[0])]
        else:
            parts = [normalised_block(chart, *arguments) for arguments in zip(groups, roots, own_cuts, strict=True)]

    log_volume = sum(part.log_volume for part in parts)
    if np.isnan(log_volume):
        raise UnsupportedModelError(
            f"The volume of {quoted(names)} could not be computed: the allowed region is too thin to find. "
            "Reparametrise so that the constraints become bounds."
        )
    log_density = total([part.log_density for part in parts])
    log_density = pt.switch(pt.isnan(log_density), np.float64(-np.inf), log_density)
    given = [name for name in chart.kept if depends(log_density, {model_graph.free[name].symbol})]
    start = chart.values(chart.centre)
    record = JeffreysRecord(
        supports=supports,
        given=tuple(given),
        symbols=tuple(model_graph.free[name].symbol for name in [*names, *given]),
        log_density=fold([log_density], model_graph.examples)[0],
        start={name: start[model_graph.free[name].symbol] for name in names},
        log_volume=float(log_volume),
        error=float(np.linalg.norm([part.error for part in parts])),
        divergent=tuple(end for part in parts for end in part.divergent),
        varies_with=tuple(dict.fromkeys(name for part in parts for name in part.varies_with)),
        is_joint=len(groups) == 1,
        n_obs=count,
        constraints=tuple(cuts),
        data={name: digest(v.get_value()) for name, v in containers_of(model, model.free_RVs).items()},
        observed_shapes={seen.name: seen.data.shape for seen in model_graph.observed},
        latent=tuple(found.non_centred),
        outcomes=tuple(as_names("outcomes", outcomes, list(model_graph.free), "a free variable")),
        emulation=parts[0].emulation,
    )
    _log.info("Swapped the priors of %s for Jeffreys' prior.", quoted(names))
    if record.latent:
        _log.info("Integrated the non-centred %s out of the information.", quoted(record.latent))
    if record.divergent:
        _log.warning("%s", describe_divergence(record))
    return _assemble(model, chart, record, parts)
