"""The results that users get, and the form in which they are stored."""

import math
import os
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path

import numpy as np
import xarray as xr

from pymc_razor.compat import ArvizData, arviz_data, arviz_groups
from pymc_razor.diagnostics import Diagnostic
from pymc_razor.errors import RazorError

FORMAT_VERSION = 1
_SCALARS = ("log_evidence", "error", "method", "reliable", "fingerprint")


def with_error(value: float, error: float) -> str:
    """A number to the two leading digits of its error."""
    digits = min(max(1 - math.floor(math.log10(error)), 0), 6) if 0 < error < math.inf else 3
    return f"{value:.{digits}f} +/- {error:.{digits}f}"


@dataclass(frozen=True)
class Volume:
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


@dataclass(frozen=True)
class Evidence:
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
    idata: ArvizData = field(default=None, repr=False, compare=False)

    def __str__(self) -> str:
        lines = [f"ln Z = {with_error(self.log_evidence, self.error)} ({self.method})"]
        lines += [f"  {name:<14}{value:>12.4f}" for name, value in self.terms.items()]
        lines += [f"  UNRELIABLE: {diagnostic}" for diagnostic in self.diagnostics]
        return "\n".join(lines)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the result and its draws to a netCDF file. A failure leaves an existing file intact."""
        target = Path(path)
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            draft = Path(folder) / "evidence.nc"
            stored_form(self, arviz_groups(self.idata) or {}).to_netcdf(str(draft))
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


@dataclass(frozen=True)
class BayesFactor:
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

    def __str__(self) -> str:
        lines = [f"ln B = {with_error(self.log_bf, self.error)}: {self.reading}"]
        return "\n".join(lines + [f"  UNRELIABLE: {diagnostic}" for diagnostic in self.diagnostics])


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
