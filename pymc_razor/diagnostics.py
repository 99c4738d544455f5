"""Every check that can flag a result. `docs/diagnostics.md` explains each one."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Diagnostic:
    """A check that failed, as listed in the `diagnostics` of a result.

    Attributes
    ----------
    name : str
        The check's entry in the glossary of diagnostics.
    value : float
        What was measured.
    threshold : float
        The limit that `value` crossed.
    remedy : str
        What it means and what to do.

    Examples
    --------
    >>> with pm.Model() as coin:
    ...     _ = pm.Binomial("heads", 20, pm.Uniform("p"), observed=14)
    >>> import warnings
    >>> with warnings.catch_warnings(action="ignore"):
    ...     result = evidence(coin, budget=500, random_seed=1)
    >>> {check.name: check.threshold for check in result.diagnostics}["budget"]
    500.0
    """

    name: str
    value: float
    threshold: float
    remedy: str

    def __str__(self) -> str:
        return f"{self.name} = {self.value:.3g} (limit {self.threshold:.3g}). {self.remedy}"


REMEDIES = {
    "budget": "The run stopped at its budget of density evaluations. Raise `budget`, or accept a larger `precision`.",
    "time_limit": "The run stopped at its time limit, before it was precise enough and had passed its checks. Allow "
    "more time. With a `checkpoint` the same call goes on from here.",
    "r_hat": 'The chains disagree, so they do not yet show the posterior. Sample longer, or use method="smc".',
    "effective_draws": "There are too few independent draws for this many parameters. Sample longer, or use "
    'method="smc".',
    "divergences": "The sampler diverged, so the draws may miss part of the posterior. Reparametrise, raise "
    '`target_accept`, or use method="smc".',
    "stationarity": "The draws do not follow this model's posterior. Check that they were made with this model and "
    "these data, or call evidence without them.",
    "overlap": 'The posterior is too far from normal for a bridge, so the error is withheld. Use method="smc".',
    "missed_mass": "A separate search found posterior mass that the draws do not cover. Use "
    'method="smc", with the modes that you know of in `starts`.',
    "unfound_peaks": "Peaks that the search met by chance hold this share of the mass, so others like them, or larger "
    "ones, may be unfound. Raise `search`, narrow the priors, or name the peaks in `starts`. If the model has a "
    "period, measure time from the middle of the data.",
    "run_spread": "Independent runs disagree by too much to be averaged. Reparametrise the model, or name its "
    "modes in `starts`.",
    "mixing": "The particles move too slowly through the posterior. Reparametrise the model, for example by "
    "non-centring a hierarchy.",
    "drift": "The particles had not settled when tempering ended, so the estimate is biased. Reparametrise the "
    "model, for example by non-centring a hierarchy.",
    "truncation": "An independent estimate shows that the series is off by more than `precision`: there are "
    'too few data, or the peak is not a smooth interior one. Use method="auto".',
    "no_maximum": "There is no smooth peak to expand about: the maximum is on a kink, on a ridge or at "
    'infinity. Use method="auto".',
    "nan_density": "The density is NaN where the prior allows the parameters to be, and was counted as zero "
    "there. Restrict the prior to where the model is defined, or rewrite the expression.",
    "float_range": "The posterior has mass where a number rounds to 0, to 1 or to infinity in double precision, "
    "and that mass is lost. Use a less extreme prior, or write the model in terms of the logarithm.",
    "no_mass": "No point was found at which the density is positive, though none is ruled out for certain. If there is "
    "one, name it in `starts`.",
    "unbounded": "The density keeps its mass all the way down a funnel, so the evidence is infinite, as when a scale "
    "can shrink to zero about identical data. Bound that scale away from zero.",
    "pareto_k": "The particles' weights have so heavy a tail that their error cannot be trusted. Use priors with "
    "lighter tails, or reparametrise the model.",
    "density": "The compiled log density differs from PyMC's own, so it may be random or change from call to call. "
    "Make every Op a fixed function of its inputs.",
    "latent": "The latent values could not be integrated out reliably, and are too many to sample. Accept a larger "
    "`precision`, or give them normal priors and a linear predictor.",
    "extrapolation": "the data put the statistic beyond the range over which its prior was tabulated. Give "
    "match_marginal a wider target.",
    "normaliser": "The prior's normalising constant could not be computed accurately. Give finite `bounds`, "
    "or narrower ones.",
    "expectation": "The expected log likelihood has too few correct digits for so many observations. Use a smaller "
    "sample size, or a truth with lighter tails and no spike.",
    "unresolved": "The razors are within their errors of the threshold, so a crossing may be missed or misplaced. "
    "Lower `precision` if a model is sampled, or choose another `log_bf`.",
}


def failed(name: str, value: float, threshold: float, detail: str = "") -> Diagnostic:
    """The diagnostic of this name, with `detail` in front of its usual remedy."""
    return Diagnostic(name, float(value), float(threshold), f"{detail} {REMEDIES[name]}".strip())
