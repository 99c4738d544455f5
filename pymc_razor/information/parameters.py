"""Which variables the information is about."""

from collections.abc import Sequence

import numpy as np

from pymc_razor.arguments import as_names
from pymc_razor.compat import is_kind
from pymc_razor.compiler.program import evaluate
from pymc_razor.errors import RazorError, UnsupportedModelError, quoted
from pymc_razor.information.matrix import MOST_PARAMETERS
from pymc_razor.model.coordinates.coordinates import is_elementwise, steps_of
from pymc_razor.model.reading.model_graph import Free, ModelGraph
from pymc_razor.model.swapping.jeffreys_rv import JeffreysRV


def is_flat(model_graph: ModelGraph, variable: Free) -> bool:
    """Whether a variable's prior is constant on its support, or is already a Jeffreys prior."""
    op = variable.rv.owner.op
    if is_kind(op, "FlatRV", "HalfFlatRV") or isinstance(op, JeffreysRV):
        return True
    can_be_flat = is_kind(op, "UniformRV", "BetaRV", "DirichletRV") and not variable.name.endswith("_unobserved")
    if not can_be_flat or model_graph.parents(variable.name):
        return False
    parameters = evaluate(model_graph.bind(op.dist_params(variable.rv.owner)), model_graph.examples)
    return is_kind(op, "UniformRV") or all(np.all(values == 1) for values in parameters)


def is_simplex(variable: Free) -> bool:
    return any(is_kind(step, "SimplexTransform", "SumTo1") for step in steps_of(variable.transform))


def flat_names(model_graph: ModelGraph) -> list[str]:
    return [name for name, variable in model_graph.free.items() if is_flat(model_graph, variable)]


def chosen_names(model_graph: ModelGraph, var_names: object) -> list[str]:
    """Check the user's `var_names`."""
    names = as_names("var_names", var_names, list(model_graph.free), "a free variable")
    if not names:
        raise RazorError("`var_names` is empty. Name a free variable, or leave it out for the flat ones.")
    return names


def refuse_uninformed(model_graph: ModelGraph) -> None:
    """Raise if the model has no observed variable."""
    if not any(seen.data.size for seen in model_graph.observed):
        if model_graph.potentials:
            raise UnsupportedModelError(
                f"The model's only likelihood is the Potential {quoted(model_graph.potentials)}, which does not say "
                "what other data could have been observed. Write it as pm.CustomDist(logp=..., observed=...)."
            )
        raise RazorError(
            "Nothing is observed in this model, so there is no Fisher information. Pass `observed=` to the "
            "likelihood; only the shape of those data matters to the prior."
        )


def refuse_unfit(model_graph: ModelGraph, names: Sequence[str]) -> None:
    """Raise if these variables are discrete, lie on a surface other than a simplex, or are too many."""
    for variable in (model_graph.free[name] for name in names):
        if variable.is_discrete:
            raise UnsupportedModelError(
                f"{variable.name!r} is discrete, so the likelihood has no derivative with respect to it. Leave it "
                "out of `var_names`, and it keeps its prior."
            )
        steps = [s for s in steps_of(variable.transform) if not is_kind(s, "SimplexTransform", "SumTo1", "Ordered")]
        if odd := [step for step in steps if not is_elementwise(step, variable.rv)]:
            raise UnsupportedModelError(
                f"{variable.name!r} lives on the surface that {type(odd[0]).__name__} describes, and only boxes "
                "and simplices are supported. Build it from unconstrained variables, or leave it out of `var_names`."
            )
    if (size := sum(model_graph.free[name].initial.size for name in names)) > MOST_PARAMETERS:
        raise UnsupportedModelError(
            f"{quoted(names)} make {size} parameters, and the limit is {MOST_PARAMETERS}. Name fewer in `var_names`."
        )
