"""Whether a model still matches the Jeffreys prior that was built for it."""

import pymc as pm

from pymc_razor.compat import Tensor
from pymc_razor.errors import DataMismatchError, ImproperPriorError, UnsupportedModelError, quoted
from pymc_razor.graph.reading import digest, observations
from pymc_razor.graph.surgery import data_in
from pymc_razor.graph.swapped import JeffreysRecord, JeffreysRV


def containers_of(model: pm.Model) -> dict[str, Tensor]:
    """The data containers that the likelihood reads, by name."""
    found = [v for v in data_in(model.observed_RVs + model.potentials) if v not in model.dim_lengths.values()]
    unnamed = [v for v in found if v.name is None]
    return {v.name or f"unnamed shared variable {unnamed.index(v)}": v for v in found}


def refuse_fixed(model: pm.Model, record: JeffreysRecord) -> None:
    free = {rv.owner.op.member for rv in model.free_RVs if isinstance(rv.owner.op, JeffreysRV)}
    if fixed := [name for name in record.supports if name not in free]:
        raise UnsupportedModelError(
            f"{quoted(fixed)} had a joint Jeffreys prior and is no longer free, as after pm.do or pm.observe. "
            "Fix it in the original model, and then call jeffreys."
        )


def refuse_stale(model: pm.Model, record: JeffreysRecord) -> None:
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
    return f"Jeffreys' prior has infinite volume towards {ends}. Call jeffreys(model, bounds={{{example}}})."


def refuse_infinite(record: JeffreysRecord) -> None:
    if record.divergent:
        raise ImproperPriorError(
            f"{describe_divergence(record)} Without bounds the model has no marginal likelihood, and none are "
            "chosen for you because Bayes factors depend on them."
        )
