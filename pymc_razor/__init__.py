"""Jeffreys priors, marginal likelihoods with error bars, and model comparison for PyMC."""

from pymc_razor.diagnostics import Diagnostic
from pymc_razor.errors import (
    BoundsWarning,
    DataMismatchError,
    ImproperPriorError,
    RazorError,
    ReliabilityWarning,
    SingularFisherError,
    UnsupportedModelError,
)
from pymc_razor.estimators.evidence import evidence
from pymc_razor.information.fisher import fisher_information
from pymc_razor.information.registry import register_information
from pymc_razor.priors.jeffreys import jeffreys
from pymc_razor.priors.maxent.canonical import Canonical
from pymc_razor.priors.maxent.distribution import MaxEnt
from pymc_razor.priors.maxent.hierarchy import hierarchical_maxent
from pymc_razor.priors.maxent.implied import implied_prior
from pymc_razor.priors.maxent.matching import match_marginal
from pymc_razor.priors.maxent.tilt import log_tilt
from pymc_razor.priors.volume import volume
from pymc_razor.reporting.bayes_factor import bayes_factor
from pymc_razor.reporting.bounds import bounds_sensitivity
from pymc_razor.reporting.compare import compare
from pymc_razor.reporting.plots.implied import plot_implied_prior
from pymc_razor.results import BayesFactor, Evidence, Volume

__version__ = "0.1.0"

__all__ = [
    "BayesFactor",
    "BoundsWarning",
    "Canonical",
    "DataMismatchError",
    "Diagnostic",
    "Evidence",
    "ImproperPriorError",
    "MaxEnt",
    "RazorError",
    "ReliabilityWarning",
    "SingularFisherError",
    "UnsupportedModelError",
    "Volume",
    "bayes_factor",
    "bounds_sensitivity",
    "compare",
    "evidence",
    "fisher_information",
    "hierarchical_maxent",
    "implied_prior",
    "jeffreys",
    "log_tilt",
    "match_marginal",
    "plot_implied_prior",
    "register_information",
    "volume",
]
