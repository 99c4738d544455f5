"""Which variables count as data and which are integrated out, and the information that results."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from pymc_razor.arguments import as_names
from pymc_razor.compat import Tensor
from pymc_razor.errors import RazorError, UnsupportedModelError, quoted
from pymc_razor.graph.reading import Observed, Reading
from pymc_razor.graph.surgery import depends, substitute
from pymc_razor.information.gaussian_layers import NotLinearGaussian, gaussian_source
from pymc_razor.information.general import general_terms
from pymc_razor.information.likelihoods import informative, source, valid
from pymc_razor.information.matrix import Information, directions
from pymc_razor.information.parameters import is_simplex, refuse_unfit, refuse_uninformed
from pymc_razor.information.random_effects import NotOneEffect, random_effect_source
from pymc_razor.information.rows import NotRowwise
from pymc_razor.information.terms import Source


@dataclass(frozen=True)
class Structure:
    information: Information
    is_valid: Tensor
    """Whether the parameters make a possible distribution."""
    n_obs: int
    latent: Sequence[str]
    """The variables that are integrated out or treated as data."""


def _descendants(reading: Reading, names: Sequence[str], stops: Sequence[str]) -> list[str]:
    """The other free variables whose priors depend on `names`, by a path that avoids `stops`."""
    found: list[str] = []
    for variable in reading.in_order:
        if variable.name not in (*names, *stops) and set(reading.parents(variable.name)) & {*names, *found}:
            found.append(variable.name)
    return found


def _integrated(reading: Reading, latent: Sequence[str], observed: Sequence[Observed], names: Sequence[str]) -> Source:
    try:
        return gaussian_source(reading, latent, observed)
    except NotLinearGaussian as first:
        try:
            return random_effect_source(reading, latent, observed)
        except NotOneEffect as second:
            effect, seen = reading.free[latent[0]], observed[0]
            if len(latent) == len(observed) == 1 and effect.initial.shape == seen.data.shape and not effect.is_discrete:
                with suppress(NotRowwise):
                    return Source(
                        seen.name, seen.data.shape, general_terms(reading, seen.name, seen.rv, seen.data, names, effect)
                    )
            raise UnsupportedModelError(
                f"The latent {quoted(latent)} cannot be integrated out: not exactly, because {first}, and not by "
                f"quadrature, because {second}. Pass outcomes={list(latent)} for the Jeffreys prior of that layer "
                f"alone, or give {quoted(names)} proper priors."
            ) from None


def structure(reading: Reading, names: Sequence[str], latent: object = None, outcomes: object = None) -> Structure:
    """The information about `names` in the model's data."""
    hidden = as_names("latent", latent, list(reading.free), "a free variable")
    as_data = as_names("outcomes", outcomes, list(reading.free), "a free variable")
    if twice := [name for name in reading.free if (name in names) + (name in hidden) + (name in as_data) > 1]:
        raise RazorError(f"{quoted(twice)} can be only one of swapped, `latent` and `outcomes`. Check `var_names`.")
    if not as_data:
        refuse_uninformed(reading)
    refuse_unfit(reading, names)
    outcome_data = [Observed(name, reading.free[name].rv, reading.free[name].initial) for name in as_data]
    candidates = [*reading.observed, *outcome_data]
    hidden += [name for name in _descendants(reading, [*names, *hidden], as_data) if name not in reading.missing]
    # Only those with data below them matter.
    for variable in reversed(reading.in_order):
        below = [seen.name for seen in candidates] + hidden
        if variable.name in hidden and not any(variable.name in reading.parents(name) for name in below):
            hidden.remove(variable.name)
    used = informative(reading, candidates, [*names, *hidden])
    if idle := [seen.name for seen in outcome_data if seen not in used]:
        raise RazorError(f"The outcome {quoted(idle)} does not depend on {quoted(names)}. Leave it out of `outcomes`.")
    layered = informative(reading, used, hidden)
    sources = [source(reading, seen, names) for seen in used if seen not in layered]
    sources += [_integrated(reading, hidden, layered, names)] if layered else []
    tangents = {name: directions(reading.free[name].initial.shape, is_simplex(reading.free[name])) for name in names}
    information = Information(reading, tangents, sources)
    matrix = information.matrix(names)
    if circular := [name for name in as_data if depends(matrix, {reading.free[name].symbol})]:
        raise UnsupportedModelError(
            f"The information depends on the values of the outcome {quoted(circular)}, which are not known. Swap "
            "only the variables of the layer above it, with `var_names`."
        )
    fixed = {reading.free[name].symbol: reading.free[name].initial for name in hidden + as_data}
    (is_valid,) = substitute([valid(reading, [seen.name for seen in used] + hidden)], fixed)
    n_obs = sum(seen.count for seen in (used if as_data else reading.observed))
    return Structure(information, is_valid, n_obs, hidden + as_data)
