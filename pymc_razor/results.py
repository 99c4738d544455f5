"""The results that users get, and the form in which they are stored."""

import html
import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_razor.array_types import ArvizData
from pymc_razor.compat import arviz_data, arviz_groups
from pymc_razor.diagnostics import Diagnostic
from pymc_razor.errors import RazorError, quoted
from pymc_razor.layout import as_columns, as_fields, from_columns, from_fields
from pymc_razor.netcdf import write

FORMAT_VERSION = 2
TRACE_GROUP = "evidence_trace"
_SCALARS = ("log_evidence", "error", "method", "reliable", "fingerprint")


def with_error(value: float, error: float) -> str:
    """Format a number and its error, to the two leading digits of the error."""
    return f"{value:z.{_digits(error)}f} +/- {error:.{_digits(error)}f}"


def _digits(error: float) -> int:
    return min(max(1 - math.floor(math.log10(error)), 0), 6) if 0 < error < math.inf else 3


class _Summary:
    """A result that shows itself as a few labelled lines in a terminal, and as a table in a notebook."""

    def _rows(self) -> list[tuple[str, str]]:
        raise NotImplementedError

    def __repr__(self) -> str:
        rows = self._rows()
        width = max(len(label) for label, _ in rows)
        return "\n".join(f"{label:<{width}}  {text}" for label, text in rows)

    def _repr_html_(self) -> str:
        cell = '<{0} style="text-align: left">{1}</{0}>'.format
        rows = (cell("th", html.escape(label)) + cell("td", html.escape(text)) for label, text in self._rows())
        return "<table>" + "".join(f"<tr>{row}</tr>" for row in rows) + "</table>"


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
class Volume(_Summary):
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


@dataclass(frozen=True)
class Checksum:
    """A few numbers that summarise observed values.

    They tell two sets of values apart to twelve digits, unless single precision accounts for the difference.
    """

    sums: tuple[float, ...] = ()
    """Weighted sums of the sorted values, with weights of at most 1."""
    size: float = 0.0
    """The values' Euclidean norm."""
    single: float = 0.0
    """The norm of the arrays which single precision holds exactly, and so may have rounded."""
    spread: float = 0.0
    """The norm of the deviations from each array's median."""

    def agrees(self, other: "Checksum") -> bool:
        rounding, spread = 3e-7 * max(self.single, other.single), max(self.spread, other.spread)
        # Rounding that blurs the differences between the values makes other data of them.
        allowed = 1e-12 * self.size + (min(rounding, 0.02 * spread) if spread else rounding)
        return not any(abs(a - b) > allowed for a, b in zip(self.sums, other.sums, strict=False))


@dataclass(frozen=True)
class Observations:
    """Digests of a model's data, which tell apart data that have one fingerprint. An empty field is unknown."""

    checksum: Checksum = Checksum()
    counted: str = ""
    """The fingerprint of the values that have a probability, and not a density."""
    potentials: str = ""
    """A digest of the data in the Potentials that count as likelihood."""
    order: str = ""
    """A digest of the values in their order."""
    pairings: tuple[str, ...] = ()
    """``key=value``: digests of a predictor, and of which of its values go with which observations."""
    rows: tuple[str, ...] = ()
    """``key=value``: digests of a table, and of the rows that were kept from it."""


@dataclass(frozen=True)
class SharedScale:
    """The improper prior that a result has in common with others, and up to whose constant it holds."""

    names: tuple[str, ...] = ()
    marks: tuple[float, ...] = ()
    """The ends of its support, and its log density at points that those fix."""

    def agrees(self, other: "SharedScale") -> bool:
        is_alike = self.names == other.names and len(self.marks) == len(other.marks)
        return is_alike and np.allclose(self.marks, other.marks, rtol=0, atol=1e-5)


@dataclass(frozen=True)
class Bound:
    """One end of a swapped variable's support, beyond which the family goes on."""

    variable: str
    side: str
    value: str
    growth: float
    """What ln V gains if it is widened tenfold."""
    pressed: bool
    """Whether it cuts into the posterior."""


@dataclass(frozen=True, repr=False)
class Evidence(_Summary):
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
    observations: Observations = Observations()
    bounds: tuple[Bound, ...] = ()
    evaluations: int = field(default=0, compare=False)
    route: tuple[str, ...] = field(default=(), compare=False)
    modes: pd.DataFrame = field(default_factory=lambda: pd.DataFrame({"share": np.zeros(0)}), compare=False)
    provenance: dict[str, str] = field(default_factory=dict, compare=False)
    fraction: float | None = None
    shared: SharedScale = SharedScale()

    def _rows(self) -> list[tuple[str, str]]:
        is_refuted = self.log_evidence == -math.inf and self.reliable
        terms = [(name, f"{value:z.{_digits(self.error)}f}") for name, value in self.terms.items()]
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
        write({**(arviz_groups(self.idata) or {}), "evidence": _evidence_group(self)}, path)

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
        groups = arviz_groups(idata)
        if groups is None:
            raise TypeError(f"Expected ArviZ data, not {type(idata).__name__}. Open a file with az.from_netcdf.")
        if "format_version" not in groups.get("evidence", ()):
            raise RazorError("These data have no `evidence` group. Compute one with evidence(model, idata).")
        group = groups["evidence"]
        if (version := int(group["format_version"])) > FORMAT_VERSION:
            raise RazorError(f"These data are in format {version}, from a newer pymc_razor. Upgrade it.")
        if lacking := [name for name in (*_SCALARS, "term_name", "term_value") if name not in group]:
            raise RazorError(f"The `evidence` group lacks {quoted(lacking)}. Save the result again, whole.")
        return cls(
            log_evidence=float(group["log_evidence"]),
            error=float(group["error"]),
            method=str(group["method"].item()),
            reliable=bool(group["reliable"]),
            diagnostics=from_columns(group, "diagnostic", Diagnostic),
            terms=dict(zip(group["term_name"].values.tolist(), group["term_value"].values.tolist(), strict=True)),
            fingerprint=str(group["fingerprint"].item()),
            idata=idata,
            observations=from_fields(group, "data", Observations()),
            bounds=from_columns(group, "bound", Bound),
            fraction=float(group["fraction"]) if "fraction" in group else None,
            shared=from_fields(group, "shared", SharedScale()),
            **_read_history(group),
        )


@dataclass(frozen=True, repr=False)
class BayesFactor(_Summary):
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
class Effects(_Summary):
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
class Average(_Summary):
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


def _history(result: Evidence) -> dict[str, Any]:
    """Lay out the fields that say how a result came about."""
    return {
        "evaluations": result.evaluations,
        "route": ("route_step", np.array(result.route, dtype=str)),
        "mode_name": ("mode_column", np.array(result.modes.columns, dtype=str)),
        "mode_value": (("mode", "mode_column"), result.modes.to_numpy(float)),
        "provenance_key": ("provenance", np.array(list(result.provenance), dtype=str)),
        "provenance_value": ("provenance", np.array(list(result.provenance.values()), dtype=str)),
    }


def _read_history(group: xr.Dataset) -> dict[str, Any]:
    """Read back what `_history` stored, if the group has it."""
    if "evaluations" not in group:
        return {}
    keys, values = (group[name].values.tolist() for name in ("provenance_key", "provenance_value"))
    return {
        "evaluations": int(group["evaluations"]),
        "route": tuple(group["route"].values.tolist()),
        "modes": pd.DataFrame(group["mode_value"].values, columns=group["mode_name"].values.tolist()),
        "provenance": dict(zip(keys, values, strict=True)),
    }


def _evidence_group(result: Evidence) -> xr.Dataset:
    """Lay out a result for storage. It has no attributes, which do not survive netCDF in both ArviZ majors."""
    data: dict[str, object] = {name: getattr(result, name) for name in _SCALARS}
    data["format_version"] = FORMAT_VERSION
    data["term_name"] = ("term", np.array(list(result.terms), dtype=str))
    data["term_value"] = ("term", np.array(list(result.terms.values()), dtype=float))
    data |= as_columns("diagnostic", Diagnostic, result.diagnostics) | as_columns("bound", Bound, result.bounds)
    data |= ({"fraction": result.fraction} if result.fraction else {}) | as_fields("shared", result.shared)
    return xr.Dataset(data | as_fields("data", result.observations) | _history(result))


def stored_form(result: Evidence, groups: Mapping[str, xr.Dataset]) -> ArvizData:
    """Build ArviZ data that hold these groups and the result's own."""
    return arviz_data({**groups, "evidence": _evidence_group(result)})
