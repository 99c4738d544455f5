"""Data sets of any size from a truth, and a model's density with such data as an input."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pytensor.tensor as pt

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compiler.program import Program, fold
from pymc_razor.compiler.surgery import stabilise, substitute, total
from pymc_razor.errors import DataMismatchError, RazorError, UnsupportedModelError
from pymc_razor.model.posterior.posterior import Posterior
from pymc_razor.model.reading.model_graph import Observed
from pymc_razor.numerics.core.target import Target
from pymc_razor.planning.likelihood import OutcomeLikelihood
from pymc_razor.planning.truths import PilotTruth, ScalarTruth, Shape, Truth, VectorTruth, draw
from pymc_razor.planning.variable_divergence import outcome_likelihood, refuse_other_kind

# Values in all the data sets of one size, and in one call of a program.
MOST_VALUES, LARGEST_CALL = 10**8, 2**21


@dataclass(frozen=True)
class DataSets:
    """Many data sets of one observed variable."""

    outcomes: Array
    """With axes for the data set, the repeat of the design, the rows and the outcome."""
    counts: Array
    """How often each outcome counts, without the outcome's own axis."""


def _broadcast_draws(truth: ScalarTruth | VectorTruth, shape: Shape, count: int, rng: np.random.Generator) -> Array:
    """Independent draws that fill arrays of a shape to which the truth's own broadcasts."""
    own = (1,) * (len(shape) - len(truth.shape)) + truth.shape
    copies = [whole // part for whole, part in zip(shape, own, strict=True)]
    draws = draw(truth, count * int(np.prod(copies)), rng).reshape(count, *copies, *own)
    order = [1 + axis + len(shape) * side for axis in range(len(shape)) for side in (0, 1)]
    return draws.transpose(0, *order).reshape(count, *shape)


def _ranks(sets: int, count: int, rng: np.random.Generator) -> Array:
    return rng.permuted(np.tile(np.arange(count), (sets, 1)), axis=1)


def _resampled(rows: int, width: int, entries: Array, rng: np.random.Generator) -> Array:
    """How often each entry of a table is taken, if whole rows are drawn with replacement and the last is cut short."""
    counts = rng.multinomial(entries // width, np.full(rows, 1 / rows))[..., None].repeat(width, axis=2)
    last, sets = rng.integers(rows, size=len(entries)), np.arange(len(entries))
    counts[sets, last] += _ranks(len(entries), width, rng) < (entries % width)[:, None]
    return counts.reshape(len(entries), -1)


class ObservedInBoth:
    """A variable that two models observe, with each one's likelihood of the same rows."""

    def __init__(self, posteriors: Sequence[Posterior], name: str, truth: Truth) -> None:
        def build(varies: Shape) -> list[OutcomeLikelihood]:
            return [
                outcome_likelihood(posterior.model_graph, posterior.names, own, truth, varies)
                for posterior, own in zip(posteriors, seen, strict=True)
            ]

        seen: list[Observed] = [next(v for v in p.model_graph.observed if v.name == name) for p in posteriors]
        core = getattr(seen[0].rv.owner.op, "ndim_supp", None) or 0
        first, second = build(() if isinstance(truth, PilotTruth) else truth.shape[: len(truth.shape) - core])
        if first.core != second.core or first.is_discrete != second.is_discrete:
            raise DataMismatchError(f"The outcomes of {name!r} are of different kinds in the two models.")
        if not isinstance(truth, PilotTruth):
            refuse_other_kind(first, truth.is_discrete)
        self.likelihoods = (
            [first, second] if first.rows == second.rows else build(np.broadcast_shapes(first.rows, second.rows))
        )
        self.name, self.truth, self.entries = name, truth, int(np.prod(first.rows)) * first.copies

    def draw(self, entries: Array, rng: np.random.Generator, pilot_seed: int) -> DataSets:
        """A data set for each number of `entries`: whole repeats of the design, and a random choice of its rows."""
        likelihood, truth, sets = self.likelihoods[0], self.truth, len(entries)
        design, shape, rows = (
            likelihood.seen.data.shape,
            likelihood.rows + likelihood.core,
            int(np.prod(likelihood.rows)),
        )
        repeats = truth.data.size // int(np.prod(shape)) if isinstance(truth, PilotTruth) else -(-entries.max() // rows)
        if sets * repeats * np.prod(shape) > MOST_VALUES:
            raise RazorError(
                f"{sets:,} data sets with {repeats * rows:,} values of {self.name!r} are beyond the limit of "
                f"{MOST_VALUES:,} values. Use fewer `simulations` or a smaller `n`, or use razor."
            )
        if isinstance(truth, PilotTruth):
            pilot = truth.outcomes(design, shape, likelihood.is_discrete)
            outcomes = np.broadcast_to(pilot, (sets, *pilot.shape))
            # Where each entry of the pilot data has gone among the outcomes.
            core, numbers = int(np.prod(likelihood.core)), np.arange(truth.data.size).reshape(truth.data.shape)
            places = PilotTruth(numbers).outcomes(design, shape, True).ravel()[::core] // core
            width = int(np.prod(design[1 : len(likelihood.rows)])) if truth.data.ndim > 1 else 1
            counts = _resampled(len(places) // width, width, entries, np.random.default_rng(pilot_seed))[:, places]
        else:
            outcomes = _broadcast_draws(truth, shape, sets * repeats, rng).reshape(sets, repeats, *shape)
            counts = _ranks(sets, rows, rng)[:, None] + rows * np.arange(repeats)[:, None] < entries[:, None, None]
        counts = counts.reshape(sets, repeats, *likelihood.rows).astype(float)
        return DataSets(outcomes.astype("int64" if likelihood.y.dtype.startswith("int") else float), counts)


def rows_for(sizes: Array, variables: Sequence[ObservedInBoth], count: float) -> list[int]:
    """The entries of all the variables that make each sample size, if the design counts as `count` observations."""
    step = count / sum(variable.entries for variable in variables)
    if not np.allclose(rows := np.maximum(np.round(sizes / step), 1), sizes / step, rtol=1e-9, atol=0):
        raise RazorError(
            f"One observed value counts as {step:g} observations, so `n` must hold multiples of that. For other sizes, "
            "write the model with one value for each observation, as with Bernoulli in place of Binomial."
        )
    return rows.astype(int).tolist()


def draw_data_sets(
    variables: Sequence[ObservedInBoth], rows: int, sets: int, rng: np.random.Generator
) -> list[DataSets]:
    """Each variable gets its share of the `rows`. If those are not whole, the rest are drawn from the whole design."""
    design = np.array([variable.entries for variable in variables])
    entries, rest = np.tile(rows * design // design.sum(), (sets, 1)), rows % design.sum()
    if (rows * design % design.sum()).any():
        entries = rows // design.sum() * design + rng.multivariate_hypergeometric(design, rest, sets)
    # With one seed, pilot data of the same length are resampled in the same rows, and so stay paired.
    seed = int(rng.integers(2**63))
    return [variable.draw(own, rng, seed) for variable, own in zip(variables, entries.T, strict=True)]


def observed_in_both(posteriors: Sequence[Posterior], truths: Mapping[str, Truth]) -> list[ObservedInBoth]:
    shapes = [{seen.name: seen.data.shape for seen in p.model_graph.observed} for p in posteriors]
    if shapes[0] != shapes[1]:
        raise DataMismatchError(
            f"The models have different designs: one observes {shapes[0]} and the other {shapes[1]}. Give their "
            "observed variables the same names and shapes."
        )
    for posterior in posteriors:
        if not set(posterior.likelihood_terms) <= set(posterior.model_graph.terms.values()):
            raise UnsupportedModelError("A CAR, ICAR or LKJ likelihood has no independent rows. Use MvNormal.")
    return [ObservedInBoth(posteriors, name, truths[name]) for name in shapes[0]]


class ManyPosteriors:
    """One model's posterior for each of many data sets, compiled once."""

    def __init__(
        self, posterior: Posterior, likelihoods: Sequence[OutcomeLikelihood], data: Sequence[DataSets]
    ) -> None:
        model_graph, self.posterior, terms = posterior.model_graph, posterior, []
        self._inputs: dict[Tensor, Array] = {}
        for likelihood, own in zip(likelihoods, data, strict=True):
            outcomes, counts = (pt.tensor(dtype=x.dtype.name, shape=x.shape[1:]) for x in (own.outcomes, own.counts))
            values = likelihood.at(likelihood.logp, outcomes)
            self._inputs[outcomes] = own.outcomes
            if not (own.counts == 1).all():
                self._inputs[counts], values = own.counts, pt.switch(counts > 0, counts * values, 0)
            terms.append(pt.broadcast_to(values, own.counts.shape[1:]).sum())
        cuts = [model_graph.terms[name] for name in model_graph.potentials if name not in posterior.prior_potentials]
        self._terms = terms + cuts
        self._examples = {symbol: values[0] for symbol, values in self._inputs.items()}

    def one(self, index: int) -> Posterior:
        """The posterior of one data set, as `integrate` takes it."""
        data = {symbol: pt.constant(values[index], dtype=symbol.dtype) for symbol, values in self._inputs.items()}
        terms = fold(substitute(self._terms, data), self.posterior.model_graph.examples)
        return self.posterior.with_likelihood(*terms)

    @cached_property
    def _programs(self) -> list[Program]:
        compiled = self.posterior.own
        coordinates = compiled.coordinates
        graphs = stabilise([total([compiled.prior_graph, *coordinates.express(self._terms)])])
        examples, axes = coordinates.examples | self._examples, list(coordinates.examples)
        programs = [Program(examples, graphs)]
        try:
            return programs + ([Program(examples, graphs, gradient="careful", of=axes)] if axes else [])
        except (TypeError, NotImplementedError):  # PyTensor raises these for a derivative that it lacks.
            return programs

    def _run(self, program: Program, x: Array) -> list[Array]:
        size, found = sum(values[0].size for values in self._inputs.values()), []
        for part in np.array_split(x, min(len(x), 1 + len(x) * size // LARGEST_CALL)):
            index, split = part[:, -1].astype(int), self.posterior.own.coordinates.split
            found.append(program(*split(part[:, :-1]), *(values[index] for values in self._inputs.values())))
        return [np.concatenate(column) for column in zip(*found, strict=True)]

    def target(self) -> Target:
        """The log prior plus the log likelihood. The last coordinate is the number of the data set."""

        def gradient(x: Array) -> tuple[Array, Array]:
            values, *parts = self._run(self._programs[1], x)
            return values, np.hstack([*(part.reshape(len(x), -1) for part in parts), np.zeros((len(x), 1))])

        plain = Target(self.posterior.own.coordinates.dim + 1, lambda x: self._run(self._programs[0], x)[0])
        return replace(plain, gradient=gradient) if len(self._programs) > 1 else plain
