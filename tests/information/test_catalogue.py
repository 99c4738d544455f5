"""The manual's table of likelihoods is what comes of trying each distribution. Run this file to rewrite it."""

import inspect
import re
import warnings
from pathlib import Path

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.distributions.shape_utils import change_dist_size

import pymc_razor as pmr
from pymc_razor.information.general import rules_in
from pymc_razor.information.simulation import SimulatedRule
from pymc_razor.information.structure import model_information
from pymc_razor.model.reading.model_graph import ModelGraph
from tests.distributions import UNIVARIATE

pytestmark = pytest.mark.slow

PAGE = Path(__file__).parents[2] / "docs" / "likelihoods.md"
TABLE = re.compile(r"(?<=<!-- table -->\n).*(?=<!-- end of table -->)", re.DOTALL)
NOT_DISTRIBUTIONS = {"Continuous", "Discrete", "Distribution", "Lognormal", "DensityDist"}
EYE, PATH, PAIR = np.eye(2), np.array([0.1, 0.5, 0.2]), np.array([0.4, 0.6])
LINE = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]])


def start():
    return {"init_dist": pm.Normal.dist(), "observed": PATH}


def vector_start():
    return {"init_dist": pm.MvNormal.dist(PAIR, EYE), "observed": EYE}


OTHERS = {
    "AR": lambda t: pm.AR("y", [0.5], t, **start()),
    "CAR": lambda t: pm.CAR("y", PATH, LINE, 0.5, t, observed=PATH),
    "DiracDelta": lambda t: pm.DiracDelta("y", t, observed=1.0),
    "Dirichlet": lambda t: pm.Dirichlet("y", t * PAIR, observed=PAIR),
    "DirichletMultinomial": lambda t: pm.DirichletMultinomial("y", 3, t * PAIR, observed=[1, 2]),
    "EulerMaruyama": lambda t: pm.EulerMaruyama("y", 0.1, lambda x, a: (-a * x, 1.0), (t,), **start()),
    "GARCH11": lambda t: pm.GARCH11("y", t, 0.1, 0.1, 1.0, observed=PATH),
    "GaussianRandomWalk": lambda t: pm.GaussianRandomWalk("y", 0, t, **start()),
    "ICAR": lambda t: pm.ICAR("y", LINE, t, observed=PATH),
    "KroneckerNormal": lambda t: pm.KroneckerNormal("y", pt.full(4, t), covs=[EYE, EYE], observed=np.ones(4)),
    "MatrixNormal": lambda t: pm.MatrixNormal("y", t * EYE, rowcov=EYE, colcov=EYE, observed=EYE),
    "Multinomial": lambda t: pm.Multinomial("y", 3, pt.stack([t, 1]) / (1 + t), observed=[1, 2]),
    "MvGaussianRandomWalk": lambda t: pm.MvGaussianRandomWalk("y", t * PAIR, cov=EYE, **vector_start()),
    "MvNormal": lambda t: pm.MvNormal("y", t * PAIR, t * EYE, observed=PAIR),
    "MvStudentT": lambda t: pm.MvStudentT("y", nu=t, mu=PAIR, scale=EYE, observed=PAIR),
    "MvStudentTRandomWalk": lambda t: pm.MvStudentTRandomWalk("y", nu=t, mu=PAIR, scale=EYE, **vector_start()),
    "OrderedMultinomial": lambda t: pm.OrderedMultinomial("y", t, [0, 1], n=3, observed=[1, 1, 1]),
    "RandomWalk": lambda t: pm.RandomWalk("y", innovation_dist=pm.Laplace.dist(0, t), **start()),
    "Simulator": lambda t: pm.Simulator("y", lambda rng, t, size: rng.normal(t, size=size), t, observed=PATH),
    "StickBreakingWeights": lambda t: pm.StickBreakingWeights("y", t, K=1, observed=PAIR),
    "Wishart": lambda t: pm.Wishart("y", 3, t * EYE, observed=EYE),
    "ZeroSumNormal": lambda t: pm.ZeroSumNormal("y", t, observed=[1.0, -1.0]),
}
# These cannot be given both a continuous parameter and data in each of the supported releases.
UNTRIED = dict.fromkeys(["Flat", "HalfFlat", "Interpolated"], "No parameters") | dict.fromkeys(
    ["LKJCorr", "LKJCholeskyCov"], "Refused: PyMC's density is not normalised in the parameter"
)
REASONS = {
    "support": "Refused: the parameter moves the support",
    "normalise": "Refused: PyMC's density is not normalised in the parameter",
    "Simulator": "Refused: it has no density",
}


def outcome(name):
    if name in UNTRIED:
        return UNTRIED[name]
    with pm.Model() as model, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if name in OTHERS:
            names = ["t"]
            OTHERS[name](pm.HalfFlat("t"))
        else:
            make, point = UNIVARIATE[name]
            names, dist = list(point), make(**{key: pm.Flat(key, initval=value) for key, value in point.items()})
            model.register_rv(change_dist_size(dist, 1), "y", observed=np.ones(1))
    if not names:
        return "Only discrete parameters"
    try:
        rules = rules_in(model_information(ModelGraph(model), names).information.matrix(names))
    except pmr.UnsupportedModelError as error:
        return next(reason for word, reason in REASONS.items() if word in str(error))
    if any(isinstance(rule, SimulatedRule) for rule in rules):
        return "Simulation"
    return "The general rule" if rules else "Closed form"


def table():
    exported = {name for name, c in vars(pm.distributions).items() if inspect.isclass(c) and hasattr(c, "dist")}
    outcomes = {name: outcome(name) for name in sorted(exported - NOT_DISTRIBUTIONS)}
    lines = ["| How | Distributions |", "| --- | --- |"]
    for how in sorted(set(outcomes.values()), key=lambda how: (how.startswith(("No", "Only", "Refused")), how)):
        lines.append(f"| {how} | {', '.join(f'`{name}`' for name in outcomes if outcomes[name] == how)} |")
    return "\n".join(lines) + "\n"


def test_the_manual_lists_what_each_distribution_does():
    assert TABLE.search(PAGE.read_text())[0] == table()


if __name__ == "__main__":
    PAGE.write_text(TABLE.sub(table(), PAGE.read_text()))
