"""Fractional evidences (O'Hagan 1995): the evidence, less what a fraction of the likelihood spends on the prior."""

import numbers
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from pymc_razor.errors import ImproperPriorError, RazorError, quoted
from pymc_razor.estimators.checks import improper_in_posterior
from pymc_razor.estimators.integrate import PosteriorIntegral, integrate
from pymc_razor.estimators.methods import Options
from pymc_razor.execution.quiet import quietly
from pymc_razor.model.posterior.posterior import Posterior

MINIMAL = "minimal"
# Observations beyond the count of improper parameters among which the minimal fraction is looked for.
MOST_EXTRA = 32


def as_fraction(given: object) -> float | str | None:
    """Check the option `fraction`."""
    if given is None or (isinstance(given, str) and given == MINIMAL):
        return given
    if isinstance(given, bool) or not isinstance(given, numbers.Real) or not 0 < float(given) < 1:
        raise RazorError(f'`fraction` must be a number between 0 and 1, or "minimal", and not {given!r}.')
    return float(given)


def _count(posterior: Posterior) -> float:
    return posterior.record.n_obs if posterior.record else posterior.model_graph.n_obs


@quietly()
def _endless(posterior: Posterior, fraction: float) -> list[str]:
    return improper_in_posterior(posterior.powered(fraction).marginalised()) if posterior.improper else []


def settle_fraction(posteriors: Mapping[str, Posterior], fraction: float | str) -> float:
    """The fraction as a number, once it is seen to make every posterior proper. Each key names its model in words."""
    if not isinstance(fraction, str):
        for subject, posterior in posteriors.items():
            if names := _endless(posterior, fraction):
                raise ImproperPriorError(
                    f"A fraction of {fraction:g} of the likelihood leaves the posterior of {quoted(names)} in "
                    f"{subject} "
                    'improper. Raise `fraction`, or pass fraction="minimal". If that fails too, the data cannot fix '
                    "it, and it needs `bounds` or a proper prior."
                )
        return fraction
    if len(counts := {_count(posterior) for posterior in posteriors.values()}) > 1:
        raise RazorError(
            f"The models count {' and '.join(f'{count:g}' for count in sorted(counts))} observations, so they have no "
            "minimal fraction in common. Give `fraction` a number."
        )
    count = counts.pop()
    fewest = max(1, *(sum(p.model_graph.free[name].initial.size for name in p.improper) for p in posteriors.values()))
    for size in range(fewest, min(int(np.ceil(count)), fewest + MOST_EXTRA)):
        if not any(_endless(posterior, size / count) for posterior in posteriors.values()):
            return size / count
    raise ImproperPriorError(
        f"No fraction of the {count:g} observations was found that makes every posterior proper. If one row holds many "
        "trials, or the likelihood is a Potential, give `fraction` a number. Otherwise the data cannot fix the "
        "parameters, as when a predictor separates the outcomes, and those need proper priors or `bounds`."
    )


def integrate_fractionally(posterior: Posterior, options: Options, fraction: float) -> PosteriorIntegral:
    """ln Z(1) - ln Z(b), with the draws of the whole posterior.

    So few observations are left in Z(b) that it has no series, and no one's draws, so it is always sampled.
    """
    options = replace(options, precision=options.precision / np.sqrt(2))
    whole = integrate(posterior, options)
    if whole.log_value == -np.inf:
        return whole
    method = "auto" if options.method == "series" else options.method
    starts = {name: draws[:4, -1] for name, draws in whole.draws.items()}
    own = replace(options, method=method, draws={}, starts=starts or options.starts, label=f"{options.label}, fraction")
    part = integrate(posterior.powered(fraction), own)
    return replace(
        whole,
        log_value=whole.log_value - part.log_value,
        sampling_error=float(np.hypot(whole.sampling_error, part.sampling_error)),
        diagnostics=tuple(dict.fromkeys(whole.diagnostics + part.diagnostics)),
        terms={**whole.terms, "training": -part.log_value} if whole.terms else {},
        evaluations=whole.evaluations + part.evaluations,
        route=(*whole.route, *(f"for the fraction: {step}" for step in part.route)),
    )
