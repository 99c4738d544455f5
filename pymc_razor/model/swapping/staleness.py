"""Whether a model still matches the Jeffreys prior that was built for it."""

from collections.abc import Collection

import pymc as pm
from pytensor.graph.traversal import ancestors

from pymc_razor.array_types import Tensor
from pymc_razor.compat import is_kind
from pymc_razor.compiler.surgery import data_in
from pymc_razor.errors import DataMismatchError, ImproperPriorError, UnsupportedModelError, quoted
from pymc_razor.model.reading.model_graph import digest, observations
from pymc_razor.model.swapping.jeffreys_rv import JeffreysRecord, JeffreysRV

WITHOUT_BOUNDS = (
    'To compare without bounds, pass fraction="minimal", or name in `shared` a variable whose improper prior all the '
    "models have."
)


def _hidden_containers(model: pm.Model) -> list[Tensor]:
    """The containers that a user's `logp` reads without being given them. A copy of the model reads the same ones."""
    found = []
    for rv in ancestors(model.observed_RVs, blockers=model.free_RVs):
        op = rv.owner.op if rv.owner and rv not in model.free_RVs else None
        is_custom = is_kind(op, "CustomDistRV", "CustomSymbolicDistRV") and not getattr(op, "inline_logprob", False)
        if is_custom and hasattr(rv, "dtype"):
            given = data_in([rv])
            found += [v for v in data_in([pm.logp(rv, rv.type(), warn_rvs=False)]) if v not in given]
    return found


def containers_of(model: pm.Model, blockers: Collection[Tensor] = ()) -> dict[str, Tensor]:
    """The data containers that the likelihood reads, by name, leaving out those that it reads through `blockers`."""
    likelihood, hidden = model.observed_RVs + model.potentials, _hidden_containers(model)
    copies = [model.named_vars[v.name] for v in hidden if isinstance(model.named_vars.get(v.name), type(v))]
    found = [v for v in data_in(likelihood) + copies if v not in model.dim_lengths.values()]
    unnamed, read = [v for v in found if v.name is None], data_in(likelihood, blockers) + copies
    named = {v.name or f"unnamed shared variable {unnamed.index(v)}": v for v in found if v in read}
    return named | {f"{v.name or i} in a logp": v for i, v in enumerate(hidden)}


def refuse_fixed(model: pm.Model, record: JeffreysRecord) -> None:
    """Refuse a model in which a variable with a Jeffreys prior has since been fixed or observed."""
    free = {rv.owner.op.member for rv in model.free_RVs if isinstance(rv.owner.op, JeffreysRV)}
    if fixed := [name for name in record.supports if name not in free]:
        raise UnsupportedModelError(
            f"{quoted(fixed)} had a joint Jeffreys prior and is no longer free, as after pm.do or pm.observe. "
            "Fix it in the original model, and then call jeffreys."
        )


def refuse_stale(model: pm.Model, record: JeffreysRecord) -> None:
    """Refuse a model whose free variables or data have changed since its Jeffreys prior was built."""
    refuse_fixed(model, record)
    containers = {name: v.get_value() for name, v in containers_of(model).items()}
    # Freezing a model turns its containers into named constants.
    containers |= {name: v.data for name, v in model.named_vars.items() if v.owner is None and hasattr(v, "data")}
    changed = [name for name, old in record.data.items() if name not in containers or digest(containers[name]) != old]
    shapes = {seen.name: seen.data.shape for seen in observations(model)}
    changed += [
        name for name in {**shapes, **record.observed_shapes} if shapes.get(name) != record.observed_shapes.get(name)
    ]
    if changed:
        raise DataMismatchError(
            f"The data in {quoted(changed)} are not those that jeffreys built this model's prior for. "
            "Set them back, or call jeffreys again on the original model with the new data."
        )


def describe_divergence(record: JeffreysRecord) -> str:
    ends = ", ".join(f"the {'upper' if side > 0 else 'lower'} end of {name!r}" for name, side in record.divergent)
    example = ", ".join(f"{name!r}: (lower, upper)" for name in dict(record.divergent))
    call = f"jeffreys(model, bounds={{{example}}})"
    verb = "comes from simulations, and so counts as having" if record.emulation else "has"
    return f"Jeffreys' prior {verb} infinite volume towards {ends}. Call {call}. {WITHOUT_BOUNDS}"


def refuse_infinite(record: JeffreysRecord) -> None:
    """Refuse a Jeffreys prior whose volume is infinite, and so cannot be normalised."""
    if record.divergent:
        raise ImproperPriorError(
            f"{describe_divergence(record)} No bounds are chosen for you, because Bayes factors depend on them."
        )
