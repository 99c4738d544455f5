"""The results that users get, and the form in which they are stored."""

import html
import math
import os
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from itertools import zip_longest
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from pymc_razor.compat import ArvizData, arviz_data, arviz_groups
from pymc_razor.diagnostics import Diagnostic
from pymc_razor.errors import RazorError

FORMAT_VERSION = 1
TRACE_GROUP = "evidence_trace"
_SCALARS = ("log_evidence", "error", "method", "reliable", "fingerprint")


def with_error(value: float, error: float) -> str:
    """A number to the two leading digits of its error."""
    return f"{value:z.{_digits(error)}f} +/- {error:.{_digits(error)}f}"


def _digits(error: float) -> int:
    return min(max(1 - math.floor(math.log10(error)), 0), 6) if 0 < error < math.inf else 3


class _Summarised:
    """Shown as a few labelled lines in a terminal, and as a table in a notebook."""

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


def _flags(reliable: bool, diagnostics: Iterable[Diagnostic]) -> list[tuple[str, str]]:
    return [("UNRELIABLE", str(diagnostic)) for diagnostic in diagnostics] or [("UNRELIABLE", "")] * (not reliable)


@dataclass(frozen=True, repr=False)
class Volume(_Summarised):
    """The size of a family of distributions, measured by its Fisher information.

    Attributes
    ----------
    log_volume
        ln V, where V is the integral of sqrt(det J) and J the information per observation. It is
        ``inf`` if the integral diverges.
    error
        One standard error of `log_volume`, and of `complexity`.
    complexity
        ln V + (d / 2) ln(N / 2 pi): the penalty of the Fisher information approximation.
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
class Evidence(_Summarised):
    """A model's marginal likelihood Z.

    Attributes
    ----------
    log_evidence
        ln Z under fully normalised priors.
    error
        One standard error, that of the prior's normalising constant included. For the series it is
        the estimated truncation error. It is ``inf`` where none can be given.
    method
        ``"smc"``, ``"bridge"`` or ``"series"``: what produced the number.
    reliable
        False if any check failed.
    diagnostics
        The checks that failed.
    terms
        The series' named terms, which sum to `log_evidence`. Empty for the other methods.
    fingerprint
        Identifies the observed values, whatever their names, dtype and container.
    idata
        ArviZ data with an ``evidence`` group, and posterior draws where there are any.
    """

    log_evidence: float
    error: float
    method: str
    reliable: bool
    diagnostics: tuple[Diagnostic, ...]
    terms: dict[str, float]
    fingerprint: str
    idata: ArvizData = field(default=None, compare=False)

    def _rows(self) -> list[tuple[str, str]]:
        terms = [(name, f"{value:z.{_digits(self.error)}f}") for name, value in self.terms.items()]
        head = [("ln Z", with_error(self.log_evidence, self.error)), ("method", self.method)]
        return head + terms + _flags(self.reliable, self.diagnostics)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the result and its draws to a netCDF file. A failure leaves an existing file intact."""
        target = Path(path)
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            draft = Path(folder) / "evidence.nc"
            groups = {name: _rectangular(group) for name, group in (arviz_groups(self.idata) or {}).items()}
            stored_form(self, groups).to_netcdf(str(draft))
            draft.replace(target)

    @classmethod
    def from_idata(cls, idata: ArvizData) -> "Evidence":
        """The result held in the ``evidence`` group of ArviZ data, such as `arviz.from_netcdf` returns."""
        groups = arviz_groups(idata)
        if groups is None:
            raise TypeError(f"Expected ArviZ data, not {type(idata).__name__}. Open a file with az.from_netcdf.")
        if "format_version" not in groups.get("evidence", ()):
            raise RazorError("These data have no `evidence` group. Compute one with evidence(model, idata).")
        group = groups["evidence"]
        if (version := int(group["format_version"])) > FORMAT_VERSION:
            raise RazorError(f"These data are in format {version}, from a newer pymc_razor. Upgrade it.")
        columns = [group[f"diagnostic_{f.name}"].values.tolist() for f in fields(Diagnostic)]
        return cls(
            log_evidence=float(group["log_evidence"]),
            error=float(group["error"]),
            method=str(group["method"].item()),
            reliable=bool(group["reliable"]),
            diagnostics=tuple(Diagnostic(*row) for row in zip(*columns, strict=True)),
            terms=dict(zip(group["term_name"].values.tolist(), group["term_value"].values.tolist(), strict=True)),
            fingerprint=str(group["fingerprint"].item()),
            idata=idata,
        )


@dataclass(frozen=True, repr=False)
class BayesFactor(_Summarised):
    """The ratio of two evidences.

    Attributes
    ----------
    log_bf
        Its natural logarithm. A positive value favours the first model.
    error
        One standard error of `log_bf`.
    reliable
        False if a check failed for either model.
    diagnostics
        The checks that failed.
    reading
        The result in words, on the scale of Kass and Raftery (1995).
    """

    log_bf: float
    error: float
    reliable: bool
    diagnostics: tuple[Diagnostic, ...]
    reading: str

    def _rows(self) -> list[tuple[str, str]]:
        head = [("ln B", with_error(self.log_bf, self.error)), ("reading", self.reading)]
        return head + _flags(self.reliable, self.diagnostics)


@dataclass(frozen=True, repr=False, eq=False)
class Average(_Summarised):
    """A posterior or a prediction, averaged over models by their probabilities.

    Attributes
    ----------
    mean
        The averaged mean of each variable.
    error
        One standard error of `mean`, from the draws and from the weights together.
    reliable
        False if a check failed for any model.
    table
        The comparison that gave the weights, as from `compare`.
    idata
        ArviZ data with the mixed draws. Its ``sample_stats`` name the ``model`` that each came from.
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
        return rows + [("UNRELIABLE", f"the evidence of {name}") for name in self.table.index[self.table["warning"]]]


def _rectangular(group: xr.Dataset) -> xr.Dataset:
    """`pm.sample_smc` leaves lists of unequal lengths in its statistics. For netCDF they are padded with NaN."""
    padded = {}
    for name, values in group.items():
        if values.dtype == object and not any(isinstance(entry, str) for entry in values.values.flat):
            table = np.array(list(zip_longest(*map(np.ravel, values.values.flat), fillvalue=np.nan)), float).T
            array = xr.Variable((*values.dims, f"{name}_stage"), table.reshape(*values.shape, -1))
            padded[name] = array if table.shape[1] > 1 else array[..., 0]
    return group.assign(padded)


def stored_form(result: Evidence, groups: Mapping[str, xr.Dataset]) -> ArvizData:
    """ArviZ data with these groups and the result's own.

    Everything is a data variable, because attributes do not survive netCDF in both ArviZ majors.
    """
    data: dict[str, object] = {name: getattr(result, name) for name in _SCALARS}
    data["format_version"] = FORMAT_VERSION
    data["term_name"] = ("term", np.array(list(result.terms), dtype=str))
    data["term_value"] = ("term", np.array(list(result.terms.values()), dtype=float))
    for f in fields(Diagnostic):
        column = [getattr(diagnostic, f.name) for diagnostic in result.diagnostics]
        data[f"diagnostic_{f.name}"] = ("diagnostic", np.array(column, dtype=str if f.type is str else float))
    return arviz_data({**groups, "evidence": xr.Dataset(data)})
