"""Sorting the entries of a base into kinds, each of which needs only one quadrature for all its terms."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt

from pymc_razor.array_types import Array, Tensor
from pymc_razor.priors.maxent.additive import Atom, NotAdditive, atom_of, graph_of, run_on_forms
from pymc_razor.priors.maxent.functions import Function, Law
from pymc_razor.priors.maxent.sampling import base_draws

# Outcomes at which the terms are checked against the graphs.
AUDITED = 8


@dataclass(frozen=True)
class Kind:
    """The entries that share a base, and the functions of which their terms are linear combinations."""

    columns: Function
    entries: Array
    loadings: Array
    """For each entry, the matrix from the functions to the sums."""


def kinds_of(law: Law, graphs: Sequence[Tensor], most: float = np.inf) -> tuple[list[Kind], Array]:
    """The kinds of entry in a base of independent entries, and the constant part of each sum."""
    if law.log_densities.ndim != len(law.shape):
        raise NotAdditive
    densities, *sums = run_on_forms([law.log_densities, *graphs], law.x)
    terms: list[dict[Atom, Array]] = [defaultdict(lambda: np.zeros(len(sums))) for _ in range(law.size)]
    for i, form in enumerate(sums):
        for (entry, atom), coefficient in form.item().terms.items():
            terms[entry][atom][i] = coefficient
    groups = defaultdict(list)
    for entry, density in enumerate(np.broadcast_to(densities, law.shape).ravel()):
        if any(other != entry for other, _ in density.terms):
            raise NotAdditive
        groups[atom_of(density), tuple(terms[entry]) or ((),)].append(entry)
    if len(groups) > most:
        raise NotAdditive
    kinds, x = [], pt.dscalar("x")
    for (density, atoms), entries in groups.items():
        columns = Function(x, [graph_of(atom, x).astype("float64") for atom in (density, *atoms)])
        loadings = np.array([[terms[entry][atom] for atom in atoms] for entry in entries]).transpose(0, 2, 1)
        kinds.append(Kind(columns, np.array(entries), loadings))
    offset = np.array([float(form.item().constant) for form in sums])
    if not _holds(law, graphs, kinds, offset):
        raise NotAdditive
    return kinds, offset


def terms_of(kinds: Sequence[Kind], x: Array) -> Array:
    """For raveled outcomes, each entry's log density and then its term of each sum, on a last axis."""
    terms = np.empty((*x.shape, 1 + kinds[0].loadings.shape[1]))
    for kind in kinds:
        values = kind.columns(x[:, kind.entries].ravel()).reshape(len(x), len(kind.entries), -1)
        terms[:, kind.entries, 0] = values[..., 0]
        terms[:, kind.entries, 1:] = np.einsum("ekm,rem->rek", kind.loadings, values[..., 1:])
    return terms


def _holds(law: Law, graphs: Sequence[Tensor], kinds: Sequence[Kind], offset: Array) -> bool:
    """The audit: at a few outcomes, the graphs as they stand against the sums of their terms."""
    rng = np.random.default_rng(0)
    x = base_draws(law, AUDITED, rng).reshape(-1, law.size)
    if not len(x):
        x = rng.integers(2, size=(AUDITED, law.size)) if law.is_discrete else rng.random((AUDITED, law.size))
    terms = terms_of(kinds, x)
    misses = np.abs(law.columns(graphs)(x) - terms.sum(axis=1) - np.r_[0, offset])
    return not np.any(misses > 1e-6 * (np.abs(terms).sum(axis=1) + np.abs(np.r_[1, offset])) + 1e-12)
