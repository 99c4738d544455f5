"""The results that users get."""

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_razor.array_types import ArvizData
from pymc_razor.comparability import Bound, Observations, SharedScale
from pymc_razor.compat import arviz_groups
from pymc_razor.diagnostics import Diagnostic
from pymc_razor.errors import quoted
from pymc_razor.netcdf import write
from pymc_razor.stored_form import evidence_group, stored_fields
from pymc_razor.summary import Summary, digits, with_error


def _fraction(fraction: float | None) -> list[tuple[str, str]]:
    return [("fraction", f"{fraction:.4g}")] if fraction else []


def fraction_of(table: pd.DataFrame) -> float | None:
    """That of a table of fractional evidences."""
    return float(table["fraction"].iloc[0]) if "fraction" in table else None


def _notes(table: pd.DataFrame) -> list[tuple[str, str]]:
    flags = [("UNRELIABLE", f"the evidence of {name}") for name in table.index[table["warning"]]]
    return _fraction(fraction_of(table)) + flags


def _flags(reliable: bool, diagnostics: Iterable[Diagnostic]) -> list[tuple[str, str]]:
    return [("UNRELIABLE", str(diagnostic)) for diagnostic in diagnostics] or [("UNRELIABLE", "")] * (not reliable)


@dataclass(frozen=True, repr=False)
class Volume(Summary):
    """The size of a family of distributions, measured by its Fisher information. `volume` returns one.

    Attributes
    ----------
    log_volume : float
        ln V, where V is the integral of sqrt(det J) and J the information per observation. It is
        ``inf`` if the integral diverges.
    error : float
        One standard error of `log_volume`, and of `complexity`.
    complexity : float
        ln V + (d / 2) ln(N / 2 pi): the penalty of the Fisher information approximation.

    Examples
    --------
    >>> with pm.Model() as coin:
    ...     _ = pm.Bernoulli("y", pm.Uniform("p"), observed=[1, 0, 1])
    >>> round(volume(jeffreys(coin)).log_volume, 3)  # ln pi
    1.145
    """

    log_volume: float
    error: float
    complexity: float

    def _rows(self) -> list[tuple[str, str]]:
        return [
            ("ln V", with_error(self.log_volume, self.error)),
            ("complexity", with_error(self.complexity, self.error)),
        ]


@dataclass(frozen=True, repr=False)
class Evidence(Summary):
    """A model's marginal likelihood Z, the probability that it gives to the data. `evidence` returns one.

    Attributes
    ----------
    log_evidence : float
        ln Z under fully normalised priors.
    error : float
        One standard error, that of the prior's normalising constant included. For the series it is
        the estimated truncation error. It is ``inf`` where none can be given.
    method : str
        ``"smc"``, ``"bridge"`` or ``"series"``: what produced the number.
    reliable : bool
        False if any check failed.
    diagnostics : tuple of Diagnostic
        The checks that failed.
    terms : dict of str to float
        The series' named terms, which sum to `log_evidence`. Empty for the other methods.
    fingerprint : str
        Identifies the observed values, whatever their names, dtype and container.
    idata : xarray.DataTree or arviz.InferenceData
        ArviZ data with an ``evidence`` group, and posterior draws where there are any.
    observations : object
        What `compare` needs to see that data differ. Its contents are not public.
    bounds : tuple
        What `compare` needs to see that a bound decides the outcome. Its contents are not public. Both
        fields, and all that follow, are empty in a result from a file of format 1.
    evaluations : int
        The points at which the density was evaluated, those of the search included.
    route : tuple of str
        What was tried, in order, and why it was left.
    modes : pandas.DataFrame
        A row for each peak that the search found, the largest first. It has a column for each sampled
        value, on its natural scale, and the peak's ``share`` of the posterior.
    provenance : dict of str to str
        The versions, the seed and the priors with which the result was made.
    fraction : float or None
        The fraction b of a fractional evidence, whose `log_evidence` is ln Z(1) - ln Z(b).
    shared : object
        Its ``names`` are the variables whose prior is shared, up to whose constant `log_evidence` holds.

    Examples
    --------
    >>> with pm.Model() as coin:
    ...     _ = pm.Binomial("heads", 20, pm.Uniform("p"), observed=14)
    >>> result = evidence(coin, random_seed=1)
    >>> result.reliable, round(float(np.exp(-result.log_evidence)))  # Z = 1 / 21
    (True, 21)
    """

    log_evidence: float
    error: float
    method: str
    reliable: bool
    diagnostics: tuple[Diagnostic, ...]
    terms: dict[str, float]
    fingerprint: str
    idata: ArvizData = field(default=None, compare=False)
    observations: Observations = field(default_factory=Observations)
    bounds: tuple[Bound, ...] = ()
    evaluations: int = field(default=0, compare=False)
    route: tuple[str, ...] = field(default=(), compare=False)
    modes: pd.DataFrame = field(default_factory=lambda: pd.DataFrame({"share": np.zeros(0)}), compare=False)
    provenance: dict[str, str] = field(default_factory=dict, compare=False)
    fraction: float | None = None
    shared: SharedScale = field(default_factory=SharedScale)

    def _rows(self) -> list[tuple[str, str]]:
        is_refuted = self.log_evidence == -math.inf and self.reliable
        terms = [(name, f"{value:z.{digits(self.error)}f}") for name, value in self.terms.items()]
        head = [("ln Z", with_error(self.log_evidence, self.error)), ("method", self.method)]
        head += _fraction(self.fraction)
        head += [("shared", f"{quoted(self.shared.names)}, up to whose constant ln Z holds")] * bool(self.shared.names)
        head += [("refuted", "the data are impossible under this model")] * is_refuted
        if len(self.modes) > 1:
            head.append(("peaks", f"{len(self.modes)}, the largest with {self.modes['share'].iloc[0]:.1%} of the mass"))
        return head + terms + _flags(self.reliable, self.diagnostics)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the result and its draws to a netCDF file. A failure leaves an existing file intact.

        Parameters
        ----------
        path : str or os.PathLike
            The file to write. `arviz.from_netcdf` opens it, and `Evidence.from_idata` gives the result back.
        """
        write({**(arviz_groups(self.idata) or {}), "evidence": evidence_group(self)}, path)

    @classmethod
    def from_idata(cls, idata: ArvizData) -> "Evidence":
        """Read the result that is held in the ``evidence`` group of ArviZ data.

        Parameters
        ----------
        idata : xarray.DataTree or arviz.InferenceData
            The `idata` of a result, or a saved file as `arviz.from_netcdf` returns it.

        Returns
        -------
        Evidence
            The result as it was saved.
        """
        return cls(**stored_fields(idata))


@dataclass(frozen=True, repr=False)
class BayesFactor(Summary):
    """The ratio of two evidences, from `bayes_factor`, `savage_dickey` or `restriction_bayes_factor`.

    Attributes
    ----------
    log_bf : float
        The natural logarithm of the ratio. A positive value favours the first model.
    error : float
        One standard error of `log_bf`.
    reliable : bool
        False if a check failed for either model.
    diagnostics : tuple of Diagnostic
        The checks that failed.
    reading : str
        The result in words, on the scale of Kass and Raftery (1995).
    sides : tuple of str
        What a positive and what a negative `log_bf` favours.
    fraction : float or None
        The fraction b of a fractional Bayes factor.
    provenance : dict of str to dict
        For each model, how its evidence was made, as `report` needs it.

    References
    ----------
    Kass, R. E. and Raftery, A. E. (1995). Bayes factors. *Journal of the American Statistical
    Association* 90, 773-795.

    Examples
    --------
    >>> with pm.Model() as fair:
    ...     _ = pm.Binomial("heads", 20, 0.5, observed=18)
    >>> with pm.Model() as biased:
    ...     _ = pm.Binomial("heads", 20, pm.Uniform("p"), observed=18)
    >>> round(bayes_factor(biased, fair, random_seed=1).log_bf, 1)
    5.6
    """

    log_bf: float
    error: float
    reliable: bool
    diagnostics: tuple[Diagnostic, ...]
    reading: str
    sides: tuple[str, str] = ("the first model", "the second model")
    fraction: float | None = None
    provenance: dict[str, dict[str, str]] = field(default_factory=dict, compare=False)

    @property
    def bf(self) -> float:
        """The ratio itself. It is ``inf`` or 0 beyond the range of floating point, where `log_bf` still holds."""
        with np.errstate(over="ignore"):
            return float(np.exp(self.log_bf))

    def _rows(self) -> list[tuple[str, str]]:
        head = [("ln B", with_error(self.log_bf, self.error)), ("reading", self.reading)]
        return head + _fraction(self.fraction) + _flags(self.reliable, self.diagnostics)


@dataclass(frozen=True, repr=False, eq=False)
class Effects(Summary):
    """The comparison of all the sub-models of a formula. `effects` returns one.

    Attributes
    ----------
    table : pandas.DataFrame
        As from `compare`, with ``log_bf`` against the row ``"null"``.
    inclusion : pandas.DataFrame
        As from `inclusion_bayes_factors`, over the pairs of models that differ by one term alone.
    models : mapping
        From the name of each row to its model, for `average` and the other functions.

    Examples
    --------
    >>> import pandas as pd
    >>> data = pd.DataFrame({"x": [1, 2, 3, 4, 5, 6], "y": [1.2, 1.9, 3.4, 3.8, 5.3, 5.9]})
    >>> bool(effects("y ~ x", data).inclusion.loc["x", "log_bf"] > 0)
    True
    """

    table: pd.DataFrame
    inclusion: pd.DataFrame
    models: Mapping[str, Any]

    def _rows(self) -> list[tuple[str, str]]:
        parts = {"ln B over null": self.table.head(5), "ln B for including": self.inclusion}
        rows = [
            (f"{label}: {name}", with_error(row["log_bf"], row["log_bf_error"]))
            for label, table in parts.items()
            for name, row in table.iterrows()
        ]
        return rows + _notes(self.table)


@dataclass(frozen=True, repr=False, eq=False)
class Average(Summary):
    """A posterior or a prediction, averaged over models by their probabilities. `average` returns one.

    Attributes
    ----------
    mean : xarray.Dataset
        The averaged mean of each variable.
    error : xarray.Dataset
        One standard error of `mean`, from the draws and from the weights together.
    reliable : bool
        False if a check failed for any model.
    table : pandas.DataFrame
        The comparison that gave the weights, as from `compare`.
    idata : xarray.DataTree or arviz.InferenceData
        ArviZ data with the mixed draws. Its ``sample_stats`` name the ``model`` that each came from.

    Examples
    --------
    >>> with pm.Model() as fair:
    ...     _ = pm.Binomial("heads", 20, 0.5, observed=18)
    >>> with pm.Model() as biased:
    ...     _ = pm.Binomial("heads", 20, pm.Uniform("p"), observed=18)
    >>> result = average({"fair": fair, "biased": biased}, fill=0.5, random_seed=1)
    >>> result.idata["posterior"]["p"].shape
    (4, 1000)
    """

    mean: xr.Dataset
    error: xr.Dataset
    reliable: bool
    table: pd.DataFrame
    idata: ArvizData

    def _rows(self) -> list[tuple[str, str]]:
        rows = [(f"weight of {name}", f"{weight:.3f}") for name, weight in self.table["weight"].head(5).items()]
        for name, mean in self.mean.items():
            pairs = zip(mean.values.flat[:5], self.error[name].values.flat[:5], strict=True)
            rows.append((str(name), ", ".join([with_error(*pair) for pair in pairs] + ["..."] * (mean.size > 5))))
        return rows + _notes(self.table)
