"""An `Evidence` as the ``evidence`` group of ArviZ data, and back."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_razor.array_types import ArvizData
from pymc_razor.comparability import Bound, Observations, SharedScale
from pymc_razor.compat import arviz_groups
from pymc_razor.diagnostics import Diagnostic
from pymc_razor.errors import RazorError, quoted
from pymc_razor.layout import as_columns, as_fields, from_columns, from_fields

FORMAT_VERSION = 2
TRACE_GROUP = "evidence_trace"
_SCALARS = ("log_evidence", "error", "method", "reliable", "fingerprint")


def _history(result: Any) -> dict[str, Any]:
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


def evidence_group(result: Any) -> xr.Dataset:
    """Lay out a result for storage. It has no attributes, which do not survive netCDF in both ArviZ majors."""
    data: dict[str, object] = {name: getattr(result, name) for name in _SCALARS}
    data["format_version"] = FORMAT_VERSION
    data["term_name"] = ("term", np.array(list(result.terms), dtype=str))
    data["term_value"] = ("term", np.array(list(result.terms.values()), dtype=float))
    data |= as_columns("diagnostic", Diagnostic, result.diagnostics) | as_columns("bound", Bound, result.bounds)
    data |= ({"fraction": result.fraction} if result.fraction else {}) | as_fields("shared", result.shared)
    return xr.Dataset(data | as_fields("data", result.observations) | _history(result))


def stored_fields(idata: ArvizData) -> dict[str, Any]:
    """The fields of the result that ArviZ data hold, in any format up to the present one."""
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
    return dict(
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
