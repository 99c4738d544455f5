"""A data frame as people have it, turned into plain factors and numbers."""

from collections.abc import Collection

import numpy as np
import pandas as pd
from pandas.api import types

from pymc_razor.errors import RazorError, quoted


def _plain(column: pd.Series, is_response: bool) -> pd.Series:
    column = column.infer_objects()
    if types.is_bool_dtype(column) and is_response:
        return column.astype(int)
    if types.is_numeric_dtype(column) and not types.is_bool_dtype(column):
        if not np.isfinite(values := column.astype(float)).all():
            raise RazorError(f"The column {column.name!r} has infinite values. Drop those rows.")
        return column.astype("int64") if types.is_integer_dtype(column) else values
    if column.dtype.kind in "mM":
        raise RazorError(f"The column {column.name!r} holds times. Turn it into numbers, or into a category.")
    levels = column.astype("category").cat.remove_unused_categories().cat.categories
    return column.astype(str).astype(pd.CategoricalDtype(dict.fromkeys(map(str, levels)), ordered=True))


def plain_frame(data: object, names: Collection[str], response: Collection[str]) -> pd.DataFrame:
    """The columns that a formula names. Text, categories and booleans become factors with only the levels in use."""
    if not isinstance(data, pd.DataFrame):
        raise TypeError(f"`data` must be a pandas DataFrame, not {type(data).__name__}.")
    used = data.loc[:, data.columns.isin(list(names))].reset_index(drop=True)
    if twice := list(used.columns[used.columns.duplicated()]):
        raise RazorError(f"`data` has more than one column named {quoted(twice)}. Keep one.")
    if not len(used):
        raise RazorError("`data` has no rows. Check how it was read or filtered.")
    if gaps := [f"{name!r} ({count} of {len(used)})" for name, count in used.isna().sum().items() if count]:
        raise RazorError(
            f"Values are missing in {', '.join(gaps)}. Every model must see the same rows, so drop those first, with "
            f"data.dropna(subset={list(used.columns)})."
        )
    return pd.DataFrame({name: _plain(used[name], name in response) for name in used.columns}, used.index)
