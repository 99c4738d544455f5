"""Each audit catches a wrong shortcut that is planted for it, and the slower route gives the right answer."""

import itertools

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from scipy import special, stats

import pymc_razor as pmr
from pymc_razor.compat import PullbackOp
from pymc_razor.compiler.rules import elementwise
from pymc_razor.model.posterior import compiled, constants
from pymc_razor.model.posterior.building import posterior_of
from pymc_razor.model.reading import model_graph
from pymc_razor.numerics.core.budget import Budget
from pymc_razor.numerics.core.proposals import SearchDensity
from pymc_razor.numerics.core.target import Target
from pymc_razor.numerics.integration import stretches
from pymc_razor.numerics.sampling import smc
from pymc_razor.numerics.sampling.moves import Path
from tests.awkward import CASES, Y, gaussian
from tests.judging import QUIET, assert_right, flags, log_integral, run_smc

pytestmark = pytest.mark.slow


def test_a_wrong_rule_in_the_compiler(monkeypatch, caplog):
    caplog.set_level("INFO", "pymc_razor")
    monkeypatch.setitem(elementwise._SCALAR, "Sinh", lambda x: 1.01 * np.sinh(x))
    with pm.Model() as model:
        pm.Normal("y", pt.sinh(pm.Normal("b")), 0.1, observed=3.0)
    exact = log_integral(lambda b: stats.norm.logpdf(b) + stats.norm.logpdf(3, np.sinh(b), 0.1), (1, 3))
    assert_right(pmr.evidence(model, **QUIET), exact)
    assert "PyTensor's own is used" in caplog.text


def test_a_rewrite_that_is_wrong_only_where_it_hides_the_posterior(monkeypatch):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("b"), 1, observed=1.0)

    def with_a_wall(graphs, examples):
        return [graphs[0], graphs[1] + pt.switch(next(iter(examples)) > 1, -30.0, 0.0)]

    monkeypatch.setattr(compiled, "in_logarithms", with_a_wall)
    assert_right(pmr.evidence(model, **QUIET), stats.norm.logpdf(1, 0, 2**0.5))


def test_a_wrong_reading_of_a_constant(monkeypatch):
    monkeypatch.setattr(model_graph, "with_safe_powers", lambda graphs: [graph + 0.01 for graph in graphs])
    with pm.Model() as model:
        pm.Normal("y", 0, 1, observed=Y)
    assert pmr.evidence(model, **QUIET).log_evidence == pytest.approx(stats.norm.logpdf(Y).sum())


def test_a_density_that_changes_from_call_to_call():
    calls = itertools.count()

    class Drifting(Op):
        def make_node(self, x):
            return Apply(self, [x], [x.type()])

        def perform(self, node, inputs, outputs):
            outputs[0][0] = np.asarray(inputs[0] + 0.01 * (next(calls) % 7))

    with pm.Model() as model:
        pm.Normal("y", Drifting()(pm.Bernoulli("k", 0.5).astype("float64")), 1, observed=Y)
    with pytest.warns(pmr.ReliabilityWarning):
        assert "density" in flags(pmr.evidence(model, budget=2000, **QUIET))


def test_rounding_is_not_taken_for_a_wrong_density():
    for name in ("ordered_logistic_with_an_outlier", "timestamps", "probit_with_guessing"):
        own, rng = posterior_of(CASES[name]()[0]).sampling, np.random.default_rng(0)
        with np.errstate(all="ignore"):
            assert own.gap(own.search_density.sample(12, rng)) == 0


def test_a_wrong_gradient():
    class Copy(PullbackOp):
        def make_node(self, x):
            return Apply(self, [x], [x.type()])

        def perform(self, node, inputs, outputs):
            outputs[0][0] = inputs[0].copy()

        def pullback(self, inputs, outputs, cotangents):
            return [cotangents[0] / 2]

    with pm.Model() as model:
        pm.Normal("y", Copy()(pm.Normal("b")), 1, observed=Y)
    assert posterior_of(model).sampling.target.gradient is None
    assert_right(pmr.evidence(model, method="series", **QUIET), gaussian(Y, np.eye(5) + 1))


def test_a_sampler_that_does_not_follow_its_density(monkeypatch):
    def model_of():
        with pm.Model() as model:
            pm.Normal("y", pm.Gumbel("b", 0, 1) + pm.Bernoulli("k", 0.5), 0.2, observed=2.0)
        return model

    assert posterior_of(model_of()).sampling.clues.prior() is not None
    wider = classmethod(lambda cls, rng, mu, beta, size: rng.gumbel(mu, 1.3 * beta, size))
    monkeypatch.setattr(type(pm.Gumbel.dist(0, 1).owner.op), "rng_fn", wider)
    assert posterior_of(model_of()).sampling.clues.prior() is None
    parts = [
        log_integral(lambda b, k=k: stats.gumbel_r.logpdf(b) + stats.norm.logpdf(2, b + k, 0.2), (-1, 4))
        for k in (0, 1)
    ]
    assert_right(pmr.evidence(model_of(), **QUIET), special.logsumexp(parts) - np.log(2))


def test_a_wrong_constant_for_a_prior(monkeypatch):
    monkeypatch.setattr(constants, "_closed_form", lambda *_: pt.constant(np.log(5.0)))
    with pm.Model() as model:
        pm.Normal("x", shape=3, transform=pm.distributions.transforms.ordered, initval=[-1, 0, 1])
    assert_right(pmr.evidence(model, **QUIET), 0.0)


def test_counts_that_are_read_as_continuous(monkeypatch):
    monkeypatch.setattr(model_graph, "takes_whole_values", lambda rv: False)
    with pytest.raises(pmr.UnsupportedModelError, match="'k' integrates to"):
        pmr.evidence(CASES["mixture_of_truncated_counts"]()[0], **QUIET)


def test_a_constrained_prior_whose_integral_misses_a_spike(monkeypatch):
    monkeypatch.setattr(compiled, "spikes", lambda *_: None)
    density = posterior_of(CASES["constrained_spike_and_slab"]()[0])
    assert density.mass.error <= 0.05
    assert density.mass.log_value == pytest.approx(np.log(0.75), abs=4 * density.mass.error)


def test_a_search_that_misses_the_peak_of_the_data(monkeypatch):
    """The audit, and the slices and samplers that would also reach it, are switched off to show that they find it."""
    model, exact = CASES["data_overrule_a_narrow_hyperprior"]()
    assert_right(pmr.evidence(model, **QUIET), exact)
    monkeypatch.setattr("pymc_razor.numerics.search.far_peaks.data_peaks", lambda target, *_: np.empty((0, target.dim)))
    monkeypatch.setattr("pymc_razor.numerics.integration.survey.ridges", lambda *_: [])
    monkeypatch.setattr("pymc_razor.numerics.integration.checks.HIGHER", np.inf)
    assert pmr.evidence(model, **QUIET).log_evidence < exact - 1


def test_a_wall_that_rounding_made(monkeypatch):
    monkeypatch.setattr(compiled, "in_logarithms", lambda graphs, examples: graphs)
    with pytest.warns(pmr.ReliabilityWarning):
        assert "float_range" in flags(pmr.evidence(CASES["probit_by_erf"]()[0], **QUIET))


def test_weights_with_a_heavy_tail():
    start, target = (
        SearchDensity(np.zeros(1), np.full(1, 0.2), dof=20),
        Target(1, lambda x: stats.cauchy.logpdf(x[:, 0])),
    )
    budget, rng = Budget(), np.random.default_rng(0)
    with np.errstate(all="ignore"):
        result = run_smc(Path(start, target), smc.pilot(Path(start, target), budget, rng, share=1e-9), 0.3, rng)
    assert "pareto_k" in flags(result)


def test_heavy_tails_that_the_scan_misses(monkeypatch):
    monkeypatch.setattr(stretches, "heavy_tails", lambda *_: None)
    with pm.Model() as model:
        pm.StudentT("b", nu=0.3)
    assert_right(pmr.evidence(model, method="smc", **QUIET), 0.0)


def test_digits_lost_below_the_smallest_normal_number_are_not_taken_for_a_wrong_density():
    """Where the rate times the censoring time is about 730, PyMC's own survival function has few digits left."""
    with pm.Model() as model:
        pm.Censored("t", pm.Exponential.dist(pm.Gamma("rate", 2, 1)), None, 100.0, observed=[50.0, 100.0])
    with np.errstate(all="ignore"):
        assert posterior_of(model).sampling.gap(np.log([[0.01], [7.35], [7.42]])) == 0
