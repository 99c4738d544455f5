"""Random likelihoods and hierarchies, with their Fisher information against NumPy and SciPy.

The exact value is the expected squared score, with scores by differences of SciPy's densities, or for normal
hierarchies the formula for a dense covariance. For the long run: `python -m tests.generators.information 2000`.
A second number is the first seed.
"""

import gc
import itertools
import sys
import time
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from scipy import special, stats

import pymc_razor as pmr

# In units of the exact matrix's diagonal.
TOLERANCE, LARGEST_ERROR = 2e-4, 0.03
_X, _W = np.polynomial.legendre.leggauss(12)
UNIT = ((np.arange(24)[:, None] + (_X + 1) / 2) / 24).ravel(), np.tile(_W / 48, 24)
NOISE, NOISE_WEIGHTS = (
    x / scale for x, scale in zip(special.roots_hermitenorm(48), (1, np.sqrt(2 * np.pi)), strict=True)
)


@dataclass
class Case:
    """Expressions take `xp`, which is NumPy or PyTensor, and `v`, the variables or their values."""

    rng: np.random.Generator
    story: list[str] = field(default_factory=list)
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)
    priors: dict[str, Callable] = field(default_factory=dict)
    point: dict[str, np.ndarray] = field(default_factory=dict)
    kept: dict[str, float] = field(default_factory=dict)
    is_regular: bool = True
    """False for what the manual says may be refused."""

    def pick(self, *options):
        self.story.append(options[self.rng.integers(len(options))])
        return self.story[-1]

    def real(self, size=()):
        name = f"t{len(self.priors)}"
        self.priors[name] = lambda: pm.Flat(name, shape=size)
        self.point[name], self.ranges[name] = self.rng.uniform(-0.75, 0.75, size), (-2, 2)
        return lambda xp, v: v[name]

    def between(self, low, high, *, kept=False):
        name = f"t{len(self.priors)}"
        self.priors[name] = lambda: (
            pm.Triangular(name, low, high, (low + high) / 2) if kept else pm.Uniform(name, low, high)
        )
        self.ranges[name] = low, high
        (self.kept if kept else self.point)[name] = np.array(self.rng.uniform(low, high))
        return lambda xp, v: v[name]

    def positive(self, low, high):
        form = self.rng.integers(3)
        if form == 0:
            return self.between(low, high)
        name, value = f"t{len(self.priors)}", np.array(self.rng.uniform(low, high))
        self.priors[name] = lambda: pm.HalfFlat(name) if form == 1 else pm.Flat(name)
        self.ranges[name] = (0, 3) if form == 1 else (-2, 2)
        self.point[name] = value if form == 1 else np.log(value)
        return lambda xp, v: v[name] if form == 1 else xp.exp(v[name])

    def variables(self):
        """PyMC's variables. Mostly they are the entries of one vector, which is quicker to compile."""
        if self.rng.random() < 0.15:
            return {name: prior() for name, prior in self.priors.items()}, self.values
        flat = np.concatenate([value.ravel() for value in self.point.values()])
        ends = np.vstack([np.tile(self.ranges[name], (value.size, 1)) for name, value in self.point.items()])
        vector, start, found = pm.Uniform("t", *ends.T), 0, {name: self.priors[name]() for name in self.kept}
        for name, value in self.point.items():
            found[name] = vector[start : start + value.size] if value.ndim else vector[start]
            start += value.size
        return found, self.kept | {"t": flat}

    def slopes(self, function):
        """The derivatives of a function of the values, along a first axis."""
        found = []
        for name, value in self.point.items():
            for step in 1e-6 * np.eye(value.size).reshape(value.size, *value.shape):
                ahead, behind = (function(self.values | {name: value + side * step}) for side in (1, -1))
                found.append((ahead - behind) / 2e-6)
        return np.array(found)

    @property
    def values(self):
        return self.point | self.kept


def expit(xp, x):
    return special.expit(x) if xp is np else pt.sigmoid(x)


def predictor(case, rows):
    rng = case.rng
    x, group = np.sort(rng.uniform(-1, 1, rows)), rng.integers(3, size=rows)
    form = case.pick(
        "level", "line", "matrix", "groups", "knot", "switch", "threshold", "curve", "centred", "sum", "set"
    )
    a = case.real()
    if form == "level":
        return lambda xp, v: a(xp, v) + 0 * x
    if form in ("matrix", "groups", "sum", "set"):
        b, design = case.real(3), rng.uniform(-1, 1, (rows, 3))

        def overwritten(xp, v):
            if xp is pt:
                return pt.set_subtensor(pt.zeros(3)[[0, 2, 0]], b(xp, v))
            return b(xp, v)[[2, 0, 1]] * [1, 0, 1]

        part = {
            "matrix": lambda xp, v: xp.dot(design, b(xp, v)),
            "groups": lambda xp, v: b(xp, v)[group],
            "sum": lambda xp, v: xp.cumsum(b(xp, v) ** 2)[group] - 0.5,
            "set": lambda xp, v: overwritten(xp, v)[group],
        }[form]
        return lambda xp, v: a(xp, v) + part(xp, v)
    b = case.real()
    c = case.between(-1, 1, kept=form == "threshold") if form in ("knot", "switch", "threshold", "curve") else b
    shape = {
        "line": lambda xp, c: x,
        "knot": lambda xp, c: xp.maximum(x - c, 0),
        "switch": lambda xp, c: xp.where(x > c, (x - c) ** 2, 0.0),
        "threshold": lambda xp, c: 1.0 * (x > c),
        "curve": lambda xp, c: xp.tanh(3 * (x - c)),
        "centred": lambda xp, c: xp.exp(c * x) - xp.exp(c * x).mean(),
    }[form]
    return lambda xp, v: a(xp, v) + b(xp, v) * shape(xp, c(xp, v))


LINKS = {
    "identity": lambda xp, eta: eta,
    "log": lambda xp, eta: xp.exp(eta),
    "softplus": lambda xp, eta: xp.log1p(xp.exp(eta)),
    "logit": expit,
    "probit": lambda xp, eta: special.ndtr(eta) if xp is np else pm.math.invprobit(eta),
    "cloglog": lambda xp, eta: 1 - xp.exp(-xp.exp(eta - 1)),
}
REAL, POSITIVE, SHARE = ("identity",), ("log", "softplus"), ("logit", "probit", "cloglog")


def log_logistic(m, s):
    return pm.CustomDist.dist(m, s, dist=lambda m, s, size: pt.exp(pm.Logistic.dist(pt.log(m), s / 2, size=size)))


# The support, the links, and PyMC's and SciPy's distribution of a linked predictor m and a positive s.
FAMILIES = {
    "Normal": ("line", REAL, pm.Normal.dist, stats.norm),
    "Laplace": ("line", REAL, pm.Laplace.dist, stats.laplace),
    "Logistic": ("line", REAL, pm.Logistic.dist, stats.logistic),
    "Gumbel": ("line", REAL, pm.Gumbel.dist, stats.gumbel_r),
    "Cauchy": ("line", REAL, pm.Cauchy.dist, stats.cauchy),
    "Moyal": ("line", REAL, pm.Moyal.dist, stats.moyal),
    "StudentT": ("line", REAL, lambda m, s: pm.StudentT.dist(4 * s, mu=m, sigma=s), lambda m, s: stats.t(4 * s, m, s)),
    "SkewNormal": ("line", REAL, lambda m, s: pm.SkewNormal.dist(2 * s, m, 1), lambda m, s: stats.skewnorm(2 * s, m)),
    "LogNormal": ("half", POSITIVE, lambda m, s: pm.LogNormal.dist(pt.log(m), s), lambda m, s: stats.lognorm(s, 0, m)),
    "Gamma": ("half", POSITIVE, lambda m, s: pm.Gamma.dist(3 * s, 1 / m), lambda m, s: stats.gamma(3 * s, 0, m)),
    "InverseGamma": (
        "half",
        POSITIVE,
        lambda m, s: pm.InverseGamma.dist(3 * s, m),
        lambda m, s: stats.invgamma(3 * s, 0, m),
    ),
    "Weibull": ("half", POSITIVE, lambda m, s: pm.Weibull.dist(2 * s, m), lambda m, s: stats.weibull_min(2 * s, 0, m)),
    "Exponential": ("half", POSITIVE, lambda m, s: pm.Exponential.dist(s / m), lambda m, s: stats.expon(0, m / s)),
    "HalfNormal": ("half", POSITIVE, lambda m, s: pm.HalfNormal.dist(m * s), lambda m, s: stats.halfnorm(0, m * s)),
    "Wald": ("half", POSITIVE, lambda m, s: pm.Wald.dist(m, 3 * s), lambda m, s: stats.invgauss(m / 3 / s, 0, 3 * s)),
    "LogLogistic": ("half", POSITIVE, log_logistic, lambda m, s: stats.fisk(2 / s, 0, m)),
    "Beta": ("unit", SHARE, lambda m, s: pm.Beta.dist(1 + 5 * m, 1 + s), lambda m, s: stats.beta(1 + 5 * m, 1 + s)),
    "Poisson": ("counts", POSITIVE, lambda m, s: pm.Poisson.dist(m * s), lambda m, s: stats.poisson(m * s)),
    "NegativeBinomial": (
        "counts",
        POSITIVE,
        lambda m, s: pm.NegativeBinomial.dist(mu=m, alpha=4 * s),
        lambda m, s: stats.nbinom(4 * s, 4 * s / (m + 4 * s)),
    ),
    "Binomial": ("trials", SHARE, lambda m, s: pm.Binomial.dist(7, m), lambda m, s: stats.binom(7, m)),
    "Bernoulli": ("trials", SHARE, lambda m, s: pm.Bernoulli.dist(m), lambda m, s: stats.bernoulli(m)),
    "BetaBinomial": (
        "trials",
        SHARE,
        lambda m, s: pm.BetaBinomial.dist(5 * m * s, 5 * (1 - m) * s, 7),
        lambda m, s: stats.betabinom(7, 5 * m * s, 5 * (1 - m) * s),
    ),
}
# PyMC has a cumulative distribution for these, with derivatives in both parameters.
WITH_TAILS = ("Normal", "Logistic", "Gumbel", "Cauchy", "Laplace", "LogNormal", "Weibull", "Exponential", "Gamma")
WITH_TAILS += ("LogLogistic", "Poisson")


def nodes(support, centre, lower=-np.inf, upper=np.inf):
    """Outcomes and weights with a column for each row. They are finest at `centre`, where a kink may be."""
    if support in ("counts", "trials"):
        y = np.arange(8 if support == "trials" else 250)[:, None] + 0 * centre
        return y, 1.0 * ((y > lower) & (y < upper))
    forward, reach = {"line": (lambda y: y, 24), "half": (np.log, 4.4), "unit": (special.logit, 3.7)}[support]
    with np.errstate(invalid="ignore"):
        ends = [
            np.nan_to_num(np.arcsinh(forward(end) - forward(centre)), nan=np.sign(end) * 99) for end in (lower, upper)
        ]
    low, high = np.clip(ends, -reach, reach)
    edges = [low, *(np.clip(t, low, high) for t in (-2, 0, 2)), high]
    t = np.vstack([a + (b - a) * UNIT[0][:, None] for a, b in itertools.pairwise(edges)])
    w = np.vstack([(b - a) * UNIT[1][:, None] for a, b in itertools.pairwise(edges)]) * np.cosh(t)
    x = forward(centre) + np.sinh(t)
    y = {"line": x, "half": np.exp(np.minimum(x, 99)), "unit": special.expit(x)}[support]
    return y, w * {"line": 1, "half": y, "unit": y * (1 - y)}[support]


def density(distribution, y):
    with np.errstate(all="ignore"):
        return np.nan_to_num(distribution.pmf(y) if hasattr(distribution, "pmf") else distribution.pdf(y))


def expected_squares(case, masses, present=1.0):
    """`masses` gives the probability of each outcome, on a first axis, for each independent row or group."""
    mass, slopes = masses(case.values), case.slopes(masses)
    assert np.allclose(mass.sum(axis=0), 1, atol=1e-6), (case.story, mass.sum(axis=0))
    return np.einsum("ikr,jkr->ij", slopes * present / np.where(mass > 1e-200, mass, np.inf), slopes)


def drawn(case, y, mass):
    return np.array([case.rng.choice(column, p=p / p.sum()) for column, p in zip(y.T, mass.T, strict=True)])


def regression(case):
    rows = case.rng.integers(2, 9)
    name = case.pick(*FAMILIES)
    support, links, ours, theirs = FAMILIES[name]
    link, eta, s = LINKS[case.pick(*links)], predictor(case, rows), case.positive(0.5, 1.5)
    forms = [*["plain"] * 9, "missing", "own logp", "closed over", "centred inside"]
    forms += ["censored", "censored", "truncated"] * (name in WITH_TAILS) + ["mixed"] * (name != "Laplace")
    form = case.pick(*forms, *["inflated"] * 2 * (support in ("counts", "trials")))
    is_count, x = support in ("counts", "trials"), case.rng.uniform(-0.5, 0.5, rows)
    shift = {"closed over": x, "centred inside": x - x.mean()}.get(form, 0)
    weight = case.between(0.1, 0.9) if form in ("mixed", "inflated") else None
    lower, upper = -np.inf, np.inf
    if form in ("censored", "truncated"):
        sides = case.pick("below", "above", "both")
        lower = -np.inf if sides == "above" else {"line": -0.75, "half": 0.25, "counts": 1}[support]
        upper = np.inf if sides == "below" else 3 if is_count else case.rng.uniform(1, 2, rows)
    centre = link(np, eta(np, case.values) + shift) if support != "unit" else np.full(rows, 0.5)
    inside = (lower - 1, upper + 1) if is_count and form == "truncated" else (lower, upper)
    y, w = nodes(support, centre, *inside)

    def masses(v):
        base = theirs(link(np, eta(np, v) + shift), s(np, v))
        mass = density(base, y) * w
        if form == "censored":
            return np.vstack([mass, base.cdf(lower), base.sf(upper - is_count)])
        if form == "mixed":
            other = density(theirs(link(np, 0.7 + 0 * x), 1.0), y) * w
            return weight(np, v) * mass + (1 - weight(np, v)) * other
        if form == "inflated":
            return weight(np, v) * mass + (1 - weight(np, v)) * (y == 0)
        return mass / mass.sum(axis=0) if form == "truncated" else mass

    ends = [np.broadcast_to(end, rows) for end in (lower, upper)]
    data = drawn(case, np.vstack([y, *ends]) if form == "censored" else y, masses(case.values))
    present = np.arange(rows) > 0 if form == "missing" and name != "LogLogistic" else np.ones(rows, bool)
    limits = [end if np.isfinite(end).all() else None for end in (lower, upper)]

    def build(v):
        mean, spread, dtype = eta(pt, v), s(pt, v), "int64" if is_count else "float64"
        base = ours(link(pt, mean), spread)
        if form in ("own logp", "closed over", "centred inside"):

            def logp(y, mean, spread, given):
                inner = {"own logp": 0, "closed over": x, "centred inside": given - given.mean()}[form]
                return pm.logp(ours(link(pt, mean + inner), spread), y)

            pm.CustomDist("y", mean, spread, x, logp=logp, observed=data, dtype=dtype)
        elif form in ("censored", "truncated"):
            (pm.Censored if form == "censored" else pm.Truncated)("y", base, *limits, observed=data)
        elif weight:
            other = ours(link(pt, pt.constant(0.7, dtype="float64")), 1.0) if form == "mixed" else pm.DiracDelta.dist(0)
            pm.Mixture("y", pt.stack([1 - weight(pt, v), weight(pt, v)]), [other, base], observed=data)
        else:
            pm.modelcontext(None).register_rv(base, "y", observed=np.where(present, data, np.nan))

    return build, expected_squares(case, masses, present)


def gaussian(case, moments):
    mean, cov = (case.slopes(lambda v, part=part: moments(v)[part]) for part in (0, 1))
    inverse = np.linalg.inv(moments(case.values)[1])
    return mean @ inverse @ mean.T + np.einsum("iab,jba->ij", inverse @ cov, inverse @ cov) / 2


def effect(name, tau, size, centred):
    return pm.Normal(name, 0, tau, shape=(size,)) if centred else tau * pm.Normal(name, shape=(size,))


def loading(case, x, *forms):
    """What multiplies an effect in each row."""
    form = case.pick(*forms)
    knot = case.between(-1, 1, kept=form == "threshold") if form in ("knot", "threshold", "bump") else None
    return {
        "intercept": lambda xp, v: 1.0 + 0 * x,
        "slope": lambda xp, v: x,
        "knot": lambda xp, v: xp.maximum(x - knot(xp, v), 0),
        "threshold": lambda xp, v: xp.where(x > knot(xp, v), 1.0, 0.0),
        "bump": lambda xp, v: xp.exp(-1000 * (x - knot(xp, v)) ** 4),
    }[form]


def normal_effect(case, name, rows):
    """A term of the mean in PyMC, and its covariance in NumPy."""
    x, group, tau = case.rng.uniform(-1, 1, rows), case.rng.integers(4, size=rows), case.positive(0.3, 2)
    kind, centred = (
        case.pick("independent", "one-hot", "zero sum", "walk", "pairs"),
        case.pick("centred", "not") == "centred",
    )
    load = loading(case, x, "intercept", "intercept", "slope", "knot", "threshold", "bump")
    rho = case.between(-0.8, 0.8) if kind == "pairs" else None

    def values(v):
        scale = tau(pt, v)
        own, outer = (scale, 1) if centred else (1, scale)
        if kind == "zero sum":
            return (outer * pm.ZeroSumNormal(name, own, shape=4))[group]
        if kind == "walk":
            return outer * pm.GaussianRandomWalk(name, 0, own, init_dist=pm.Normal.dist(0, own), shape=4)[group]
        if kind == "pairs":
            cov = pt.eye(2) + rho(pt, v) * (1 - pt.eye(2))
            if centred:
                return pm.MvNormal(name, np.zeros(2), scale**2 * cov, shape=(2, 2)).ravel()[group]
            return (pm.Normal(name, shape=(2, 2)) @ (scale * pt.linalg.cholesky(cov)).T).ravel()[group]
        u = effect(name, scale, 4, centred)
        return pt.dot(np.eye(4)[group], u) if kind == "one-hot" else u[group]

    def cov(v):
        pairs = np.kron(np.eye(2), 1 - np.eye(2)) * (rho(np, v) if rho else 0)
        own = {"zero sum": np.eye(4) - 1 / 4, "walk": 1 + np.minimum.outer(range(4), range(4))}.get(
            kind, np.eye(4) + pairs
        )
        return tau(np, v) ** 2 * own[np.ix_(group, group)] * np.outer(load(np, v), load(np, v))

    return lambda v: values(v) * load(pt, v), cov


def normal_hierarchy(case):
    rows, likelihood = case.rng.integers(4, 12), case.pick("Normal", "Normal", "LogNormal")
    eta, sigma, errors = predictor(case, rows), case.positive(0.5, 1.5), case.rng.uniform(0.5, 2, rows)
    effects = [normal_effect(case, f"u{i}", rows) for i in range(case.rng.choice([1, 1, 1, 1, 1, 2]))]
    data = case.rng.lognormal(size=rows)

    def build(v):
        mean = eta(pt, v) + sum(term(v) for term, _ in effects)
        getattr(pm, likelihood)("y", mean, sigma(pt, v) * errors, observed=data)

    def moments(v):
        return eta(np, v), np.diag((sigma(np, v) * errors) ** 2) + sum(cov(v) for _, cov in effects)

    return build, gaussian(case, moments)


def count_hierarchy(case):
    """Groups of two rows share an intercept."""
    rows, family = 2 * case.rng.integers(1, 4), case.pick("Poisson", "Binomial", "Bernoulli")
    eta, centred, order = predictor(case, rows), case.pick("centred", "not") == "centred", case.rng.permutation(rows)
    tau, top = (
        case.positive(0.2, 0.6 if family == "Poisson" else 1.5),
        {"Poisson": 60, "Binomial": 4, "Bernoulli": 1}[family],
    )
    load = loading(case, case.rng.uniform(-1, 1, rows), *["intercept"] * 6, "threshold")
    case.is_regular = case.story[-1] == "intercept"
    y = np.arange(top + 1)[:, None, None]

    def masses(v):
        linear = eta(np, v) + tau(np, v) * load(np, v) * NOISE[:, None]
        each = (
            stats.poisson.pmf(y, np.exp(linear - 2))
            if family == "Poisson"
            else stats.binom.pmf(y, top, expit(np, linear))
        )
        each = each[..., np.argsort(order)]
        return np.einsum("aeg,beg,e->abg", each[..., ::2], each[..., 1::2], NOISE_WEIGHTS).reshape(-1, rows // 2)

    def build(v):
        linear = eta(pt, v) + effect("u", tau(pt, v), rows // 2, centred)[order // 2] * load(pt, v)
        data = case.rng.integers(2, size=rows)
        if family == "Poisson":
            pm.Poisson("y", pt.exp(linear - 2), observed=data)
        else:
            getattr(pm, family)("y", logit_p=linear, observed=data, **{"n": top} if top > 1 else {})

    return build, expected_squares(case, masses)


def effect_for_each_row(case):
    rows, name = (
        case.rng.integers(2, 4),
        case.pick("Logistic", "StudentT", "Gamma", "Weibull", "Binomial", "Bernoulli", "Normal"),
    )
    support, links, ours, theirs = FAMILIES[name]
    link, a, tau = LINKS[case.pick(*links)], case.real(), case.positive(0.2, 0.8)
    centred, x = case.pick("centred", "not") == "centred", case.rng.uniform(0.5, 1.5, rows)
    bend = case.pick("linear", "linear", "curved", "step") if name != "Normal" else case.pick("curved", "step")
    case.is_regular = bend != "step"
    y, w = nodes(support, np.ones(rows))
    half = special.roots_legendre(20)
    noise = np.r_[-3.5 * (half[0] + 1), 3.5 * (half[0] + 1)]
    weights = 3.5 * np.tile(half[1], 2) * stats.norm.pdf(noise)

    def linear(xp, v, u):
        return a(xp, v) * x + {"linear": u, "curved": u + xp.tanh(u) / 2, "step": u + (u > 0)}[bend]

    def masses(v):
        each = density(theirs(link(np, linear(np, v, tau(np, v) * noise[:, None, None])), 1.0), y)
        return np.tensordot(weights, each, 1) * w

    data = drawn(case, y, masses(case.values))

    def build(v):
        u = effect("u", tau(pt, v), rows, centred)
        pm.modelcontext(None).register_rv(ours(link(pt, linear(pt, v, u)), 1.0), "y", observed=data)

    return build, expected_squares(case, masses)


def vectors(case):
    rows, family = case.rng.integers(2, 6), case.pick("MvNormal", "Categorical", "Multinomial", "OrderedLogistic")
    eta, s, steps = predictor(case, rows), case.positive(0.5, 1.5), np.array([0.0, 1.0, -0.5])
    if family == "MvNormal":
        distances = np.abs(np.subtract.outer(*[case.rng.uniform(0, 3, rows)] * 2))

        def moments(v, xp=np):
            return eta(xp, v), xp.exp(-distances / s(xp, v)) + np.eye(rows) / 4

        return lambda v: pm.MvNormal("y", *moments(v, pt), observed=np.ones(rows)), gaussian(case, moments)

    def logits(xp, v):
        return eta(xp, v)[:, None] * steps + s(xp, v) * np.array([0, 0, 1])

    def masses(v):
        if family == "OrderedLogistic":
            return np.diff(special.expit(np.array([[-np.inf], [0], [s(np, v)], [np.inf]]) - eta(np, v)), axis=0)
        return special.softmax(logits(np, v), axis=1).T

    def build(v):
        if family == "OrderedLogistic":
            pm.OrderedLogistic("y", eta(pt, v), pt.stack([0, s(pt, v)]), observed=np.ones(rows))
        elif family == "Categorical":
            pm.Categorical("y", logit_p=logits(pt, v), observed=np.ones(rows))
        else:
            pm.Multinomial("y", 3, pm.math.softmax(logits(pt, v), axis=1), observed=np.ones((rows, 3)))

    return build, expected_squares(case, masses) * (3 if family == "Multinomial" else 1)


def rows_that_see_each_other(case):
    """A `logp` in which y = m + a M y + noise, for a lower triangular M."""
    rows, form = case.rng.integers(3, 7), case.pick("lag", "running sum", "first")
    eta, a, case.is_regular = predictor(case, rows), case.between(-0.8, 0.8), False
    earlier = {
        "lag": lambda xp, y: xp.concatenate([0 * y[:1], y[:-1]]),
        "running sum": lambda xp, y: xp.cumsum(y, axis=0) - y,
        "first": lambda xp, y: xp.concatenate([0 * y[:1], y[:1] + 0 * y[1:]]),
    }[form]

    def moments(v):
        inverse = np.linalg.inv(np.eye(rows) - a(np, v) * earlier(np, np.eye(rows)))
        return inverse @ eta(np, v), inverse @ inverse.T

    def logp(y, mean, a):
        return pm.logp(pm.Normal.dist(mean + a * earlier(pt, y), 1), y)

    return lambda v: pm.CustomDist("y", eta(pt, v), a(pt, v), logp=logp, observed=np.ones(rows)), gaussian(
        case, moments
    )


KINDS = {
    regression: 0.68,
    normal_hierarchy: 0.1,
    count_hierarchy: 0.08,
    vectors: 0.08,
    effect_for_each_row: 0.03,
    rows_that_see_each_other: 0.03,
}


def trial(seed):
    """Whether the model is regular, what became of it, and a description."""
    case = Case(np.random.default_rng(seed))
    kind = case.rng.choice(list(KINDS), p=list(KINDS.values()))
    build, exact = kind(case)
    story = f"seed {seed}, {kind.__name__}: {', '.join(case.story)}"
    with pm.Model() as model, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        variables, point = case.variables()
        build(variables)
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            information = pmr.fisher_information(model)
            found, error = information(point), information.error(point)
    except pmr.RazorError as error:
        return case.is_regular, "refused", f"{story}. {error}"
    except Exception as error:
        return case.is_regular, "crashed", f"{story}. {error!r}"
    root = np.sqrt(np.diag(exact) + 1e-5)
    gap, error = np.abs(found - exact) / np.outer(root, root), error / np.outer(root, root)
    # Only what has no exact rule may be simulated, and it must say so.
    may_err = not case.is_regular and any("by simulation" in str(w.message) for w in caught)
    if not np.all((gap < TOLERANCE + 4 * error) & (error <= LARGEST_ERROR * may_err)):
        return case.is_regular, "silent miss", f"{story}. Off by {gap.max():.2g}, with errors up to {error.max():.2g}"
    return case.is_regular, "false alarm" if any("closed form" in str(w.message) for w in caught) else "right", story


def main(count, first=0):
    counts = Counter()
    # A quarter of the time would go to noting where each node was made, and to collecting garbage.
    pytensor.config.traceback__limit = 0
    gc.freeze()
    gc.set_threshold(100_000)
    for seed in range(first, first + count):
        is_regular, outcome, story = trial(seed)
        counts[is_regular, outcome] += 1
        if outcome != "right" and (is_regular or outcome != "refused"):
            print(f"{outcome}: {story}"[:400], flush=True)
    for is_regular, label in [(True, "Regular"), (False, "Beyond the rules")]:
        outcomes = ["right", "refused", "silent miss", "false alarm", "crashed"]
        print(f"{label}: " + ", ".join(f"{outcome} {counts[is_regular, outcome]}" for outcome in outcomes))
    print(f"{time.process_time():.0f} s of CPU time")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
