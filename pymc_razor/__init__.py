"""Jeffreys priors, marginal likelihoods with error bars, and model comparison for PyMC."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

__all__ = [
    "Average",
    "BayesFactor",
    "BoundsWarning",
    "Canonical",
    "DataMismatchError",
    "Diagnostic",
    "Effects",
    "Evidence",
    "ImproperPriorError",
    "MaxEnt",
    "PriorWarning",
    "RazorError",
    "ReliabilityWarning",
    "SingularFisherError",
    "UnsupportedModelError",
    "Volume",
    "average",
    "bayes_factor",
    "bounds_sensitivity",
    "compare",
    "count_distinguishable",
    "cross_check",
    "crossover",
    "design_analysis",
    "effects",
    "evidence",
    "fisher_information",
    "hierarchical_maxent",
    "implied_prior",
    "inclusion_bayes_factors",
    "indistinguishable_volume",
    "jeffreys",
    "log_tilt",
    "match_marginal",
    "plot_cells",
    "plot_compare",
    "plot_cross_check",
    "plot_design",
    "plot_diagnostics",
    "plot_implied_prior",
    "plot_inclusion",
    "plot_modes",
    "plot_prior",
    "plot_razor",
    "plot_savage_dickey",
    "plot_sensitivity",
    "plot_sequential",
    "plot_terms",
    "plot_tilt",
    "prior_sensitivity",
    "razor",
    "register_information",
    "report",
    "restriction_bayes_factor",
    "savage_dickey",
    "sequential",
    "volume",
]

if TYPE_CHECKING:
    from pymc_razor._api import *
else:

    def __getattr__(name: str) -> Any:
        """The library loads on first use, because PyMC 6 leaves most of SciPy unimported and we need it."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        api = importlib.import_module("pymc_razor._api")
        globals().update({export: getattr(api, export) for export in __all__})
        return globals()[name]

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
