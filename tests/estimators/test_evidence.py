"""The estimators on models with known answers."""

import _thread
import signal
import threading

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import xarray as xr
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from scipy import special, stats

import pymc_razor as pmr
from pymc_razor.execution import progress
from pymc_razor.model.posterior.building import posterior_of
from tests import cases
from tests.judging import METHODS, QUIET, assert_right, log_integral

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("case", cases.REGULAR)
def test_regular_models(case):
    model, exact = case()
    for method in METHODS:
        result = pmr.evidence(model, method=method, **QUIET)
        assert result.method == method
        assert_right(result, exact)


@pytest.mark.parametrize("case", cases.HARD)
def test_hard_posteriors(case):
    model, exact = case()
    for method in ("smc", "auto"):
        assert_right(pmr.evidence(model, method=method, **QUIET), exact)


@pytest.mark.parametrize(
    "case, options",
    [
        (cases.normal_mean, {"prior_sd": 1e6}),
        (cases.normal_mean, {"unit": 1e-9}),
        (cases.normal_mean, {"prior_sd": 0.01}),
        (cases.normal_mean, {"initval": 7.0}),
        (cases.calendar_years, {}),
        (cases.vague_normal_gamma, {}),
        (cases.hierarchy, {"groups": 30, "size": 20, "spread": 0.05}),
        (cases.hierarchy, {"groups": 12, "size": 50, "spread": 2.0}),
        (cases.hierarchy, {"groups": 12, "size": 20, "spread": 1.0, "centred": False}),
        (cases.regression, {"dim": 100, "rows": 150}),
    ],
)
def test_extreme_scales_and_sizes(case, options, all_sampled):
    model, exact = case(**options)
    assert_right(pmr.evidence(model, method="smc", **QUIET), exact)


@pytest.mark.parametrize("method", METHODS)
class TestKindsOfModel:
    def test_a_potential_as_the_likelihood(self, method):
        with pm.Model() as model:
            rate = pm.Gamma("rate", 2, 1)
            pm.Potential("likelihood", 15 * pt.log(rate) - 7 * rate)
        assert_right(pmr.evidence(model, method=method, **QUIET), special.gammaln(17) - 17 * np.log(8))

    def test_imputed_counts(self, method):
        with pm.Model() as model:
            pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=[3, np.nan, 5])
        result = pmr.evidence(model, method=method, **QUIET)
        assert_right(result, special.gammaln(10) - 10 * np.log(3) - np.log(6 * 120))
        assert float(result.idata["posterior"]["y"][..., 1].mean()) == pytest.approx(10 / 3, abs=0.2)

    def test_an_imputed_predictor(self, method):
        with pm.Model() as model:
            pm.Normal("y", pm.Normal("x", observed=[0.5, np.nan]), observed=[1.0, 2.0])
        exact = 2 * stats.norm.logpdf(0.5) + stats.norm.logpdf(2, 0, np.sqrt(2))
        assert_right(pmr.evidence(model, method=method, **QUIET), exact)

    def test_no_free_variables(self, method):
        with pm.Model() as model:
            pm.Binomial("y", 20, 0.25, observed=4)
        result = pmr.evidence(model, method=method, **QUIET)
        assert (result.log_evidence, result.error) == pytest.approx((stats.binom.logpmf(4, 20, 0.25), 0), abs=1e-6)

    def test_an_angle_near_the_cut_of_its_circle(self, method):
        y = np.random.default_rng(0).vonmises(np.pi, 3, 20)
        with pm.Model() as model:
            pm.VonMises("y", pm.VonMises("mu", 1, 0.5), 3, observed=y)
        resultant = abs(0.5 * np.exp(1j) + 3 * np.exp(1j * y).sum())
        exact = np.log(special.i0(resultant) / special.i0(0.5)) - 20 * np.log(2 * np.pi * special.i0(3))
        assert_right(pmr.evidence(model, method=method, **QUIET), exact)

    def test_a_black_box_without_a_gradient(self, method):
        class Square(Op):
            def make_node(self, x):
                return Apply(self, [x], [x.type()])

            def perform(self, node, inputs, outputs):
                outputs[0][0] = np.asarray(inputs[0] ** 2)

        with pm.Model() as model:
            pm.Potential("likelihood", -4 * Square()(pm.Normal("x", shape=2)).sum())
        assert_right(pmr.evidence(model, method=method, **QUIET), -np.log(9))


def test_a_vague_gamma_prior():
    y = np.array([2, 4, 3])
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 0.001, 0.001), observed=y)
    exact = special.gammaln(9.001) - special.gammaln(0.001) + 0.001 * np.log(0.001) - 9.001 * np.log(3.001)
    assert_right(pmr.evidence(model, method="smc", **QUIET), exact - special.gammaln(y + 1).sum())


def test_a_loop_in_the_graph():
    y = np.array([0.9, 0.7, 0.8, 0.5])
    with pm.Model() as model:
        path, _ = pytensor.scan(
            lambda x, r: r * x, outputs_info=np.float64(1), non_sequences=pm.Beta("r", 2, 2), n_steps=4
        )
        pm.Normal("y", path, 0.2, observed=y)

    def log_joint(r):
        return stats.beta.logpdf(r, 2, 2) + stats.norm.logpdf(y, r[:, None] ** np.arange(1, 5), 0.2).sum(axis=1)

    assert_right(pmr.evidence(model, **QUIET), log_integral(log_joint, (0, 1)))


@pytest.mark.parametrize("method", ["auto", "smc"])
def test_starts_point_at_a_narrow_mode(method):
    """A needle holds half of the mass, and no search would find it."""
    with pm.Model() as model:
        x = pm.Normal("x", shape=2)
        pm.Potential("needle", pt.softplus(pm.logp(pm.Normal.dist(1, 1e-5), x).sum() - stats.norm.logpdf([1, 1]).sum()))
    assert_right(pmr.evidence(model, method=method, starts=[{"x": [1, 1 + 1e-5]}], **QUIET), np.log(2))


@pytest.mark.parametrize("method", ["smc", "bridge"])
def test_precision_is_reached(method):
    model, exact = cases.regression()
    result = pmr.evidence(model, method=method, precision=0.001, **QUIET)
    assert result.error <= 0.001
    assert_right(result, exact)


def test_precision_covers_the_volume_too():
    with pm.Model() as model:
        p = pt.special.softmax(pt.concatenate([pm.Flat("t", shape=2), [0.0]]), axis=0)
        pm.Multinomial("y", 30, p, observed=[9, 14, 7])
    result = pmr.evidence(pmr.jeffreys(model, random_seed=1), precision=0.0003, **QUIET)
    assert result.error <= 0.0003
    assert_right(result, stats.dirichlet_multinomial.logpmf([9, 14, 7], [0.5] * 3, 30))


@pytest.mark.parametrize("method", ["smc", "bridge"])
def test_a_seed_repeats_whatever_the_container_or_the_cores(method):
    def run(y, **options):
        with pm.Model() as model:
            pm.Normal("y", pm.Normal("mu"), pm.HalfNormal("sigma"), observed=y)
        return pmr.evidence(model, method=method, **QUIET | options)

    y = [1, 0, 3, 2] * 20
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    others = [np.array(y), np.array(y, "float32"), pd.Series(y), xr.DataArray(y)]
    assert all(run(other) == run(y, cores=2) for other in others)
    assert run(y, random_seed=2).log_evidence != run(y).log_evidence
    np.testing.assert_array_equal(np.random.get_state()[1], state)  # noqa: NPY002


def test_the_density_is_reused_until_the_data_change():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), observed=pm.Data("data", [1.0]))
    assert posterior_of(model) is posterior_of(model)
    model.set_data("data", np.array([3.0]))
    assert_right(pmr.evidence(model, **QUIET), stats.norm.logpdf(3, 0, np.sqrt(2)))


def test_draws_carry_labels_and_deterministics():
    with pm.Model(coords={"arm": ["a", "b"]}) as model:
        p = pm.Beta("p", 1, 1, dims="arm")
        pm.Deterministic("gap", p[1] - p[0])
        pm.Binomial("y", 18, p, observed=[4, 14], dims="arm")
    posterior = pmr.evidence(model, method="smc", **QUIET).idata["posterior"]
    assert float(posterior["p"].sel(arm="b").mean()) == pytest.approx(0.75, abs=0.01)
    assert float(posterior["gap"].mean()) == pytest.approx(0.5, abs=0.015)


def test_progress_is_shown_only_when_asked_for(capsys, monkeypatch):
    monkeypatch.setattr(progress, "SECONDS_BEFORE_SHOWING", 0)
    pmr.evidence(cases.normal_mean()[0], **QUIET)
    assert capsys.readouterr().err == ""
    pmr.compare({"[bold]name": cases.normal_mean()[0]})
    assert "[bold]name: done" in capsys.readouterr().err


def test_an_interrupt_stops_the_run_and_leaves_the_model_usable(request):
    # A process that a script starts in the background ignores interrupts.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))
    model, exact = cases.regression()
    before = pmr.evidence(model, **QUIET)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.3, _thread.interrupt_main).start()
        pmr.evidence(model, method="smc", precision=1e-5, budget=1e8, **QUIET)
    assert pmr.evidence(model, **QUIET) == before
    assert_right(before, exact)


@pytest.mark.parametrize(
    "options, error, message",
    [
        ({"method": "laplace"}, pmr.RazorError, "'series'"),
        ({"precision": -1}, pmr.RazorError, "precision"),
        ({"precision": "fine"}, TypeError, "precision"),
        ({"budget": 0}, pmr.RazorError, "budget"),
        ({"cores": 1.5}, pmr.RazorError, "cores"),
        ({"idata": [1.0]}, TypeError, "idata"),
        ({"prior_potentials": ["mu"]}, pmr.RazorError, "not a Potential"),
        ({"starts": [{"nu": 1}]}, pmr.RazorError, "'nu'"),
        ({"starts": [{"mu": [1, 2]}]}, pmr.RazorError, "shape"),
        ({"starts": [1.0]}, TypeError, "list of points"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        pmr.evidence(cases.normal_mean()[0], **options)


@pytest.mark.parametrize(
    "body, message",
    [
        (lambda m: pm.Normal("y", m, observed=[1.0, -np.inf]), "'y' hold 1 infinite"),
        (lambda m: pm.Normal("y", m * np.array([1, np.nan]), observed=[1.0, 2.0]), "'y' gives nan and reads"),
        (lambda m: pm.Normal("y", m * np.ones(3) + pm.Data("x", np.ones(2)), observed=[1.0, 2, 3]), "shapes"),
        (lambda m: pm.Normal("y", m, -pt.exp(m), observed=[1.0]), "parameters are invalid"),
        (lambda m: pm.Normal("y", m, observed=[1.0], total_size=9), "'y' uses a minibatch"),
        (lambda m: pm.Normal("y", m, observed=pm.Minibatch(np.ones(9), batch_size=3), total_size=9), "minibatch"),
        (lambda m: pm.Simulator("y", lambda rng, m, size: rng.normal(m, size=size), m, observed=[1.0]), "Simulator"),
        (lambda m: pm.Normal("y", m + pm.Normal.dist(), observed=[1.0]), "'y' depends on a random"),
        (lambda m: pm.Dirichlet("many", np.ones(20_000)), "limit is 10,000"),
        (lambda m: pm.Normal("vast", shape=(10**6, 10**6)), "limit is 250,000"),
    ],
)
def test_bad_models(body, message):
    with pm.Model() as model:
        body(pm.Normal("m"))
    with pytest.raises(pmr.RazorError, match=message):
        pmr.evidence(model, **QUIET)


@pytest.mark.parametrize("method", ["auto", "smc"])
@pytest.mark.parametrize("dim, slab", [(1, 0.5), (3, 0.1), (6, 0.9)])
def test_a_slab_under_a_spike_is_not_lost(dim, slab, method):
    """There is one smooth peak, and the slab's mass lies hundreds of its widths away."""
    with pm.Model() as model:
        x = pm.Normal("x", 0, 3, shape=dim)
        parts = [
            np.log(share) + pm.logp(pm.Normal.dist(0, sd), x).sum() for share, sd in [(1 - slab, 0.003), (slab, 1)]
        ]
        pm.Potential("likelihood", pt.logaddexp(*parts))
    exact = np.log([1 - slab, slab] @ stats.norm.pdf(0, 0, np.hypot(3, [0.003, 1])) ** dim)
    assert_right(pmr.evidence(model, method=method, **QUIET), exact)


@pytest.mark.parametrize("method", ["smc", "bridge"])
@pytest.mark.parametrize("groups, size", [(8, 1), (5, 400)])
def test_a_funnel_that_cannot_be_recentred_is_opened_out(groups, size, method, all_sampled):
    model, exact = cases.hierarchy(groups=groups, size=size, spread=0, opaque=True)
    assert_right(pmr.evidence(model, method=method, **QUIET), exact)
