"""The normalising constants that PyMC leaves out of priors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import equal_computations
from scipy import special

from pymc_razor.compat import Tensor, default_transform, is_kind, lkj_correction
from pymc_razor.errors import ImproperPriorError, UnsupportedModelError, quoted
from pymc_razor.graph.batched.program import evaluate
from pymc_razor.graph.compiled import Compiled
from pymc_razor.graph.coordinates import Coordinates, image, is_elementwise, steps_of
from pymc_razor.graph.forward import prior_draws, widths
from pymc_razor.graph.reading import Free, Reading
from pymc_razor.graph.refusals import own_ops
from pymc_razor.graph.surgery import substitute, total
from pymc_razor.graph.swapped import JeffreysRV
from pymc_razor.numerics.modes import climb
from pymc_razor.numerics.normalise import PRECISION, Normaliser, Options, normalise

# Values of a variable's parents at which a numerical constant must come out the same.
PARENT_PROBES = 4


@dataclass(frozen=True)
class Constant:
    """What to add to a log density to normalise it."""

    value: Tensor
    error: float = 0.0
    sampler_is_exact: bool = False
    """Whether PyMC's draws of the variable follow the normalised density."""


def refuse_improper(reading: Reading, made_proper: Sequence[str]) -> None:
    """Refuse priors without a finite mass, or without a density. `made_proper` are judged elsewhere."""
    rvs = reading.rvs
    flat = [v.name for v in reading.free.values() if is_kind(v.rv.owner.op, "FlatRV", "HalfFlatRV")]
    if improper := [name for name in flat if name not in made_proper]:
        example = ", ".join(f"{name!r}: (lower, upper)" for name in improper)
        raise ImproperPriorError(
            f"The prior on {quoted(improper)} is improper, so the model has no marginal likelihood. Give it a "
            f"proper prior, or use jeffreys(model, bounds={{{example}}})."
        )
    for rv in (rv for rv in rvs if rv.name not in flat and not isinstance(rv.owner.op, JeffreysRV)):
        ops = own_ops(rv, rvs)
        if any(is_kind(op, "FlatRV", "HalfFlatRV") for op in ops):
            raise ImproperPriorError(
                f"{rv.name!r} has a Flat or HalfFlat distribution inside it, so it is improper. Give that part, "
                "such as `init_dist`, a proper distribution."
            )
        if rv.name not in reading.free or rv.name in reading.missing:
            continue
        if is_kind(rv.owner.op, "MultinomialRV", "DirichletMultinomialRV"):
            raise UnsupportedModelError(
                f"The free counts {rv.name!r} must keep their sum, which the samplers cannot do. Write them as a "
                "chain of Binomial variables."
            )
        if reading.free[rv.name].is_discrete:
            continue
        clips = any(is_kind(getattr(op, "scalar_op", None), "Clip") for op in ops)
        if any(is_kind(op, "CensoredRV", "_HurdleRV", "DiracDeltaRV") for op in ops) or (
            clips and is_kind(rv.owner.op, "CustomSymbolicDistRV")
        ):
            raise UnsupportedModelError(
                f"The prior on {rv.name!r} has point masses, which a density cannot hold. Write it with a "
                "continuous variable and a Deterministic, or with a discrete indicator."
            )
        if is_kind(rv.owner.op, "WishartRV") and reading.free[rv.name].transform is None:
            raise UnsupportedModelError(
                f"This PyMC cannot keep the Wishart variable {rv.name!r} positive definite. Use LKJCholeskyCov."
            )


def _added_steps(variable: Free) -> list[object]:
    """The transforms beyond the one that covers the distribution's own support."""
    steps, own = steps_of(variable.transform), steps_of(default_transform(variable.rv))
    if own and type(steps[0]) is type(own[0]):
        u, inputs = variable.rv.type(), variable.rv.owner.inputs
        if not is_kind(own[0], "IntervalTransform") or equal_computations(
            [steps[0].backward(u, *inputs)], [own[0].backward(u, *inputs)]
        ):
            return steps[1:]
    return steps


def _is_exchangeable(reading: Reading, variable: Free) -> bool:
    """Whether the entries along the last axis are independent with one distribution."""
    op, node = variable.rv.owner.op, variable.rv.owner
    if op.ndim_supp != 0 or is_kind(op, "_BaseMixtureRV", "CustomSymbolicDistRV"):
        return False
    inputs = [v for v in node.inputs if isinstance(v.type, pt.TensorType) and v.ndim]
    if getattr(op, "signature", None):
        inputs = [v for v in op.dist_params(node) if v.ndim]
    elif is_kind(op, "TruncatedRV"):
        inputs = inputs[1:] if isinstance(node.inputs[1].type, pt.TensorType) else inputs  # The first is the size.
    graphs = reading.close(inputs)
    return all(
        value.shape[-1] == 1 or (graph.owner is None and hasattr(graph, "data") and np.all(value == value[..., :1]))
        for graph, value in zip(graphs, evaluate(graphs, reading.examples), strict=True)
    )


def _log_mass_between(dist: Tensor, lower: Tensor, upper: Tensor, reading: Reading) -> Tensor:
    low, high = evaluate(reading.close([lower, upper]), reading.examples)
    below = pt.zeros(low.shape) - np.inf if np.all(low == -np.inf) else pm.logcdf(dist, lower)
    above = pt.zeros(high.shape) if np.all(high == np.inf) else pm.logcdf(dist, upper)
    return above if np.all(low == -np.inf) else above + pt.log1mexp(below - above)


def _unnamed(rv: Tensor) -> Tensor:
    """The same distribution as a separate variable, which `Reading.close` leaves alone."""
    return rv.owner.clone().outputs[rv.index]


def _lkj(reading: Reading, variable: Free) -> Tensor:
    op, inputs = variable.rv.owner.op, variable.rv.owner.inputs
    n, eta = inputs[1:3] if is_kind(op, "_LKJCholeskyCovRV") else inputs[2:4]
    n_value, eta_value = evaluate(reading.close([n, eta]), reading.examples)
    order = int(n_value.item())
    result = pt.as_tensor(lkj_correction(float(eta_value.flat[0]), order))
    if is_kind(op, "_LKJCholeskyCovRV") and not is_kind(default_transform(inputs[3]), "LogTransform"):
        result -= _log_mass_between(inputs[3], pt.zeros(order), pt.full(order, np.inf), reading).sum()
    return result


def _autoregressive(reading: Reading, variable: Free) -> Tensor:
    """The constants of the normal densities that CAR and ICAR are."""
    op, size = variable.rv.owner.op, variable.initial.shape[-1]
    parameters = op.dist_params(variable.rv.owner)
    (weights,) = evaluate(reading.close([parameters[1 if is_kind(op, "CARRV") else 0]]), reading.examples)
    if variable.initial.size != size:
        raise UnsupportedModelError(f"{variable.name!r} is a batch of CAR fields. Make each its own variable.")
    weights = weights.reshape(size, size)
    if is_kind(op, "CARRV"):
        return pt.as_tensor((np.log(weights.sum(axis=0)).sum() - size * np.log(2 * np.pi)) / 2)
    spectrum = np.linalg.eigvalsh(np.diag(weights.sum(axis=0)) - weights)[1:]
    if spectrum[0] < 1e-9:
        raise ImproperPriorError(
            f"The graph of the ICAR variable {variable.name!r} is not connected, so the level of each part is "
            "flat. Give each part its own ICAR variable."
        )
    constant = (np.log(spectrum).sum() - (size - 1) * np.log(2 * np.pi) + np.log(size)) / 2
    return constant - (size - 1) * pt.log(parameters[1].astype("float64")).sum()


def _closed_form(reading: Reading, variable: Free) -> Tensor | None:
    """A graph of the model that normalises the variable's density, or None if none is known."""
    op, shape = variable.rv.owner.op, variable.initial.shape
    ops = own_ops(variable.rv, reading.rvs)
    if any(is_kind(o, "CustomDistRV", "CustomSymbolicDistRV") and not getattr(o, "inline_logprob", 0) for o in ops):
        return None
    added = [] if variable.is_discrete else _added_steps(variable)
    try:
        if not added and is_kind(op, "_LKJCholeskyCovRV", "LKJCorrRV"):
            return _lkj(reading, variable)
        if not added and is_kind(op, "CARRV", "ICARRV"):
            return _autoregressive(reading, variable)
        if not added:
            return pt.constant(0.0)
        ordered = is_kind(added[-1], "Ordered") and not added[-1].positive  # type: ignore[attr-defined]
        elementwise = steps_of(variable.transform)[: -1 if ordered else None]
        if op.ndim_supp != 0 or not all(is_elementwise(step, variable.rv) for step in elementwise):
            return None
        result = pt.constant(np.float64(0))
        if ordered:
            if not _is_exchangeable(reading, variable):
                return None
            result += np.prod(shape[:-1]) * special.gammaln(shape[-1] + 1)
        if len(added) > ordered:
            ends = image(elementwise, variable.rv, shape)
            result -= _log_mass_between(_unnamed(variable.rv), *ends, reading).sum()
        return result
    except NotImplementedError:
        return None


def mass(coordinates: Coordinates, graph: Tensor, precision: float = PRECISION) -> Normaliser:
    """The integral of a log density of the coordinates. It has its own fixed seed, like any constant."""
    target, rng = Compiled(coordinates, graph).target(), np.random.default_rng(0)
    with np.errstate(all="ignore"):
        spread = np.geomspace(1e-3, 1e3, 255)[:, None] * rng.standard_normal((255, coordinates.dim))
        x = coordinates.initial + np.vstack([np.zeros(coordinates.dim), spread])
        x = x[np.isfinite(target.value(x))][:1]
        if not len(x):
            return Normaliser(np.nan, np.inf)
        axes = np.arange(coordinates.dim)
        peak = climb(target, x, widths(target, x[0], axes))[0][0]
        # An improper density may have no peak, and the climb then ends where floating point does.
        centre = peak if np.all(np.abs(peak - x[0]) < 1e6 * widths(target, peak, axes)) else x[0]
        return normalise(target, centre, widths(target, centre, axes) / 3, rng, Options(precision))


def _numerical(reading: Reading, variable: Free) -> Constant:
    parents = reading.parents(variable.name)
    draws = prior_draws(reading, PARENT_PROBES, np.random.default_rng(0)) if parents else {}
    coordinates = Coordinates(reading, [variable.name], window_centre=np.zeros(variable.initial.size))
    graph = total([*coordinates.express([reading.terms[variable.name]]), *coordinates.log_jacobians.values()])
    masses = [
        mass(
            coordinates,
            substitute([graph], {reading.free[name].symbol: draws[name][i] for name in parents})[0],
        )
        for i in range(PARENT_PROBES if parents else 1)
    ]
    values, errors = np.array([(m.log_value, m.error) for m in masses]).T
    if np.any(values == np.inf):
        raise ImproperPriorError(f"The prior on {variable.name!r} has infinite mass. Give it a proper prior.")
    if not np.all(np.isfinite(errors)) or not np.ptp(values) <= 5 * errors.max() + 1e-4:
        cause = f"changes with {quoted(parents)}" if parents else "could not be computed"
        raise UnsupportedModelError(
            f"The density of {variable.name!r} is not normalised, because of its transform or its own `logp`, "
            f"and the missing constant {cause}. Write it as a normalised distribution, such as pm.Truncated."
        )
    return Constant(pt.constant(-values.mean()), float(np.linalg.norm(errors) / len(errors)))


def constant_of(reading: Reading, variable: Free) -> Constant:
    """What normalises a variable's density, in its coordinates, for all values of its parents."""
    if isinstance(variable.rv.owner.op, JeffreysRV) or is_kind(variable.rv.owner.op, "FlatRV", "HalfFlatRV"):
        return Constant(pt.constant(0.0))
    graph = _closed_form(reading, variable)
    if graph is None:
        return _numerical(reading, variable)
    # An Op that was normalised numerically says how well. Its draws are approximate too.
    if (error := getattr(variable.rv.owner.op, "normaliser_error", None)) is not None:
        return Constant(reading.close([graph])[0], error)
    # Sorting makes draws ordered, but nothing cuts them. The LKJ samplers vary with the release.
    uncut = variable.is_discrete or all(is_kind(step, "Ordered") for step in _added_steps(variable))
    exact = uncut and not is_kind(variable.rv.owner.op, "_LKJCholeskyCovRV", "LKJCorrRV", "InterpolatedRV")
    return Constant(reading.close([graph])[0], sampler_is_exact=exact)
