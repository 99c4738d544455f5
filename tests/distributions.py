"""Every univariate distribution of PyMC, as a function of its continuous parameters and a point."""

import functools

import pymc as pm
import pytensor.tensor as pt

# Floats are parameters. Everything else is held fixed.
_ARGUMENTS = {
    "AsymmetricLaplace": {"kappa": 1.4, "mu": 0.3, "b": 2.0},
    "Bernoulli": {"p": 0.3},
    "Beta": {"alpha": 0.7, "beta": 2.0},
    "BetaBinomial": {"alpha": 1.5, "beta": 2.0, "n": 90},
    "Binomial": {"n": 7, "p": 0.3},
    "Cauchy": {"alpha": 1.0, "beta": 2.0},
    "ChiSquared": {"nu": 3.0},
    "DiscreteUniform": {"lower": 2, "upper": 9},
    "DiscreteWeibull": {"q": 0.9, "beta": 0.7},
    "ExGaussian": {"mu": 1.0, "sigma": 0.5, "nu": 2.0},
    "Exponential": {"lam": 2.0},
    "Gamma": {"alpha": 0.8, "beta": 3.0},
    "Geometric": {"p": 0.2},
    "Gumbel": {"mu": 1.0, "beta": 2.0},
    "HalfCauchy": {"beta": 2.0},
    "HalfNormal": {"sigma": 1e-6},
    "HalfStudentT": {"nu": 2.5, "sigma": 1e6},
    "HurdleGamma": {"psi": 0.7, "alpha": 2.0, "beta": 3.0},
    "HurdleLogNormal": {"psi": 0.7, "mu": 2.0, "sigma": 0.5},
    "HurdleNegativeBinomial": {"psi": 0.7, "mu": 2.0, "alpha": 3.0},
    "HurdlePoisson": {"psi": 0.7, "mu": 2.0},
    "HyperGeometric": {"N": 20, "k": 8, "n": 6},
    "InverseGamma": {"alpha": 2.0, "beta": 3.0},
    "Kumaraswamy": {"a": 0.8, "b": 0.7},
    "Laplace": {"mu": 1.0, "b": 2.0},
    "Logistic": {"mu": 1.0, "s": 2.0},
    "LogitNormal": {"mu": 0.5, "sigma": 1.5},
    "LogNormal": {"mu": 0.5, "sigma": 1.5},
    "Moyal": {"mu": 1e4, "sigma": 2.0},
    "NegativeBinomial": {"mu": 300.0, "alpha": 1.5},
    "Normal": {"mu": 1.0, "sigma": 2.0},
    "OrderedLogistic": {"eta": 0.3, "cutpoints": [0, 1]},
    "OrderedProbit": {"eta": 0.3, "cutpoints": [0, 1]},
    "Pareto": {"alpha": 2.0, "m": 3},
    "Poisson": {"mu": 3.0},
    "PolyaGamma": {"h": 2.0, "z": 1.5},
    "Rice": {"nu": 2.0, "sigma": 1.2},
    "SkewNormal": {"mu": 1.0, "sigma": 2.0, "alpha": 3.0},
    "SkewStudentT": {"a": 2.0, "b": 4.0, "mu": 1.0, "sigma": 2.0},
    "StudentT": {"nu": 3.0, "mu": 1.0, "sigma": 2.0},
    "Triangular": {"lower": 0, "c": 0.3, "upper": 2},
    "TruncatedNormal": {"mu": 0.2, "sigma": 1.0, "lower": 1, "upper": 4},
    "Uniform": {"lower": 0.5, "upper": 2.0},
    "VonMises": {"mu": 3.0, "kappa": 2.0},
    "Wald": {"mu": 1.0, "lam": 2.0},
    "Weibull": {"alpha": 0.8, "beta": 2.0},
    "ZeroInflatedBinomial": {"psi": 0.7, "p": 0.3, "n": 5},
    "ZeroInflatedNegativeBinomial": {"psi": 0.7, "mu": 2.0, "alpha": 3.0},
    "ZeroInflatedPoisson": {"psi": 0.7, "mu": 2.0},
}

UNIVARIATE = {
    name: (
        functools.partial(getattr(pm, name).dist, **{k: v for k, v in given.items() if not isinstance(v, float)}),
        {k: v for k, v in given.items() if isinstance(v, float)},
    )
    for name, given in _ARGUMENTS.items()
} | {
    "Categorical": (lambda a, b: pm.Categorical.dist(pt.stack([a, b, 1 - a - b])), {"a": 0.25, "b": 0.5}),
    "Censored": (lambda a, b: pm.Censored.dist(pm.Gamma.dist(a, b), 0.3, 2), {"a": 2.0, "b": 1.5}),
    "CustomDist": (
        lambda m, s: pm.CustomDist.dist(m, s, dist=lambda m, s, size: pt.exp(pm.Laplace.dist(m, s, size=size))),
        {"m": 0.3, "s": 0.5},
    ),
    "Mixture": (
        lambda w, a, b: pm.Mixture.dist(pt.stack([w, 1 - w]), [pm.Poisson.dist(a), pm.Poisson.dist(b)]),
        {"w": 0.25, "a": 30.0, "b": 50.0},
    ),
    "NormalMixture": (
        lambda w, m, s: pm.NormalMixture.dist(pt.stack([w, 1 - w]), pt.stack([0, m]), pt.stack([5, s])),
        {"w": 0.25, "m": 3.0, "s": 0.1},
    ),
    "Truncated": (lambda a, b: pm.Truncated.dist(pm.Weibull.dist(a, b), 0.3, 2), {"a": 2.0, "b": 1.5}),
}
