"""Sparse patterns, factors and sums over chains, against dense algebra and enumeration."""

import itertools

import numpy as np
import pytest
from scipy import sparse, special

from pymc_razor.numerics.laplace.assembly import Assembly
from pymc_razor.numerics.laplace.banded import BandFactor
from pymc_razor.numerics.laplace.markov import draw_path, log_sum_over_paths
from pymc_razor.numerics.laplace.sparsity import TooDense, colour_columns, find_pattern


def random_design(seed):
    """Rows that each read a few neighbouring values, one level of a second factor, and some shared coefficients."""
    rng = np.random.default_rng(seed)
    sizes, rows = [rng.integers(5, 90), rng.integers(1, 6), rng.choice([1, 8])], 120
    near = np.abs(np.arange(sizes[0]) - rng.integers(sizes[0], size=(rows, 1))) < rng.integers(1, 3)
    design = np.hstack([near, np.eye(sizes[1])[rng.integers(sizes[1], size=rows)], np.ones((rows, sizes[2]))])
    return rng, np.vstack([design, np.eye(sum(sizes))]) > 0, np.repeat(np.arange(3), sizes)


@pytest.mark.parametrize("seed", range(8))
def test_a_pattern_is_found_and_coloured(seed):
    _, design, _ = random_design(seed)
    pattern = find_pattern(lambda masks: masks @ design.T, *design.shape)
    np.testing.assert_array_equal(pattern.toarray(), design)
    colours = colour_columns(pattern)
    assert (design @ np.eye(colours.max() + 1)[colours]).max() == 1
    with pytest.raises(TooDense):
        find_pattern(lambda masks: masks @ design.T, *design.shape, 2)


def design_with_a_head(seed):
    """A map with an independent effect for each area, or two large factors of which each row meets few levels."""
    rng, areas = np.random.default_rng(seed), np.eye(400)
    shared = np.ones((400, rng.choice([1, 8])))
    if seed < 4:
        borders = np.vstack([(areas + np.eye(400, k=step))[:-step] for step in (1, 20)])
        design = np.block([[areas, areas, shared], [borders, 0 * borders, np.zeros((len(borders), shared.shape[1]))]])
    else:
        design = np.vstack([np.hstack([areas, areas[rng.integers(120, size=400), :120], shared]) for _ in range(3)])
    labels = np.repeat(np.arange(3), [400, design.shape[1] - 400 - shared.shape[1], shared.shape[1]])
    return rng, np.vstack([design, np.eye(len(labels))]) > 0, labels


@pytest.mark.parametrize("make", [random_design, design_with_a_head])
@pytest.mark.parametrize("seed", range(8))
def test_the_factor_is_that_of_the_dense_product(seed, make):
    rng, design, labels = make(seed)
    rows, size = design.shape
    links = np.eye(rows) + (seed % 2) * (make is random_design) * (np.eye(rows, k=1) + np.eye(rows, k=-1)) * (
        np.minimum(*np.indices((rows,) * 2)) < 9
    )
    jacobians = design * rng.normal(size=(3, rows, size))
    hessians = np.array([links * 0.3 + scale * np.eye(rows) for scale in (1, -9, 2)])
    low_rank = rng.normal(size=(3, 2, size)) if seed % 4 > 1 else None
    assembly = Assembly(sparse.csr_array(design), sparse.csr_array(links > 0), labels)
    assert (assembly.layout.head > 0) == (make is design_with_a_head)
    entries = assembly(assembly.jacobian_masks @ jacobians.mT, assembly.hessian_masks @ hessians)
    with np.errstate(all="ignore"):
        factor = BandFactor(assembly.layout, entries, low_rank)
        solved = factor.colour(factor.whiten(gradients := rng.normal(size=(3, size))))
        np.testing.assert_allclose(factor.uncolour(factor.colour(gradients))[::2], gradients[::2], atol=1e-7)
    dense = (jacobians.mT @ hessians @ jacobians + (0 if low_rank is None else low_rank.mT @ low_rank))[::2]
    assert np.isnan(factor.log_det[1]), "The second matrix is not positive definite, and must not spoil the third."
    np.testing.assert_allclose(2 * factor.log_det[::2], np.linalg.slogdet(dense)[1], rtol=1e-8)
    np.testing.assert_allclose((dense @ solved[::2, :, None])[..., 0], gradients[::2], atol=1e-6)


@pytest.mark.parametrize("links", [1, 4, 5])
def test_a_chain_is_summed_and_drawn_as_its_paths_are(links):
    rng = np.random.default_rng(links)
    factors = np.where(np.eye(3, k=-2), -np.inf, rng.normal(size=(links, 3, 3)))
    paths = np.array(list(itertools.product(range(3), repeat=links + 1)))
    logs = factors[np.arange(links), paths[:, :-1], paths[:, 1:]].sum(axis=1)
    with np.errstate(divide="ignore"):
        assert log_sum_over_paths(factors[None])[0] == pytest.approx(special.logsumexp(logs))
    draws = draw_path(np.broadcast_to(factors, (20_000, *factors.shape)), rng)
    np.testing.assert_allclose(draws.T @ draws / 20_000, paths.T * special.softmax(logs) @ paths, atol=0.05)
