"""Everything that the package exports."""

from pymc_razor.comparison.averaging import average
from pymc_razor.comparison.bayes_factor import bayes_factor
from pymc_razor.comparison.bounds import bounds_sensitivity
from pymc_razor.comparison.compare import compare
from pymc_razor.comparison.cross_check import cross_check
from pymc_razor.comparison.design_analysis import design_analysis
from pymc_razor.comparison.inclusion import inclusion_bayes_factors
from pymc_razor.comparison.report import report
from pymc_razor.comparison.restriction import restriction_bayes_factor
from pymc_razor.comparison.robustness import prior_sensitivity, sequential
from pymc_razor.comparison.savage_dickey import savage_dickey
from pymc_razor.diagnostics import Diagnostic
from pymc_razor.errors import (
    BoundsWarning,
    DataMismatchError,
    ImproperPriorError,
    PriorWarning,
    RazorError,
    ReliabilityWarning,
    SingularFisherError,
    UnsupportedModelError,
)
from pymc_razor.estimators.evidence import evidence
from pymc_razor.formulas.effects import effects
from pymc_razor.information.fisher import fisher_information
from pymc_razor.information.registry import register_information
from pymc_razor.planning.cells import count_distinguishable, indistinguishable_volume
from pymc_razor.planning.crossover import crossover
from pymc_razor.planning.razor import razor
from pymc_razor.plots.cells import plot_cells
from pymc_razor.plots.courses import plot_sensitivity, plot_sequential
from pymc_razor.plots.design import plot_design
from pymc_razor.plots.estimators import plot_diagnostics, plot_modes
from pymc_razor.plots.implied import plot_implied_prior
from pymc_razor.plots.point_null import plot_savage_dickey
from pymc_razor.plots.prior import plot_prior
from pymc_razor.plots.razors import plot_razor
from pymc_razor.plots.tables import plot_compare, plot_cross_check, plot_inclusion, plot_terms
from pymc_razor.plots.tilt import plot_tilt
from pymc_razor.priors.jeffreys.jeffreys import jeffreys
from pymc_razor.priors.jeffreys.volume import volume
from pymc_razor.priors.maxent.canonical import Canonical
from pymc_razor.priors.maxent.distribution import MaxEnt
from pymc_razor.priors.maxent.hierarchy import hierarchical_maxent
from pymc_razor.priors.maxent.implied import implied_prior
from pymc_razor.priors.maxent.matching import match_marginal
from pymc_razor.priors.maxent.tilt import log_tilt
from pymc_razor.results import Average, BayesFactor, Effects, Evidence, Volume
