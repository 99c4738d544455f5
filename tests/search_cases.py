"""Models whose mass hides in a narrow peak or a bent shape, each with a function that derives its log evidence.

Linear parameters are integrated in closed form, and the others on a grid.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.op import Op
from scipy import linalg, special, stats

from tests.latent_cases import norm


def midpoints(low, high, count):
    return low + (high - low) * (np.arange(count) + 0.5) / count


def log_mean(values):
    return special.logsumexp(values) - np.log(np.size(values))


def linear(designs, y, scale, places):
    """ln p(y | place) under unit noise, where `designs(places)` has axes (place, row, coefficient)."""
    values = []
    for part in np.array_split(places, 1 + len(places) * len(y) // 10**6):
        x = designs(part) * scale
        precision, pull = np.eye(x.shape[2]) + x.swapaxes(1, 2) @ x, y @ x
        fit = (pull * np.linalg.solve(precision, pull[..., None])[..., 0]).sum(axis=1)
        values.append((fit - np.linalg.slogdet(precision)[1]) / 2)
    return np.concatenate(values) + norm(y).sum()


def waves(t):
    return lambda f: np.stack([np.sin(2 * np.pi * np.outer(f, t)), np.cos(2 * np.pi * np.outer(f, t))], axis=2)


def phase_and_amplitude(seed, epoch=0.0):
    """A Rayleigh amplitude with a uniform phase is two normal amplitudes. The period has a uniform prior."""
    rng = np.random.default_rng(seed)
    t = epoch + np.sort(rng.uniform(0, 300, 50))
    y = rng.uniform(0.5, 3) * np.sin(2 * np.pi * t / rng.uniform(1, 12) + rng.uniform(0, 7)) + rng.normal(size=50)
    with pm.Model() as model:
        angle = 2 * np.pi * t / pm.Uniform("period", 1, 50) + pm.Uniform("phase", 0, 2 * np.pi)
        pm.Normal("y", pm.Weibull("amplitude", 2, 2 * 2**0.5) * pt.sin(angle), 1, observed=y)
    f = midpoints(0.02, 1, 40_000)
    return model, lambda: log_mean(linear(waves(t), y, 2, f) - 2 * np.log(f)) + np.log(0.98 / 49)


def dated(seed):
    """The same with times as Julian dates, so that the phase turns thousands of times across one peak."""
    return phase_and_amplitude(seed, epoch=2_455_000.0)


def transit(seed):
    """One dip with soft edges in a light curve with a free baseline."""
    rng, t = np.random.default_rng(seed), np.arange(600.0)

    def dip(at, xp):
        return xp.tanh(2 * (t - at - 2)) / 2 - xp.tanh(2 * (t - at + 2)) / 2

    y = 0.5 + rng.uniform(1, 6) * dip(rng.uniform(0, 600), np) + rng.normal(size=600)
    with pm.Model() as model:
        mean = pm.Normal("baseline", 0, 4) + pm.Normal("depth", 0, 4) * dip(pm.Uniform("middle", 0, 600), pt)
        pm.Normal("flux", mean, 1, observed=y)

    def designs(at):
        return np.stack(np.broadcast_arrays(1.0, dip(at[:, None], np)), axis=2)

    return model, lambda: log_mean(linear(designs, y, 4, midpoints(0, 600, 30_000)))


def echo(seed):
    """The delay and the strength of the echo of a chirp, whose delay has a normal prior."""
    rng, t = np.random.default_rng(seed), np.linspace(-50, 50, 400)

    def chirp(delay, xp):
        return xp.sin(3 * (t - delay) + 0.1 * (t - delay) ** 2) / (1 + ((t - delay) / 4) ** 4)

    y = rng.uniform(0.5, 3) * chirp(rng.normal(0, 15), np) + rng.normal(size=400)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("gain", 0, 2) * chirp(pm.Normal("delay", 0, 15), pt), 1, observed=y)
    at = midpoints(-90, 90, 30_000)
    return model, lambda: log_mean(
        linear(lambda d: chirp(d[:, None], np)[..., None], y, 2, at) + norm(at, 0, 15) + np.log(180)
    )


def precise_instrument(seed):
    """A vector was read by a precise instrument with an offset, or else by a rough one."""
    rng = np.random.default_rng(seed)
    dim, sd = int(rng.integers(3, 16)), 10 ** rng.uniform(-4, -2)
    y, offset = rng.normal(size=(2, dim)) * 0.6
    with pm.Model() as model:
        x = pm.Normal("x", shape=dim)
        parts = [pm.MvNormal.dist(x + offset, sd**2 * np.eye(dim)), pm.MvNormal.dist(x, 0.5 * np.eye(dim))]
        pm.Mixture("y", [0.5, 0.5], parts, observed=y)
    return model, lambda: log_mean([norm(y, offset, np.hypot(1, sd)).sum(), norm(y, 0, 1.5**0.5).sum()])


def harmonic(seed):
    """A frequency, and a discrete choice of the number of harmonics."""
    rng = np.random.default_rng(seed)
    t, f = np.sort(rng.uniform(-60, 60, 60)), rng.uniform(0.1, 1)
    y = (
        rng.uniform(1, 2) * np.sin(2 * np.pi * f * t)
        + rng.uniform(0, 1) * np.sin(4 * np.pi * f * t)
        + rng.normal(size=60)
    )
    with pm.Model() as model:
        waves = pm.Normal("a", 0, 2, shape=2) * pt.sin(2 * np.pi * pm.Uniform("f") * t[:, None] * [1, 2])
        pm.Normal("y", waves[:, 0] + pm.Bernoulli("has_second", 0.5) * waves[:, 1], 1, observed=y)

    def at(orders):
        return linear(
            lambda f: np.sin(2 * np.pi * np.multiply.outer(f, np.outer(t, orders))), y, 2, midpoints(0, 1, 30_000)
        )

    return model, lambda: log_mean([at([1]), at([1, 2])])


def two_lines(seed):
    """Two exchangeable lines in a spectrum."""
    rng, x = np.random.default_rng(seed), np.arange(150.0)

    def lines(at, xp):
        return 1 / (1 + (x[:, None] - at[..., None, :]) ** 2)

    y = lines(rng.uniform(0, 150, 2), np) @ rng.uniform(3, 8, 2) + rng.normal(size=150)
    with pm.Model() as model:
        mean = lines(pm.Uniform("at", 0, 150, shape=2), pt) @ pm.Normal("height", 0, 5, shape=2)
        pm.Normal("y", mean, 1, observed=y)

    def derive():
        shapes = 5 * lines(midpoints(0, 150, 3000), np)
        cross, pull = shapes.T @ shapes, y @ shapes
        own = 1 + np.diag(cross)
        det = np.outer(own, own) - cross**2
        fit = np.outer(pull**2, own) + np.outer(own, pull**2) - 2 * cross * np.outer(pull, pull)
        return log_mean((fit / det - np.log(det)) / 2) + norm(y).sum()

    return model, derive


def disguised_softplus(a):
    """In base 2, so that the graph holds no sum of exponentials that the search could take apart."""
    return pt.maximum(a, 0) + pt.log1p(pt.exp2(-abs(a) / np.log(2)))


def needle(seed, width, dim=2, softplus=disguised_softplus):
    """Half of the mass is in a peak of this `width`, in prior deviations, which by default the graph does not show."""
    place = np.random.default_rng(seed).normal(size=dim) * 0.7
    height = -stats.norm(0, np.hypot(1, width)).logpdf(place).sum() - dim * np.log(2 * np.pi * width**2) / 2
    with pm.Model() as model:
        x = pm.Normal("x", shape=dim)
        pm.Potential("likelihood", softplus(height - ((x - place) ** 2).sum() / width**2 / 2))
    return model, lambda: np.log(2)


def in_a_box(log_likelihood, dim, half):
    with pm.Model() as model:
        pm.Potential("likelihood", log_likelihood(pm.Uniform("x", -half, half, shape=dim)))
    return model


def rosenbrock(dim=10, half=5, stiffness=100):
    """A ridge that turns through every coordinate. Each is tied to the next alone, so the integral is a product."""
    grid = midpoints(-half, half, 1500)
    link = np.exp(-stiffness * (grid - grid[:, None] ** 2) ** 2 - (1 - grid[:, None]) ** 2) / len(grid)
    model = in_a_box(lambda x: -(stiffness * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum(), dim, half)
    return model, lambda: np.log(np.linalg.multi_dot([*[link] * (dim - 1), np.ones(len(grid))]).mean())


def shells(dim=30):
    """Two thin spheres (Feroz, Hobson and Bridges 2009)."""
    centre, radii = 3.5 * np.eye(dim)[0], midpoints(1, 3, 4000)
    model = in_a_box(
        lambda x: pt.logaddexp(*(norm(((x + c) ** 2).sum() ** 0.5, 2, 0.1) for c in (centre, -centre))), dim, 6
    )
    log_areas = stats.chi(dim).logpdf(radii) + radii**2 / 2 + dim * np.log(2 * np.pi) / 2
    return model, lambda: log_mean(log_areas + norm(radii, 2, 0.1)) + np.log(4) - dim * np.log(12)


def spike(dim=20):
    """A narrow normal at the centre of a broad one (Skilling 2006), which holds 100 times its mass."""
    model = in_a_box(lambda x: pt.logaddexp(np.log(100) + norm(x, 0, 0.01).sum(), norm(x, 0, 0.1).sum()), dim, 0.5)
    return model, lambda: np.log(101)


class Simulator(Op):
    """A function of a vector that has no gradient, and counts its calls."""

    itypes, otypes = (pt.dvector,), (pt.dscalar,)

    def __init__(self, function):
        self.calls, self.function = 0, function

    def perform(self, node, inputs, outputs):
        self.calls += 1
        outputs[0][0] = np.asarray(self.function(inputs[0]))


def black_box(dim=6):
    """A simulator whose likelihood is a bent and correlated normal density."""
    normal = stats.multivariate_normal(np.full(dim, 0.5), 0.04 * linalg.toeplitz(0.8 ** np.arange(dim)))
    model = in_a_box(Simulator(lambda x: normal.logpdf(x - np.eye(dim)[1] * (x[0] - 0.5) ** 2)), dim, 5)
    return model, lambda: -dim * np.log(10)


KINDS = [phase_and_amplitude, transit, echo, precise_instrument, harmonic, two_lines]


def box_transits(seed):
    """A periodic dip with sharp edges, so that the likelihood changes in steps with the period and the phase."""
    rng = np.random.default_rng(seed)
    t = rng.uniform(0, 12, 100)
    y = rng.normal(-2.0 * (np.abs(t % 3.7 - 1.5) < 0.2))
    with pm.Model() as model:
        period, phase = pm.Uniform("period", 2, 8), pm.Uniform("phase")
        is_in = pt.abs((t + (0.5 - phase) * period) % period - period / 2) < 0.2
        pm.Normal("flux", -pm.Normal("depth", 1, 1) * is_in, 1, observed=y)

    def exact():
        """Each observation is in the dip over one stretch of phases, and between their ends nothing changes."""
        ends = np.r_[t - 0.2, t + 0.2] / midpoints(2, 8, 20_000)[:, None] % 1
        order, is_in = np.argsort(ends), ends[:, :100] > ends[:, 100:]
        count, total = (
            (is_in @ w)[:, None] + np.cumsum(np.pad(np.r_[w, -w][order], ((0, 0), (1, 0))), axis=1)
            for w in (np.ones(100), -y)
        )
        odds = np.exp((total + 1) ** 2 / (2 * count + 2) - 0.5) / np.sqrt(count + 1)
        return norm(y).sum() + np.log((np.diff(np.sort(ends), prepend=0, append=1) * odds).sum(axis=1).mean())

    return model, exact
