"""A copy of a model in which some free variables have other distributions."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

import pymc as pm
from pytensor.compile import SharedVariable
from pytensor.graph.basic import clone_get_equiv
from pytensor.graph.traversal import graph_inputs

from pymc_razor.array_types import Tensor
from pymc_razor.compat import copy_dims
from pymc_razor.compiler.surgery import substitute


def _own_copy(shared: Tensor) -> Tensor:
    copy = shared.clone()
    copy.container = deepcopy(shared.container)
    return copy


def rebuild_model(
    model: pm.Model,
    replace: Callable[[Mapping[str, Tensor]], Mapping[str, Tensor]],
    transforms: Mapping[str, Any],
    keep_initvals: bool,
) -> pm.Model:
    """A copy of the model with some free variables replaced. It keeps their order, and shares no data container.

    `replace` is given the copies of the free variables by name, and returns the new ones.
    """
    observed = {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}
    old = [*model.named_vars.values(), *observed.values(), *model.dim_lengths.values()]
    inputs = list(graph_inputs(old))
    memo = {v: _own_copy(v) for v in inputs if isinstance(v, SharedVariable)}
    clones = clone_get_equiv(inputs, old, copy_inputs=False, copy_orphans=False, memo=memo)
    copies = {rv.name: clones[rv] for rv in model.free_RVs}
    swapped = {copies[name]: variable for name, variable in replace(copies).items()}
    new = dict(zip(old, substitute([clones[v] for v in old], swapped), strict=True))

    result = pm.Model(name=model.name, check_bounds=model.check_bounds, model=None)
    copy_dims(model, result, new)
    for name, variable in model.named_vars.items():
        copy = new[variable]
        copy.name = name
        if variable in observed:
            copy.tag.observations = data = new[observed[variable]]
            result.observed_RVs.append(copy)
            result.create_value_var(copy, transform=None, default_transform=None, value_var=data)
        elif variable in model.free_RVs:
            transform = transforms.get(name, model.rvs_to_transforms[variable])
            result.free_RVs.append(copy)
            result.create_value_var(copy, transform=transform, default_transform=None)
            kept = keep_initvals and name not in transforms
            result.set_initval(copy, model.rvs_to_initial_values[variable] if kept else None)
        for role in ("potentials", "deterministics", "data_vars"):
            if variable in getattr(model, role):
                getattr(result, role).append(copy)
        result.add_named_variable(copy, model.named_vars_to_dims.get(name))
    return result
