"""Models with latent values, each with a function that derives its log evidence by NumPy and SciPy alone.

The latent values are integrated by dense algebra, on a grid or by a filter, and the rest by `integrate`.
"""

import itertools

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import optimize, signal, special, stats

GRID = np.linspace(-7, 7, 71)
LOG_GRID = stats.norm.logpdf(GRID) + np.log(GRID[1] - GRID[0])


def norm(x, mean=0.0, sd=1.0):
    return -(((x - mean) / sd) ** 2) / 2 - np.log(sd) - np.log(2 * np.pi) / 2


def half_normal(log_x, sd=1.0):
    """The density of the logarithm of a half-normal variable."""
    return norm(np.exp(log_x), 0, sd) + np.log(2) + log_x


def integrate(log_f, start, side=61):
    """The log integral of a function of rows, on a grid of `side` points to an axis that is finest at its peak."""
    with np.errstate(all="ignore"):
        peak = optimize.minimize(lambda x: -log_f(x[None])[0], start, method="Nelder-Mead").x
        steps = 1e-3 * np.eye(len(peak))
        widths = 1e-3 / np.sqrt(2 * log_f(peak[None]) - log_f(peak + steps) - log_f(peak - steps))
        reach = np.arcsinh(np.minimum(9 / widths, 60) / 2)
        t = reach * np.array(list(itertools.product(np.linspace(-1, 1, side), repeat=len(peak))))
        logs = np.concatenate([log_f(x) for x in np.array_split(peak + 2 * widths * np.sinh(t), 1 + len(t) // 64)])
        logs += np.log(2 * widths * np.cosh(t) * 2 * reach / (side - 1)).sum(axis=1)
    return special.logsumexp(logs[np.isfinite(logs)])


def gaussian(y, covariances):
    """The log density of `y` about zero under each of a stack of covariances."""
    solved = np.linalg.solve(covariances, np.broadcast_to(y[:, None], (*covariances.shape[:-1], 1)))[..., 0]
    return -(solved @ y + np.linalg.slogdet(2 * np.pi * covariances)[1]) / 2


def same(labels):
    return 1.0 * (labels[:, None] == labels)


def components(y, fixed, *parts):
    """The evidence of a variance-components model with standard half-normal priors on the spreads of its `parts`."""

    def log_f(x):
        return gaussian(y, fixed + np.einsum("pk,kij->pij", np.exp(2 * x), parts)) + half_normal(x).sum(axis=1)

    return lambda: integrate(log_f, np.full(len(parts), -0.5), 61 if len(parts) < 3 else 23)


def nested(seed=0):
    """Classes within schools, centred."""
    rng, school_of = np.random.default_rng(seed), np.repeat(np.arange(6), 3)
    room = rng.integers(18, size=50)
    y = rng.normal(rng.normal(rng.normal(0, 1, 6)[school_of], 0.5)[room], 0.6)
    with pm.Model() as model:
        school = pm.Normal("school", pm.Normal("mean", 0, 2), pm.HalfNormal("by_school"), shape=6)
        effect = pm.Normal("room", school[school_of], pm.HalfNormal("by_room"))
        pm.Normal("y", effect[room], pm.HalfNormal("noise"), observed=y)
    return model, components(y, 4.0, same(school_of[room]), same(room), np.eye(50))


def crossed(seed=0, rows=60, subjects=25, items=9, spread=0.8):
    """Unbalanced, with empty groups and groups of one. The effects are scaled after they are looked up."""
    rng = np.random.default_rng(seed)
    subject, item, x = rng.integers(subjects, size=rows), rng.integers(items, size=rows), rng.normal(size=rows)
    y = rng.normal(x + rng.normal(0, spread, subjects)[subject] + rng.normal(0, 0.5, items)[item], 0.5)
    with pm.Model() as model:
        mean = pm.HalfNormal("by_subject") * pm.Normal("subject", shape=subjects)[subject] + pm.Normal("slope") * x
        mean += pm.Normal("item", 0, pm.HalfNormal("by_item"), shape=items)[item]
        pm.Normal("y", mean, pm.HalfNormal("noise"), observed=y)
    return model, lambda: components(y, np.outer(x, x), same(subject), same(item), np.eye(rows))()


def one_way(seed=0, groups=30, size=3, spread=0.7, centred=False):
    """Balanced, so that its evidence is cheap at any size."""
    rng = np.random.default_rng(seed)
    y = rng.normal(rng.normal(0, spread, (groups, 1)), 1, (groups, size))
    with pm.Model() as model:
        tau = pm.HalfNormal("tau")
        effect = pm.Normal("effect", 0, tau, shape=groups) if centred else tau * pm.Normal("z", shape=groups)
        pm.Normal("y", effect[np.repeat(np.arange(groups), size)], pm.HalfNormal("noise"), observed=y.ravel())
    between, within = size * (y.mean(axis=1) ** 2).sum(), size * y.var(axis=1).sum()

    def log_f(x):
        noise, both = np.exp(2 * x[:, 1]), size * np.exp(2 * x[:, 0]) + np.exp(2 * x[:, 1])
        fit = between / both + within / noise + groups * (np.log(both) + (size - 1) * np.log(noise))
        return half_normal(x).sum(axis=1) - (fit + y.size * np.log(2 * np.pi)) / 2

    return model, lambda: integrate(log_f, [-0.4, 0])


def slopes(seed=0, groups=14, centred=False):
    """Correlated intercepts and slopes."""
    rng, design = np.random.default_rng(seed), np.c_[np.ones(6), np.linspace(-1, 2, 6)]
    y = rng.multivariate_normal([0, 0], [[1, 0.3], [0.3, 0.4]], groups) @ design.T + rng.normal(0, 0.5, (groups, 6))
    group, time = np.repeat(np.arange(groups), 6), np.tile(design[:, 1], groups)
    with pm.Model() as model:
        chol = pm.LKJCholeskyCov("cov", n=2, eta=1, sd_dist=pm.HalfNormal.dist(shape=2))[0]
        if centred:
            own = pm.MvNormal("own", np.zeros(2), chol=chol, shape=(groups, 2))
        else:
            own = pt.dot(chol, pm.Normal("z", shape=(2, groups))).T
        pm.Normal("y", own[group, 0] + own[group, 1] * time, pm.HalfNormal("noise"), observed=y.ravel())

    def log_f(x):
        spreads, r = np.exp(x[:, :2]), np.tanh(x[:, 3, None, None])
        between = spreads[:, :, None] * spreads[:, None] * (r + (1 - r) * np.eye(2))
        covariance = design @ between @ design.T + np.exp(2 * x[:, 2, None, None]) * np.eye(6)
        squares = np.einsum("pii->p", np.linalg.solve(covariance, y.T @ y))
        fit = -(squares + groups * np.linalg.slogdet(2 * np.pi * covariance)[1]) / 2
        return fit + half_normal(x[:, :3]).sum(axis=1) + np.log((1 - r.ravel() ** 2) / 2)

    return model, lambda: integrate(log_f, [0, -0.5, -0.7, 0.3], 17)


def zero_sum(seed=0):
    rng = np.random.default_rng(seed)
    level = rng.integers(8, size=40)
    y = rng.normal(rng.normal(1, 0.8, 8)[level], 0.5)
    with pm.Model() as model:
        effect = pm.ZeroSumNormal("effect", pm.HalfNormal("tau"), shape=8)
        pm.Normal("y", pm.Normal("mean") + effect[level], pm.HalfNormal("noise"), observed=y)
    return model, components(y, 1.0, same(level) - 1 / 8, np.eye(40))


def walk(seed=0, steps=50, by_sums=False):
    """A random walk seen through noise, as a distribution or as the running total of its steps."""
    rng = np.random.default_rng(seed)
    y = rng.normal(np.cumsum(rng.normal(0, 0.4, steps)), 0.5)
    with pm.Model() as model:
        step = pm.HalfNormal("step")
        if by_sums:
            level = pm.Normal("first") + pt.concatenate([[0], (step * pm.Normal("z", shape=steps - 1)).cumsum()])
        else:
            level = pm.GaussianRandomWalk("level", 0, step, init_dist=pm.Normal.dist(), shape=steps)
        pm.Normal("y", level, pm.HalfNormal("noise"), observed=y)

    def log_f(x):
        mean, variance, total = 0.0, 1.0, half_normal(x).sum(axis=1)
        for value in y:
            both = variance + np.exp(2 * x[:, 1])
            total = total + norm(value, mean, np.sqrt(both))
            mean, variance = (
                mean + variance / both * (value - mean),
                variance - variance**2 / both + np.exp(2 * x[:, 0]),
            )
        return total

    return model, lambda: integrate(log_f, [-1, -0.7])


def autoregression(seed=0, steps=40):
    """Of order two, with a free coefficient and missing observations."""
    rng, lags = np.random.default_rng(seed), [np.eye(steps, k=-k) * (np.arange(steps) > 1)[:, None] for k in (1, 2)]
    y = rng.normal(np.linalg.solve(np.eye(steps) - 0.6 * lags[0] + 0.2 * lags[1], rng.normal(size=steps)), 0.4)
    is_seen = np.arange(steps) % 7 != 3
    with pm.Model() as model:
        rho = pt.stack([pm.Normal("rho", 0, 0.5), -0.2])
        state = pm.AR("state", rho, pm.HalfNormal("step"), init_dist=pm.Normal.dist(), ar_order=2, shape=steps)
        pm.Normal("y", state, 0.4, observed=np.where(is_seen, y, np.nan))

    def log_f(x):
        sizes = np.where(np.arange(steps) > 1, np.exp(x[:, 1:]), 1)[:, None]
        factor = (np.linalg.inv(np.eye(steps) - x[:, :1, None].clip(-1.5, 1.5) * lags[0] + 0.2 * lags[1]) * sizes)[
            :, is_seen
        ]
        fit = gaussian(y[is_seen], factor @ factor.mT + 0.16 * np.eye(is_seen.sum()))
        return fit + norm(x[:, 0], 0, 0.5) + half_normal(x[:, 1])

    return model, lambda: integrate(log_f, [0.5, 0])


def lattice(side):
    """The neighbours of a square map, and the Laplacian."""
    line = np.eye(side, k=1) + np.eye(side, k=-1)
    neighbours = (np.kron(line, np.eye(side)) + np.kron(np.eye(side), line)).astype(int)
    return neighbours, np.diag(neighbours.sum(axis=0)) - neighbours


def intrinsic_covariance(laplacian):
    """PyMC's ICAR has a normal prior on its sum, with a standard deviation of 0.001 for each area."""
    size = len(laplacian)
    return np.linalg.inv(laplacian + 1 / size) - 1 / size + 0.001**2


def spatial(seed=0, intrinsic=False, side=5):
    rng, (neighbours, laplacian) = np.random.default_rng(seed), lattice(side)
    proper = np.linalg.inv(laplacian + 0.1 * neighbours)
    y = rng.normal(rng.multivariate_normal(np.zeros(side**2), proper), 0.4)
    with pm.Model() as model:
        tau = pm.HalfNormal("tau")
        if intrinsic:
            field = tau * pm.ICAR("field", W=neighbours)
        else:
            field = pm.CAR("field", np.zeros(side**2), neighbours, 0.9, tau**-2)
        pm.Normal("y", pm.Normal("mean") + field, pm.HalfNormal("noise"), observed=y)
    return model, components(y, 1.0, intrinsic_covariance(laplacian) if intrinsic else proper, np.eye(side**2))


def process(seed=0, rows=30, basis=0):
    """A latent Gaussian process, exact or by so many basis functions."""
    rng = np.random.default_rng(seed)
    x = np.r_[-3, rng.uniform(-3, 3, rows - 2), 3]
    y = rng.normal(np.sin(2 * x), 0.3)
    with pm.Model() as model:
        kernel = pm.gp.cov.ExpQuad(1, ls=pm.LogNormal("length", 0, 0.5))
        gp = pm.gp.HSGP(m=[basis], L=[5.0], cov_func=kernel) if basis else pm.gp.Latent(cov_func=kernel)
        pm.Normal("y", gp.prior("f", x[:, None]), pm.HalfNormal("noise"), observed=y)
    frequencies = np.pi * np.arange(1, basis + 1) / 10
    waves = np.sin(frequencies * (x[:, None] + 5)) / np.sqrt(5)

    def log_f(u):
        length = np.exp(u[:, :1, None])
        if basis:
            covariance = (waves * np.sqrt(2 * np.pi) * length * np.exp(-((length * frequencies) ** 2) / 2)) @ waves.T
        else:
            covariance = np.exp(-(((x[:, None] - x) / length) ** 2) / 2) + 1e-6 * np.eye(rows)
        covariance = covariance + np.exp(2 * u[:, 1:, None]) * np.eye(rows)
        return gaussian(y, covariance) + norm(u[:, 0], 0, 0.5) + half_normal(u[:, 1])

    return model, lambda: integrate(log_f, [0, -1])


def by_groups(group, log_rows):
    """The log mean over a standard normal effect for each group, from rows of shape (point, node, row)."""
    sums = log_rows @ (group[:, None] == np.unique(group))
    return special.logsumexp(sums + LOG_GRID[:, None], axis=1).sum(axis=1)


def logistic_groups(seed=0, groups=40, centred=False, probit=False):
    rng, log_cdf = np.random.default_rng(seed), special.log_ndtr if probit else special.log_expit
    group = rng.integers(groups, size=5 * groups)
    x = rng.normal(size=len(group))
    y = np.log(rng.random(len(group))) < log_cdf(x + rng.normal(size=groups)[group])
    with pm.Model() as model:
        tau = pm.HalfNormal("tau")
        effect = pm.Normal("effect", 0, tau, shape=groups) if centred else tau * pm.Normal("z", shape=groups)
        score = pm.Normal("slope") * x + effect[group]
        pm.Bernoulli("y", (pm.math.invprobit if probit else pm.math.invlogit)(score), observed=y)

    def log_f(u):
        score = u[:, :1, None] * x + np.exp(u[:, 1:, None]) * GRID[:, None]
        return by_groups(group, log_cdf(np.where(y, score, -score))) + norm(u[:, 0]) + half_normal(u[:, 1])

    return model, lambda: integrate(log_f, [1, 0], 25)


def count_slopes(seed=0, groups=15):
    """An intercept and a slope for each group, as two variables."""
    rng, time = np.random.default_rng(seed), np.array([-1.0, 0, 1, 2])
    y = rng.poisson(np.exp(1 + rng.normal(0, 0.5, (groups, 1)) + rng.normal(0, 0.3, (groups, 1)) * time))
    with pm.Model() as model:
        level = pm.Normal("level", pm.Normal("mean"), 0.5, shape=(groups, 1))
        pm.Poisson("y", pt.exp(level + pm.HalfNormal("tau") * pm.Normal("z", shape=(groups, 1)) * time), observed=y)

    def log_f(u):
        score = u[:, :1, None, None] + 0.5 * GRID[:, None, None] + np.exp(u[:, 1:, None, None]) * GRID[:, None] * time
        logs = score @ y.T - np.exp(score).sum(axis=3, keepdims=True) + (LOG_GRID[:, None] + LOG_GRID)[..., None]
        return special.logsumexp(logs, axis=(1, 2)).sum(axis=1) + norm(u[:, 0]) + half_normal(u[:, 1])

    return model, lambda: integrate(log_f, [1, -1], 25) - special.gammaln(y + 1).sum()


def proportions(seed=0, groups=30):
    """Beta effects, which integrate to beta-binomial counts."""
    rng = np.random.default_rng(seed)
    trials = rng.integers(1, 40, groups)
    y = rng.binomial(trials, rng.beta(2, 8, groups))
    with pm.Model() as model:
        pm.Binomial("y", trials, pm.Beta("p", pm.LogNormal("a", 1), pm.LogNormal("b", 2), shape=groups), observed=y)

    def log_f(u):
        fit = stats.betabinom.logpmf(y, trials, np.exp(u[:, :1]), np.exp(u[:, 1:])).sum(axis=1)
        return fit + norm(u, [1, 2]).sum(axis=1)

    return model, lambda: integrate(log_f, [1, 2])


def filtered(grid, first, move, seen):
    """The forward filter on a grid of states, for densities of the first state, a move and each observation."""
    step, total = grid[1] - grid[0], 0.0
    p = np.exp(first) * step
    for likelihood in np.exp(seen):
        total += np.log(p @ likelihood)
        p = (p * likelihood / (p @ likelihood)) @ move * step
    return total


def over_log_spread(log_f):
    logs = np.arange(-3.2, 1.2, 0.05)
    return lambda: special.logsumexp([log_f(np.exp(u)) + norm(u, -1, 0.5) for u in logs]) + np.log(0.05)


def series_of(kind, seed=0, steps=60):
    """A latent autoregression under counts or yes-or-no events, a changing variance, or noise with heavy tails."""
    rng, grid = np.random.default_rng(seed), np.arange(-7, 7, 0.03)
    h = signal.lfilter([1], [1, -0.9], rng.normal(0, 0.4, steps))
    law, observe = {
        "counts": (lambda h: stats.poisson(np.exp(1 + h)), lambda h, y: pm.Poisson("y", pt.exp(1 + h), observed=y)),
        "volatility": (
            lambda h: stats.norm(0, np.exp(h / 2)),
            lambda h, y: pm.Normal("y", 0, pt.exp(h / 2), observed=y),
        ),
        "events": (
            lambda h: stats.bernoulli(special.expit(3 * h)),
            lambda h, y: pm.Bernoulli("y", logit_p=3 * h, observed=y),
        ),
        "rare counts": (
            lambda h: stats.poisson(np.exp(4 * h - 3)),
            lambda h, y: pm.Poisson("y", pt.exp(4 * h - 3), observed=y),
        ),
        "outliers": (lambda h: stats.t(3, h, 0.5), lambda h, y: pm.StudentT("y", nu=3, mu=h, sigma=0.5, observed=y)),
    }[kind]
    y = law(h).rvs(random_state=rng)
    with pm.Model() as model:
        observe(pm.AR("h", [0.9], pm.LogNormal("step", -1, 0.5), init_dist=pm.Normal.dist(), shape=steps), y)
    seen = (law(grid).logpdf if y.dtype == float else law(grid).logpmf)(y[:, None])
    return model, over_log_spread(
        lambda s: filtered(grid, norm(grid), np.exp(norm(grid, 0.9 * grid[:, None], s)), seen)
    )


def disease_map(seed=0, side=9):
    """Large counts over an ICAR field. For each spread the reference weights draws of the Gaussian at the mode."""
    rng, (neighbours, laplacian) = np.random.default_rng(seed), lattice(side)
    size, covariance = side**2, intrinsic_covariance(laplacian)
    y = rng.poisson(40 * np.exp(0.4 * rng.multivariate_normal(np.zeros(size), covariance)))
    with pm.Model() as model:
        risk = pm.Normal("mean") + pm.LogNormal("tau", -1, 0.5) * pm.ICAR("field", W=neighbours)
        pm.Poisson("y", 40 * pt.exp(risk), observed=y)

    def log_f(tau):
        prior, mode = np.linalg.inv(1 + tau**2 * covariance), np.log(y / 40)
        for _ in range(20):
            precision = prior + np.diag(40 * np.exp(mode))
            mode = mode + np.linalg.solve(precision, y - 40 * np.exp(mode) - prior @ mode)
        noise = np.random.default_rng(0).normal(size=(4000, size))
        x = mode + np.vstack([noise, -noise]) @ np.linalg.inv(np.linalg.cholesky(precision))
        logs = (
            x @ y
            - 40 * np.exp(x).sum(axis=1)
            - ((x @ prior) * x).sum(axis=1) / 2
            + np.tile((noise**2).sum(axis=1), 2) / 2
        )
        constant = np.linalg.slogdet(prior @ np.linalg.inv(precision))[1] / 2 + y.sum() * np.log(40)
        return special.logsumexp(logs) - np.log(len(logs)) + constant - special.gammaln(y + 1).sum()

    return model, over_log_spread(log_f)


def memberships(seed=0, rows=80):
    """A mixture of three, with each row's component as a variable."""
    rng, weights = np.random.default_rng(seed), np.array([0.5, 0.3, 0.2])
    y = rng.normal(np.array([-3.0, 0, 3])[rng.choice(3, rows, p=weights)])
    with pm.Model() as model:
        centres = pm.Normal("centres", [-3, 0, 3], 0.5)
        pm.Normal("y", centres[pm.Categorical("member", weights, shape=rows)], 1, observed=y)

    def log_f(u):
        return special.logsumexp(norm(y[:, None], u[:, None]), axis=2, b=weights).sum(axis=1) + norm(
            u, [-3, 0, 3], 0.5
        ).sum(axis=1)

    return model, lambda: integrate(log_f, [-3, 0, 3], 21)


def occupancy(seed=0, sites=60):
    """An empty site yields nothing, so half of the states are impossible for some sites."""
    rng = np.random.default_rng(seed)
    y = rng.random((sites, 3)) < 0.5 * (rng.random((sites, 1)) < 0.6)
    with pm.Model() as model:
        is_there = pm.Bernoulli("is_there", pm.Uniform("share"), shape=sites, initval=np.ones(sites, int))
        pm.Bernoulli("y", is_there[:, None] * pm.Uniform("detection"), observed=y)

    def log_f(u):
        share, seen, count = special.expit(u[:, :1]), special.expit(u[:, 1:]), y.sum(axis=1)
        fit = np.log(share * seen**count * (1 - seen) ** (3 - count) + (1 - share) * (count == 0)).sum(axis=1)
        return fit + stats.logistic.logpdf(u).sum(axis=1)

    return model, lambda: integrate(log_f, [0, 0])


def hidden_states(seed=0, steps=80):
    """A hidden Markov chain of two states, whose moves are a Potential over a fair coin for each state."""
    rng = np.random.default_rng(seed)
    y = rng.normal(2.0 * (np.cumsum(rng.random(steps) < 0.15) % 2))
    with pm.Model() as model:
        state, stay = pm.Bernoulli("state", 0.5, shape=steps), pm.Uniform("stay")
        moves = pt.stack([pt.stack([stay, 1 - stay]), pt.as_tensor([0.2, 0.8])])
        pm.Potential("moves", pt.log(2 * moves[state[:-1], state[1:]]).sum())
        pm.Normal("y", pm.Normal("high", 2, 0.5) * state, 1, observed=y)

    def log_f(u):
        stay, p, total = special.expit(u[:, 0]), 0.5, stats.logistic.logpdf(u[:, 0]) + norm(u[:, 1], 2, 0.5)
        for value in y:
            low, high = p * np.exp(norm(value)), (1 - p) * np.exp(norm(value, u[:, 1]))
            total, p = total + np.log(low + high), (low * stay + high * 0.2) / (low + high)
        return total

    return model, lambda: integrate(log_f, [1.5, 2])


def indicators(seed=0, predictors=7, rows=25):
    """Variable selection with unknown noise."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, predictors))
    y = rng.normal(x[:, 0] - 0.5 * x[:, 1])
    with pm.Model() as model:
        beta = pm.Bernoulli("is_in", 0.5, shape=predictors) * pm.Normal("beta", shape=predictors)
        pm.Normal("y", x @ beta, pm.HalfNormal("noise"), observed=y)

    def exact():
        kept = np.array(list(itertools.product([0, 1], repeat=predictors)))
        sizes, axes = np.linalg.eigh((x * kept[:, None]) @ x.T)
        u = np.arange(-2, 2, 0.02)[:, None]
        logs = norm(y @ axes, 0, np.sqrt(np.abs(sizes) + np.exp(2 * u)[..., None])).sum(axis=2) + half_normal(u)
        return special.logsumexp(logs) + np.log(0.02 / len(kept))

    return model, exact


def lookalike(kind, seed=0, groups=14):
    """Normal effects under a normal likelihood, which is not Gaussian in them after all."""
    rng = np.random.default_rng(seed)
    group = np.repeat(np.arange(groups), 3)
    moments = {
        "curved mean": lambda effect, m: (m.exp(effect), 0.5),
        "scale": lambda effect, m: (effect, m.exp(effect / 3)),
        "squared": lambda effect, m: (effect**2, 0.5),
        "far kink": lambda effect, m: (m.clip(effect, -1.2, 100), 0.5),
    }[kind]
    y = rng.normal(*moments(rng.normal(0, 0.8, groups)[group], np))
    with pm.Model() as model:
        effect = pm.Normal("effect", 0, pm.LogNormal("tau", -1, 0.5), shape=groups)
        pm.Normal("y", *moments(effect[group], pt), observed=y)
    grid = np.linspace(-9, 9, 3001)[:, None]

    def log_f(tau):
        logs = norm(y, *moments(tau * grid, np)).reshape(len(grid), groups, 3).sum(axis=2) + norm(grid)
        return (special.logsumexp(logs, axis=0) + np.log(0.006)).sum()

    return model, over_log_spread(log_f)


def coupled(seed=0, groups=14):
    """Counts whose groups seem independent, but for one weak observation of their effects' total."""
    rng = np.random.default_rng(seed)
    y = rng.poisson(np.exp(rng.normal(1, 0.5, groups)))
    with pm.Model() as model:
        effect = pm.Normal("effect", 1, pm.LogNormal("tau", -1, 0.5), shape=groups)
        pm.Poisson("y", pt.exp(effect), observed=y)
        pm.Normal("total", effect.sum(), 3, observed=groups + 4.0)
    waves, grid = np.linspace(-3, 3, 241), np.linspace(-8, 8, 321)

    def log_f(tau):
        """The normal density of the total is a sum of waves, each of which factorises."""
        weights = np.exp(stats.poisson.logpmf(y[:, None], np.exp(1 + tau * grid)) + norm(grid)) * 0.05
        products = (weights @ np.exp(1j * tau * grid[:, None] * waves)).prod(axis=0)
        return np.log((products * np.exp(-4j * waves - 4.5 * waves**2)).sum().real * 0.025 / (2 * np.pi))

    return model, over_log_spread(log_f)


def robust_studies(seed=0, studies=20):
    """An outlying study's effect has two peaks: at its own result, and among the others."""
    rng = np.random.default_rng(seed)
    y, errors = np.r_[4, -5, rng.normal(0, 0.5, studies - 2)], rng.uniform(0.1, 0.4, studies)
    with pm.Model() as model:
        effect = pm.Normal("effect", 0, pm.LogNormal("tau", -1, 0.5), shape=studies)
        pm.StudentT("y", nu=2, mu=effect, sigma=errors, observed=y)
    grid = np.arange(-9, 9, 0.01)
    fits = stats.t.pdf(y[:, None], 2, grid, errors[:, None]) * 0.01
    return model, over_log_spread(lambda tau: np.log(fits @ np.exp(norm(grid, 0, tau))).sum())


def spiked_effects(seed=0, groups=20):
    """A spike, far narrower than the noise, beside a slab."""
    y = np.random.default_rng(seed).normal(3 * (np.arange(groups) % 3 == 0), 1.5)
    with pm.Model() as model:
        spreads = pt.stack([0.05, pm.LogNormal("tau", -1, 0.5)])
        pm.Normal("y", pm.NormalMixture("effect", [0.7, 0.3], [0, 3], spreads, shape=groups), 1.5, observed=y)
    spike = np.log(0.7) + norm(y, 0, np.hypot(0.05, 1.5))
    return model, over_log_spread(lambda tau: np.logaddexp(spike, np.log(0.3) + norm(y, 3, np.hypot(tau, 1.5))).sum())


def abundances(seed=0, sites=15, mean=40):
    """An N-mixture, whose initial counts are fewer than some that were seen."""
    rng = np.random.default_rng(seed)
    y = rng.binomial(rng.poisson(mean, (sites, 1)), 0.5, (sites, 3))
    with pm.Model() as model:
        present = pm.Poisson("present", 50 * pm.LogNormal("tau", -1, 0.5), shape=sites)
        pm.Binomial("y", present[:, None], 0.5, observed=y)
    counts, logs = np.arange(400)[:, None], np.arange(-1, 0.5, 0.005)
    fits = stats.binom.pmf(y, counts[..., None], 0.5).prod(axis=2)
    each = np.log(stats.poisson.pmf(counts, 50 * np.exp(logs)).T @ fits).sum(axis=1)
    return model, lambda: special.logsumexp(each + norm(logs, -1, 0.5)) + np.log(0.005)


def rounded(seed=0, rows=20):
    """Each true value lies between close walls."""
    y = np.random.default_rng(seed).normal(0, 0.6, rows).round(1)
    with pm.Model() as model:
        true = pm.Normal("true", 0, pm.LogNormal("tau", -1, 0.5), shape=rows, initval=y)
        pm.Uniform("y", true - 0.05, true + 0.05, observed=y)
    return model, over_log_spread(
        lambda tau: np.log(10 * np.diff(special.ndtr(np.c_[-abs(y) - 0.05, 0.05 - abs(y)] / tau)) + 1e-300).sum()
    )


def thinned(seed=0, sites=6):
    """One visit cannot tell abundance from detection, so the posterior reaches to many thousands of animals."""
    y = np.random.default_rng(seed).poisson(150, sites)
    with pm.Model() as model:
        present = pm.Poisson("present", pm.LogNormal("abundance", 5, 2), shape=sites)
        pm.Binomial("y", present, logit_p=pm.Normal("detection", -1, 1.5), observed=y)
    seen, logit = np.arange(4.7, 5.3, 0.002)[:, None], np.arange(-12, 9, 0.05)
    priors = norm(seen - special.log_expit(logit), 5, 2) + norm(logit, -1, 1.5)
    fits = stats.poisson.logpmf(y, np.exp(seen)).sum(axis=1, keepdims=True)
    return model, lambda: special.logsumexp(priors + fits) + np.log(0.002 * 0.05)
