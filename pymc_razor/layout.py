"""Dataclasses as the variables of an xarray Dataset, and back."""

from collections.abc import Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np
import xarray as xr


def as_columns(prefix: str, kind: Any, rows: Sequence[Any]) -> dict[str, Any]:
    """Lay out dataclass instances as one stored array for each field."""
    return {f"{prefix}_{f.name}": (prefix, np.array([getattr(r, f.name) for r in rows], f.type)) for f in fields(kind)}


def from_columns(group: xr.Dataset, prefix: str, kind: Any) -> tuple[Any, ...]:
    """Read back what `as_columns` stored. A column that the group lacks takes its field's default."""
    columns = {f.name: group[key].values.tolist() for f in fields(kind) if (key := f"{prefix}_{f.name}") in group}
    return tuple(kind(**dict(zip(columns, row, strict=True))) for row in zip(*columns.values(), strict=True))


def as_fields(prefix: str, record: Any) -> dict[str, Any]:
    """Lay out one dataclass instance, and those inside it, as a stored variable for each field that is set."""
    data: dict[str, Any] = {}
    for f in fields(record):
        key, value = f"{prefix}_{f.name}", getattr(record, f.name)
        if is_dataclass(value):
            data |= as_fields(key, value)
        elif value:
            data[key] = (f"{key}_entry", np.array(value)) if isinstance(value, tuple) else value
    return data


def from_fields(group: xr.Dataset, prefix: str, empty: Any) -> Any:
    """Read back what `as_fields` stored. A field that the group lacks stays empty."""
    found = {}
    for f in fields(empty):
        key, default = f"{prefix}_{f.name}", getattr(empty, f.name)
        if is_dataclass(default):
            found[f.name] = from_fields(group, key, default)
        elif key in group:
            found[f.name] = type(default)(group[key].values.tolist())
    return replace(empty, **found)
