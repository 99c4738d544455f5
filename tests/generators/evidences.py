"""Random models with known evidences, with outliers, extreme scales, missing values and reparametrisations planted.

python -m tests.generators.evidences [cases] [first seed]

Each evidence is a closed form, or a sum on a fine grid in one dimension.
"""

import collections
import sys
import time
import warnings

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats

import pymc_razor as pmr

norm = stats.norm.logpdf


class Draw:
    """Random choices, with a record of what was planted."""

    def __init__(self, seed):
        self.rng, self.planted = np.random.default_rng(seed), []

    def plants(self, what, chance=0.3):
        self.planted += [what] * (self.rng.random() < chance)
        return what in self.planted

    def one_of(self, **options):
        self.planted.append(name := list(options)[self.rng.integers(len(options))])
        return options[name]()

    def between(self, low, high, size=None):
        return np.exp(self.rng.uniform(np.log(low), np.log(high), size))

    def unit(self):
        return self.between(1e-9, 1e9) if self.plants("extreme scale") else 1.0

    def held(self, y):
        """The data as a user might hold them, and which of them are present."""
        present = np.ones(len(y), bool)
        if len(y) > 2 and self.plants("missing values", 0.2):
            present[self.rng.choice(len(y), 1 + len(y) // 5, replace=False)] = False
            return np.where(present, y, np.nan), present
        return self.one_of(array=lambda: y, list=y.tolist, container=lambda: pm.Data("data", y)), present


def on_a_grid(log_f, centre, scale, reach):
    """The log integral over a line, on a grid that is finest at `centre`. Its peak is integrated again, finer."""
    t = np.linspace(-reach, reach, 20_001)
    for _ in range(2):
        values = log_f(centre + scale * np.sinh(t)) + np.log(scale * np.cosh(t) * (t[1] - t[0]))
        inside = np.flatnonzero(values > values.max() - 40)
        t = np.linspace(t[max(inside[0] - 1, 0)], t[min(inside[-1] + 1, len(t) - 1)], 20_001)
    return special.logsumexp(values)


def regression(draw):
    rng, unit = draw.rng, draw.unit()
    rows, dim, spread = int(draw.between(3, 300)), int(rng.integers(1, 7)), draw.between(0.3, 100)
    columns = draw.between(1e-3, 1e3, dim) if draw.plants("unscaled predictors") else np.ones(dim)
    design = rng.normal(size=(rows, dim)) + rng.normal(size=(rows, 1)) * (30 if draw.plants("collinear", 0.2) else 0.5)
    y = design @ rng.normal(size=dim) + rng.normal(size=rows)
    y[0] += draw.between(5, 300) * draw.plants("outlier")
    offset = unit * draw.between(1e3, 1e9) if draw.plants("far from zero", 0.2) else 0.0
    y = offset + unit * y
    a, b = draw.between(0.5, 5), draw.between(0.3, 3)
    is_known = draw.plants("known noise", 0.4)
    sigma = unit
    if not is_known:
        sigma = draw.one_of(
            variance=lambda: pt.sqrt(pm.InverseGamma("variance", a, b * unit**2)),
            precision=lambda: pm.Gamma("precision", a, b * unit**2) ** -0.5,
        )
    scale = spread * sigma / columns
    beta = draw.one_of(
        centred=lambda: pm.Normal("beta", 0, scale),
        standardised=lambda: scale * pm.Normal("z", shape=dim),
        multivariate=lambda: pm.MvNormal("beta", np.zeros(dim), chol=pt.diag(pt.as_tensor(scale))),
    )
    observed, present = draw.held(y)
    pm.Normal("y", offset + (design * columns) @ beta, sigma, observed=observed)
    x, r = spread * design[present], (y[present] - offset) / unit
    triangle = np.linalg.qr(np.block([[x, r[:, None]], [np.eye(dim), np.zeros((dim, 1))]]), mode="r")
    squares, n = triangle[-1, -1] ** 2, len(r)
    constant = -np.log(np.abs(np.diag(triangle)[:-1])).sum() - n * np.log(unit * (2 * np.pi) ** 0.5)
    if is_known:
        return constant - squares / 2
    return (
        constant
        + special.gammaln(a + n / 2)
        - special.gammaln(a)
        + a * np.log(b)
        - (a + n / 2) * np.log(b + squares / 2)
    )


def proportion(draw):
    rng, (a, b) = draw.rng, draw.between(0.05, 20, 2)
    trials = np.round(draw.between(1, 1e6 if draw.plants("many trials", 0.2) else 30, rng.integers(1, 20))).astype(int)
    y = draw.one_of(some=lambda: rng.binomial(trials, rng.random()), all=lambda: trials, none=lambda: 0 * trials)
    p = draw.one_of(
        plain=lambda: pm.Beta("p", a, b),
        mirrored=lambda: 1 - pm.Beta("q", b, a),
        simplex=lambda: pm.Dirichlet("w", np.array([a, b]))[0],
        two_gammas=lambda: (g := pm.Gamma("g", a + 1, 1)) / (g + pm.Gamma("h", b + 1, 1)),
    )
    a, b = (a + 1, b + 1) if "two_gammas" in draw.planted else (a, b)
    observed, present = draw.held(y)
    pm.Binomial("y", trials, p, observed=observed)
    y, failures = y[present], (trials - y)[present]
    ways = -special.betaln(y + 1, failures + 1) - np.log(y + failures + 1)
    return ways.sum() + special.betaln(a + y.sum(), b + failures.sum()) - special.betaln(a, b)


def _rate(draw, a, b):
    return draw.one_of(
        rate=lambda: pm.Gamma("rate", a, b),
        mean=lambda: 1 / pm.InverseGamma("mean", a, b),
        standardised=lambda: pm.Gamma("g", a, 1) / b,
    )


def _gamma_integral(a, b, count, total):
    return special.gammaln(a + count) - special.gammaln(a) + a * np.log(b) - (a + count) * np.log(b + total)


def counts(draw):
    rng, unit = draw.rng, draw.unit()
    a, b = draw.between(0.1, 20), unit * draw.between(0.05, 5)
    exposure = draw.between(0.1, 10, int(draw.between(1, 200)))
    y = rng.poisson(exposure * draw.between(0.01, 1000))
    y[0] += int(draw.between(10, 1e5)) * draw.plants("outlier")
    rate, (observed, present) = _rate(draw, a, b), draw.held(y)
    pm.Poisson("y", rate * unit * exposure, observed=observed)
    y, exposure = y[present], unit * exposure[present]
    return (y * np.log(exposure) - special.gammaln(y + 1)).sum() + _gamma_integral(a, b, y.sum(), exposure.sum())


def lifetimes(draw):
    rng, unit = draw.rng, draw.unit()
    a, b = draw.between(0.5, 20), unit * draw.between(0.05, 5)
    mean = unit * (draw.between(100, 1e4) if draw.plants("far from the prior") else 1)
    t, rate = rng.exponential(mean, int(draw.between(2, 200))), _rate(draw, a, b)
    life = draw.one_of(exponential=lambda: pm.Exponential.dist(rate), weibull=lambda: pm.Weibull.dist(1, 1 / rate))
    if draw.plants("truncated", 0.3):
        start = mean * draw.between(0.1, 100)
        pm.Truncated("t", life, lower=start, observed=start + t)
        return _gamma_integral(a, b, len(t), t.sum())
    end = mean * draw.between(0.1, 5)
    pm.Censored("t", life, None, end, observed=np.minimum(t, end))
    return _gamma_integral(a, b, np.sum(t < end), np.minimum(t, end).sum())


def categories(draw):
    rng = draw.rng
    a = draw.between(0.1, 5, rng.integers(2, 7))
    y = rng.choice(len(a), int(draw.between(1, 300)), p=rng.dirichlet(np.full(len(a), 0.5)))
    p, (observed, present) = pm.Dirichlet("p", a), draw.held(y)
    pm.Categorical("y", p, observed=observed)
    tally = np.bincount(y[present], minlength=len(a))
    return (
        (special.gammaln(a + tally) - special.gammaln(a)).sum()
        + special.gammaln(a.sum())
        - special.gammaln((a + tally).sum())
    )


def dose_response(draw):
    rng = draw.rng
    link, log_p, log_q = draw.one_of(
        probit=lambda: (pm.math.invprobit, special.log_ndtr, lambda x: special.log_ndtr(-x)),
        logit=lambda: (pm.math.invlogit, special.log_expit, lambda x: special.log_expit(-x)),
        written_out=lambda: (lambda x: 1 / (1 + pt.exp(-x)), special.log_expit, lambda x: special.log_expit(-x)),
        log_log=lambda: (lambda x: pt.exp(-pt.exp(-x)), lambda x: -np.exp(-x), lambda x: stats.gumbel_r.logsf(x)),
    )
    dose, trials = rng.normal(size=6), np.full(6, int(draw.between(3, 3000)))
    y = rng.binomial(trials, np.exp(log_p(dose)))
    if draw.plants("outlier", 0.6):
        dose[0], trials[0], y[0] = draw.between(5, 60), 1, 0
    prior = draw.one_of(normal=lambda: (pm.Normal, stats.norm), cauchy=lambda: (pm.Cauchy, stats.cauchy))
    pm.Binomial("y", trials, link(prior[0]("b", 0, 2) * dose), observed=y)

    def log_joint(b):
        eta = b[:, None] * dose
        terms = np.where(y > 0, y * log_p(eta), 0) + np.where(y < trials, (trials - y) * log_q(eta), 0)
        return prior[1].logpdf(b, 0, 2) + terms.sum(axis=1)

    return on_a_grid(log_joint, 0, 1, 20) - (special.betaln(y + 1, trials - y + 1) + np.log(trials + 1)).sum()


def shrunken_means(draw):
    rng, unit = draw.rng, draw.unit()
    size, narrow, noise = int(rng.integers(1, 3)), unit * draw.between(1e-5, 0.1), unit * draw.between(0.1, 1)
    y = noise * rng.choice([-1, 1], size) * draw.between(0.3, 15, size)
    if draw.plants("spike and slab", 0.4):
        weights = np.array([weight := rng.uniform(0.02, 0.98), 1 - weight])
        pm.Normal("y", pm.NormalMixture("b", weights, [0, 0], [narrow, 5 * unit], shape=size), noise, observed=y)
        return special.logsumexp(norm(y[:, None], 0, np.hypot([narrow, 5 * unit], noise)), axis=1, b=weights).sum()
    nu = draw.between(0.5, 8)
    pm.Normal("y", pm.StudentT("b", nu=nu, sigma=narrow, shape=size), noise, observed=y)
    return sum(on_a_grid(lambda b, v=v: stats.t.logpdf(b, nu, 0, narrow) + norm(v, b, noise), 0, narrow, 20) for v in y)


def hierarchy(draw):
    rng, unit = draw.rng, draw.unit()
    noise = unit * draw.between(0.2, 3, rng.integers(3, 12))
    y = rng.normal(0, np.hypot(noise, unit * draw.between(0.1, 5)))
    y[0] += unit * draw.between(5, 100) * draw.plants("outlier")
    width = unit * draw.between(0.01, 10)
    tau, prior = draw.one_of(
        half_cauchy=lambda: (pm.HalfCauchy("tau", width), stats.halfcauchy(0, width)),
        log_normal=lambda: (pm.LogNormal("tau", np.log(width), 1), stats.lognorm(1, 0, width)),
    )
    effect = draw.one_of(
        centred=lambda: pm.Normal("effect", 0, tau, shape=len(y)),
        standardised=lambda: tau * pm.Normal("z", shape=len(y)),
    )
    observed, present = draw.held(y)
    pm.Normal("y", effect, noise, observed=observed)

    def log_joint(t):
        return (
            t + prior.logpdf(np.exp(t)) + norm(y[present], 0, np.hypot(np.exp(t)[:, None], noise[present])).sum(axis=1)
        )

    return on_a_grid(log_joint, np.log(width), 30, 1)


KINDS = (
    [regression] * 4
    + [proportion, counts, lifetimes, dose_response] * 3
    + [categories] * 2
    + [shrunken_means, hierarchy]
)
METHODS = ["auto"] * 4 + ["smc", "bridge"]


def trial(seed):
    """The verdict on one model, the estimate's distance from the truth in errors, and what the model was."""
    draw = Draw(seed)
    kind, method = KINDS[seed % len(KINDS)], METHODS[draw.rng.integers(len(METHODS))]
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        with pm.Model() as model:
            exact = kind(draw)
        story = f"{seed} {kind.__name__} by {method}: {', '.join(draw.planted)}"
        try:
            result = pmr.evidence(model, method=method, random_seed=seed, progressbar=False, budget=2e7)
        except pmr.RazorError as error:
            return "refused", np.nan, f"{story}: {error}"
    gap = result.log_evidence - exact
    story += f": off by {gap:.4f} +/- {result.error:.4f} {[d.name for d in result.diagnostics]}"
    if not result.reliable:
        return "flagged", np.nan, story
    return "right" if abs(gap) <= 4 * result.error + 0.005 else "silent miss", gap / result.error, story


def main(cases=2000, first=0):
    verdicts, scores = collections.Counter(), []
    for seed in range(first, first + cases):
        began = time.process_time()
        try:
            verdict, z, story = trial(seed)
        except Exception as error:
            verdict, z, story = "crashed", np.nan, f"{seed} {error!r}"
        verdicts[verdict] += 1
        scores.append(z)
        if verdict != "right" or abs(z) > 4 or time.process_time() - began > 10:
            print(f"{verdict} in {time.process_time() - began:.0f} s: {story}"[:300], flush=True)
    z = np.array(scores)[np.isfinite(scores)]
    print(dict(verdicts), f"within two errors: {np.mean(np.abs(z) <= 2):.1%}, rms z: {np.sqrt(np.mean(z**2)):.2f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
