"""A model's evidence for each of many data sets."""

import logging
from dataclasses import replace

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.estimators.integrate import PosteriorIntegral, as_rows, integrate
from pymc_razor.estimators.methods import Options
from pymc_razor.execution.progress import Report
from pymc_razor.numerics.core.budget import Budget
from pymc_razor.numerics.core.proposals import SearchDensity
from pymc_razor.numerics.integration.many import many_integrals
from pymc_razor.planning.data_sets import ManyPosteriors

_log = logging.getLogger("pymc_razor")

# Beyond this many parameters, or with discrete ones, each data set is integrated on its own.
MOST_BATCHED = 30
# In standard errors, the gap at which the full estimator refutes the batched one.
REFUTED = 4.5


def _batched(many: ManyPosteriors, count: int, first: PosteriorIntegral, options: Options) -> Array:
    """The log evidences and their errors, with NaN where the quick way does not apply."""
    posterior, compiled = many.posterior, many.posterior.own
    coordinates, is_simulated = compiled.coordinates, posterior.record and posterior.record.emulation
    if coordinates.discrete_axes or coordinates.periodic or coordinates.dim > MOST_BATCHED or is_simulated:
        return np.full((2, count), np.nan)
    target = Budget(np.inf).metered(many.target())
    if not coordinates.dim:
        return np.array([target.value(np.arange(count)[:, None]), np.zeros(count)])
    x = coordinates.unconstrained(as_rows(first.draws), options.rng) if first.draws else coordinates.initial[None]
    # An improper prior has no place and no width, so it takes them from the first posterior.
    broad, start = compiled.search_density, np.median(x, axis=0)
    is_improper = [coordinates.owner(axis) in posterior.improper and len(x) > 1 for axis in range(coordinates.dim)]
    broad = SearchDensity(*np.where(is_improper, [start, 4 * x.std(axis=0)], [broad.centre, broad.scale]))
    found = many_integrals(target, broad, start, count, options.precision, options.rng)
    return np.array([found[0] - posterior.mass.log_value, np.hypot(found[1], posterior.mass.error)])


def evidences(
    many: ManyPosteriors, count: int, options: Options, report: Report
) -> tuple[Array, Array, list[set[str]]]:
    """The log evidences, their errors, and the checks that each has failed.

    They are found all at once. The estimator behind `evidence` audits the first and the two most extreme, and takes
    over wherever the quick way fails.
    """
    options = replace(options, progressbar=False, most_draws=256)
    full = {0: integrate(many.one(0), options)}
    values, errors = _batched(many, count, full[0], options)
    if not np.isnan(values).all():
        full |= {
            int(i): integrate(many.one(int(i)), options) for i in {np.nanargmin(values), np.nanargmax(values)} - {0}
        }
    if any(
        found.diagnostics or abs(found.log_value - values[i]) > REFUTED * np.hypot(found.error, errors[i]) + 1e-6
        for i, found in full.items()
    ):
        values[:] = np.nan
    if (left := np.flatnonzero(np.isnan(values))).size > 20:
        _log.info("%d data sets are integrated one by one under %r, which is slow.", left.size, options.label)
    flags: list[set[str]] = [set() for _ in values]
    for done, i in enumerate(left.tolist()):
        report(f"{options.label}, data sets one by one", done / len(left))
        found = full.get(i) or integrate(many.one(i), options)
        values[i], errors[i], flags[i] = found.log_value, found.error, {flag.name for flag in found.diagnostics}
    return values, errors, flags
