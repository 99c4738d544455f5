"""Latent values are integrated out by the right rule, and what only looks like a rule's kind still comes out right."""

import logging

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pymc_razor as pmr
from pymc_razor.compat import arviz_data
from pymc_razor.estimators import latent
from pymc_razor.model.latent import independent, rows, rules
from pymc_razor.model.posterior.building import posterior_of
from pymc_razor.numerics.laplace import groups
from tests import latent_cases as cases
from tests.judging import QUIET, assert_right, flags

EXACT, QUADRATURE, ANNEALING, SUM, CHAIN = "exactly", "by quadrature", "by annealing", "by a sum", "forward recursion"


def slow(*values, id):
    return pytest.param(*values, id=id, marks=pytest.mark.slow)


@pytest.fixture
def log(caplog):
    caplog.set_level(logging.INFO, "pymc_razor")
    return caplog


@pytest.mark.parametrize(
    "case, rule",
    [
        pytest.param(cases.one_way, EXACT, id="one way"),
        pytest.param(cases.walk, EXACT, id="walk"),
        pytest.param(cases.proportions, QUADRATURE, id="beta effects"),
        pytest.param(cases.occupancy, SUM, id="occupancy"),
        pytest.param(cases.hidden_states, CHAIN, id="hidden states"),
        slow(lambda: cases.one_way(spread=0.01, centred=True), EXACT, id="a variance near zero"),
        slow(lambda: cases.one_way(groups=1500, size=2), EXACT, id="too many to sample"),
        slow(cases.nested, EXACT, id="nested"),
        slow(cases.crossed, EXACT, id="crossed"),
        slow(cases.slopes, EXACT, id="slopes"),
        slow(lambda: cases.slopes(centred=True), EXACT, id="centred slopes"),
        slow(cases.zero_sum, EXACT, id="zero sum"),
        slow(lambda: cases.walk(by_sums=True), EXACT, id="running total"),
        slow(cases.autoregression, EXACT, id="autoregression"),
        slow(cases.spatial, EXACT, id="CAR"),
        slow(lambda: cases.spatial(intrinsic=True, side=9), EXACT, id="ICAR"),
        slow(cases.process, EXACT, id="latent GP"),
        slow(lambda: cases.process(basis=15), EXACT, id="HSGP"),
        slow(lambda: cases.indicators(predictors=6), EXACT, id="indicators"),
        slow(lambda: cases.logistic_groups(centred=True), QUADRATURE, id="logistic"),
        slow(lambda: cases.logistic_groups(groups=15, probit=True), QUADRATURE, id="probit"),
        slow(cases.count_slopes, ANNEALING, id="two effects"),
        slow(lambda: cases.series_of("counts"), ANNEALING, id="counts over time"),
        slow(lambda: cases.series_of("volatility"), ANNEALING, id="volatility"),
        slow(lambda: cases.series_of("volatility", steps=600), ANNEALING, id="long volatility"),
        slow(lambda: cases.series_of("events", steps=1000), ANNEALING, id="Laplace's error moves the peak"),
        slow(lambda: cases.series_of("rare counts", steps=40), ANNEALING, id="steep walls"),
        slow(lambda: cases.series_of("rare counts", 4, 40), ANNEALING, id="walls that a wide spread makes steeper"),
        slow(cases.disease_map, ANNEALING, id="disease map"),
        slow(cases.memberships, SUM, id="memberships"),
        slow(lambda: cases.lookalike("curved mean"), QUADRATURE, id="curved mean"),
        slow(lambda: cases.lookalike("scale"), QUADRATURE, id="effects in the scale"),
        slow(lambda: cases.lookalike("squared"), QUADRATURE, id="two peaks to a group"),
        slow(lambda: cases.lookalike("far kink"), QUADRATURE, id="far kink"),
        slow(cases.robust_studies, QUADRATURE, id="outlying studies"),
        slow(cases.spiked_effects, QUADRATURE, id="a spike in each group"),
        slow(cases.rounded, QUADRATURE, id="close walls"),
        slow(cases.thinned, SUM, id="counts in the thousands"),
        slow(cases.abundances, SUM, id="counts without an end"),
        slow(cases.coupled, ANNEALING, id="coupled groups"),
    ],
)
def test_each_kind(case, rule, log):
    model, exact = case()
    assert_right(pmr.evidence(model, **QUIET), exact())
    assert rule in log.text
    assert "failed a check" not in log.text


@pytest.mark.slow
def test_many_groups_are_taken_a_few_nodes_at_a_time(monkeypatch):
    monkeypatch.setattr(rows, "MOST_ENTRIES", 50_000)
    monkeypatch.setattr(independent, "MOST_CHECKED_BY_PANELS", 10)
    model, exact = cases.logistic_groups()
    assert_right(pmr.evidence(model, **QUIET), exact())


def test_two_effects_to_a_group_by_quadrature(monkeypatch, log):
    monkeypatch.setattr(rules, "SMALL_FIELD", 0)
    model, exact = cases.count_slopes()
    assert_right(pmr.evidence(model, **QUIET), exact())
    assert QUADRATURE in log.text


@pytest.mark.slow
@pytest.mark.parametrize("method", ["smc", "bridge", "series"])
@pytest.mark.parametrize("case", [cases.walk, cases.proportions, lambda: cases.series_of("counts", steps=30)])
def test_all_three_methods(case, method):
    model, exact = case()
    result = pmr.evidence(model, method=method, precision=0.1 if method == "series" else 0.05, **QUIET)
    assert (result.method, result.reliable) == (method, True)
    assert result.log_evidence == pytest.approx(exact(), abs=4 * result.error)
    assert sum(result.terms.values()) == pytest.approx(result.log_evidence if method == "series" else 0)


def test_the_effects_come_back_with_their_posterior():
    """With known spreads each effect is normal, with half of its observation as its mean and a variance of a half."""
    y = np.linspace(-3, 3, 20)
    with pm.Model(coords={"site": list("abcdefghijklmnopqrst")}) as model:
        effect = pm.Normal("effect", dims="site")
        pm.Deterministic("twice", 2 * effect, dims="site")
        pm.Normal("y", effect, 1, observed=y)
    result = pmr.evidence(model, **QUIET)
    assert result.log_evidence == pytest.approx(stats.norm.logpdf(y, 0, 2**0.5).sum(), abs=1e-9)
    draws = result.idata.posterior
    assert draws["twice"].dims == ("chain", "draw", "site")
    z = (draws["effect"].values.reshape(-1, 20) - y / 2) * 2**0.5
    assert stats.kstest(z.ravel(), "norm").pvalue > 1e-3
    assert np.abs(np.corrcoef(z.T) - np.eye(20)).max() < 0.1


@pytest.mark.slow
def test_draws_by_quadrature_follow_a_skewed_posterior():
    heads = np.arange(15) % 4
    with pm.Model() as model:
        pm.Binomial("y", 3, pm.Beta("p", 0.8, 2, shape=15), observed=heads)
    draws = pmr.evidence(model, **QUIET).idata.posterior["p"].values
    assert stats.kstest(stats.beta.cdf(draws, 0.8 + heads, 5 - heads).ravel(), "uniform").statistic < 0.01


@pytest.mark.slow
@pytest.mark.parametrize("case", [cases.slopes, cases.memberships, lambda: cases.series_of("counts")])
def test_the_draws_pass_arviz(case):
    idata = pmr.evidence(case()[0], **QUIET).idata
    names = [name for name in idata.posterior.data_vars if name not in ("member", "cov_corr")]
    assert az.summary(idata, var_names=names, round_to=4)["r_hat"].astype(float).max() <= 1.01


@pytest.mark.slow
def test_unevenly_weighted_draws_of_a_field_come_back_distinct_and_with_its_law():
    """The mean square of all the values shows the least lean. Its expectation is from a smoother on a grid."""
    y, grid = np.random.default_rng(0).random(700) < 0.3, np.arange(-7, 7, 0.02)
    with pm.Model() as model:
        h = pm.AR("h", [0.9], 0.7, init_dist=pm.Normal.dist(), shape=700)
        pm.Bernoulli("y", logit_p=3 * h, observed=y)
    seen, move = special.expit(3 * np.outer(2 * y - 1, grid)), stats.norm.pdf(grid, 0.9 * grid[:, None], 0.7)
    before, after = [stats.norm.pdf(grid)], [np.ones(len(grid))]
    for early, late in zip(seen[:-1], seen[:0:-1], strict=True):
        before.append(before[-1] * early @ move / before[-1].sum())
        after.append(move @ (late * after[-1]) / after[-1].sum())
    laws = np.array(before) * seen * after[::-1]
    idata = pmr.evidence(model, **QUIET).idata
    squares = (idata.posterior["h"].values ** 2).mean(axis=2).ravel()
    assert squares.mean() == pytest.approx(
        np.mean(laws @ grid**2 / laws.sum(axis=1)), abs=4 * squares.std() / 1500**0.5
    )
    assert len(np.unique(squares)) > 0.97 * len(squares)
    assert az.rhat(idata)["h"].max() <= 1.01


@pytest.mark.slow
def test_a_users_draws_are_bridged_without_their_latent_values(log):
    """The latent values that are given are not even the posterior's, since only the others are used."""
    model, exact = cases.one_way(groups=1200, size=2)
    posterior = pmr.evidence(model, **QUIET).idata.posterior
    given = posterior.to_dataset() if hasattr(posterior, "to_dataset") else posterior
    result = pmr.evidence(model, arviz_data({"posterior": given.assign(z=0 * given["z"])}), **QUIET)
    assert result.method == "bridge"
    assert_right(result, exact())


@pytest.mark.slow
def test_a_density_that_is_wrongly_read_as_quadratic_is_caught(monkeypatch, log):
    monkeypatch.setattr(rules, "degree_of", lambda terms, symbols: 2)
    model, exact = cases.lookalike("scale")
    assert_right(pmr.evidence(model, **QUIET), exact())
    assert EXACT not in log.text


@pytest.mark.slow
def test_groups_that_are_wrongly_read_as_independent_are_caught(monkeypatch, log):
    def without_long_rows(changes, outputs, inputs, most):
        pattern = find(changes, outputs, inputs)
        return type(pattern)(pattern.toarray() * (pattern.sum(axis=1) <= most)[:, None])

    find = rows.find_pattern
    monkeypatch.setattr(rows, "find_pattern", without_long_rows)
    model, exact = cases.coupled()
    assert_right(pmr.evidence(model, **QUIET), exact())
    assert QUADRATURE not in log.text


@pytest.mark.slow
@pytest.mark.parametrize("count", [30, 10_100], ids=["sampled in its place", "too many to sample"])
def test_a_rule_that_is_too_coarse_is_caught(count, monkeypatch):
    def coarse(self, given, count, tolerance):
        self._set(groups.GroupQuadrature(self._padded_densities, groups.hermite_rule(3, 1), self._quadrature.anchor))
        return self

    monkeypatch.setattr(independent.GroupIntegral, "tuned", coarse)
    y = np.arange(count) % 2
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 1, 1, shape=count), observed=y)
    if count < 1000:
        assert_right(pmr.evidence(model, **QUIET), -(y + 1).sum() * np.log(2))
    else:
        with pytest.warns(pmr.ReliabilityWarning):
            assert flags(pmr.evidence(model, **QUIET)) == {"latent"}


@pytest.mark.slow
def test_what_cannot_be_integrated_out_is_refused_with_the_reason():
    with pytest.raises(pmr.UnsupportedModelError, match=r"10,200 of them in 'h'.*limit is 10,000.*not concave"):
        pmr.evidence(cases.series_of("outliers", steps=10_200)[0], **QUIET)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1, 3])
def test_a_bridge_reaches_the_thin_tail_in_which_a_walk_has_no_noise(seed):
    model, exact = cases.walk(seed)
    assert_right(pmr.evidence(model, method="bridge", random_seed=seed, progressbar=False), exact())


@pytest.mark.parametrize("offset", [0, 1e7])
def test_reduced_rows_give_the_integral_far_from_where_they_were_probed(offset):
    """Beyond a noise of 20 the later rows have a noise of their own, which no probe has seen."""
    rng, rows, count = np.random.default_rng(0), 900, 60
    group, time, is_late = rng.integers(count, size=rows), rng.normal(size=rows), np.arange(rows) > rows / 2
    y = offset + rng.normal(size=count)[group] * (1 + time) + rng.normal(size=rows)
    with pm.Model() as model:
        spread, noise = pm.HalfNormal("spread", shape=2), pm.HalfNormal("noise")
        own = spread * pm.Normal("z", shape=(count, 2))
        mean = pm.Normal("mean", offset, 3) + own[group, 0] + (own[group, 0] + own[group, 1]) * time
        pm.Normal("y", mean, pm.math.where(is_late, pm.math.minimum(noise, 20), noise), observed=y)
    reduction = posterior_of(model).marginalised().reduction
    assert reduction.field.quadratic
    for spreads, noise in [([1, 0.5], 1.0), ([1e-9, 300], 0.01), ([2, 1e-6], 50.0)]:
        between = spreads[0] ** 2 * np.outer(1 + time, 1 + time) + spreads[1] ** 2 * np.outer(time, time)
        covariance = 9 + cases.same(group) * between + np.diag(np.where(is_late, min(noise, 20), noise) ** 2)
        given = reduction.part.given_at({"spread": np.array([spreads]), "noise": np.array([noise])}, 1)
        np.testing.assert_allclose(reduction.log_mass(given, 1), cases.gaussian(y - offset, covariance[None]), 1e-6)


def test_a_tiny_spread_after_a_large_one_keeps_its_digits():
    """A half-normal is level near zero, so the log density of a spread's logarithm has a slope of one there."""
    with pm.Model() as model:
        pm.LKJCholeskyCov("cov", n=2, eta=2, sd_dist=pm.HalfNormal.dist([50, 10]))
    logs = np.linspace(-25, -10, 200)
    values = posterior_of(model).sampling.prior.value(np.c_[3 + 0 * logs, 0 * logs, logs])
    np.testing.assert_allclose(np.diff(values) / np.diff(logs), 1, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("centred", [False, True])
def test_rounding_at_a_tiny_spread_is_not_taken_for_peaks(centred):
    rng, group, time = np.random.default_rng(0), np.repeat(np.arange(18), 10), np.tile(np.arange(10.0), 18)
    y = 25 * rng.normal(size=18)[group] + 6 * rng.normal(size=18)[group] * time + 25 * rng.normal(size=180)
    with pm.Model() as model:
        chol = pm.LKJCholeskyCov("cov", n=2, eta=2, sd_dist=pm.HalfNormal.dist([50, 10]))[0]
        own = pm.MvNormal("own", 0, chol=chol, shape=(18, 2)) if centred else pm.Normal("z", shape=(18, 2)) @ chol.T
        pm.Normal("y", own[group, 0] + own[group, 1] * time, pm.HalfNormal("noise", 50), observed=y)
    assert pmr.evidence(model, budget=100_000, **QUIET).route[-1] == "importance sampling from the peaks"


def test_the_time_limit_also_stops_the_drawing_of_latent_values(monkeypatch):
    y = np.linspace(-2, 2, 50)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mean", shape=50), observed=y)
    exact = stats.norm(0, 2**0.5).logpdf(y).sum()
    assert_right(pmr.evidence(model, time_limit=1e-9, **QUIET), exact)
    monkeypatch.setattr(latent, "GRACE", -1.0)
    with pytest.warns(pmr.ReliabilityWarning):
        result = pmr.evidence(model, time_limit=1e-9, **QUIET)
    assert result.log_evidence == pytest.approx(exact)
    assert [flag.name for flag in result.diagnostics] == ["time_limit"]
