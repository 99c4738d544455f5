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
from pymc_razor.geometry.cells import count_distinguishable, indistinguishable_volume
from pymc_razor.geometry.crossover import crossover
from pymc_razor.geometry.razor import razor
from pymc_razor.information.fisher import fisher_information
from pymc_razor.information.registry import register_information
from pymc_razor.priors.jeffreys import jeffreys
from pymc_razor.priors.volume import volume
from pymc_razor.reporting.bayes_factor import bayes_factor
from pymc_razor.reporting.bounds import bounds_sensitivity
from pymc_razor.reporting.compare import compare
from pymc_razor.reporting.plots.cells import plot_cells
from pymc_razor.reporting.plots.razors import plot_razor
from pymc_razor.results import BayesFactor, Evidence, Volume

__version__ = "0.1.0"

__all__ = [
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
    "bayes_factor",
    "bounds_sensitivity",
    "compare",
    "count_distinguishable",
    "crossover",
    "evidence",
    "fisher_information",
    "indistinguishable_volume",
    "jeffreys",
    "plot_cells",
    "plot_razor",
    "razor",
    "register_information",
    "volume",
]
