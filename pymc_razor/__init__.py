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
from pymc_razor.priors.volume import volume
from pymc_razor.reporting.averaging import average
from pymc_razor.reporting.bayes_factor import bayes_factor
from pymc_razor.reporting.bounds import bounds_sensitivity
from pymc_razor.reporting.compare import compare
from pymc_razor.reporting.cross_check import cross_check
from pymc_razor.reporting.inclusion import inclusion_bayes_factors
from pymc_razor.reporting.nested import restriction_bayes_factor, savage_dickey
from pymc_razor.reporting.plots.estimators import plot_diagnostics
from pymc_razor.reporting.plots.tables import plot_compare, plot_cross_check, plot_sensitivity, plot_terms
from pymc_razor.results import Average, BayesFactor, Evidence, Volume

__version__ = "0.1.0"

__all__ = [
    "Average",
    "BayesFactor",
    "BoundsWarning",
    "DataMismatchError",
    "Diagnostic",
    "Evidence",
    "ImproperPriorError",
    "RazorError",
    "ReliabilityWarning",
    "SingularFisherError",
    "UnsupportedModelError",
    "Volume",
    "average",
    "bayes_factor",
    "bounds_sensitivity",
    "compare",
    "cross_check",
    "evidence",
    "fisher_information",
    "inclusion_bayes_factors",
    "jeffreys",
    "plot_compare",
    "plot_cross_check",
    "plot_diagnostics",
    "plot_sensitivity",
    "plot_terms",
    "register_information",
    "restriction_bayes_factor",
    "savage_dickey",
    "volume",
]
