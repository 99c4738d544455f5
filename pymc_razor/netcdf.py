"""Labelled arrays in the forms that netCDF can hold, and a file written whole or not at all."""

import errno
import os
from collections.abc import Hashable, Iterable, Mapping
from itertools import zip_longest
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_razor.array_types import Array
from pymc_razor.compat import unshare_file
from pymc_razor.errors import RazorError
from pymc_razor.files import written_whole


def plain_labels(labels: Iterable[object]) -> Array:
    """Keep numbers, and times without a zone, as they are, and turn any other labels into text."""
    array = pd.Index(list(labels), tupleize_cols=False).to_numpy()
    return np.array([str(label) for label in array], str) if array.dtype == object else array


def plain_name(name: Hashable) -> str:
    """Replace the slashes in a name, which ArviZ data and netCDF would read as parts of a path."""
    return str(name).replace("/", "\N{DIVISION SLASH}")


def _attribute(value: Any) -> Any:
    array = np.asarray(value) if isinstance(value, Real | np.ndarray) else None
    if isinstance(value, list | tuple) and all(isinstance(entry, Real) for entry in value):
        array = np.asarray(value)
    return value if array is not None and array.dtype.kind in "iuf" and array.ndim < 2 else str(value)


def _variable(name: str, values: xr.DataArray) -> xr.Variable:
    dims, array = [plain_name(dim) for dim in values.dims], values.to_numpy()
    if array.dtype == object:
        entries = [
            np.asarray(e).ravel() if isinstance(e, list | np.ndarray | Real) else np.array([""]) for e in array.flat
        ]
        if entries and all(entry.dtype.kind in "biuf" for entry in entries):
            # `pm.sample_smc` leaves lists of unequal lengths in its statistics.
            table = np.array(list(zip_longest(*entries, fillvalue=np.nan))).T
            array, dims = table.reshape(*array.shape, -1), [*dims, f"{name}_stage"]
            if table.shape[-1] == 1:
                array, dims = array[..., 0], dims[:-1]
        else:
            array = np.array([str(entry) for entry in array.flat], str).reshape(array.shape)
    return xr.Variable(dims, array, {plain_name(key): _attribute(value) for key, value in values.attrs.items()})


def as_storable(group: xr.Dataset) -> xr.Dataset:
    """Copy a group, with text in place of every name, label and attribute that netCDF cannot hold."""
    coords = {
        plain_name(name): xr.Variable(plain_name(name), plain_labels(values.to_numpy()))
        if values.dims == (name,) and values.to_numpy().dtype == object
        else _variable(plain_name(name), values)
        for name, values in group.coords.items()
    }
    variables = {plain_name(name): _variable(plain_name(name), values) for name, values in group.items()}
    return xr.Dataset(variables, coords, {plain_name(key): _attribute(value) for key, value in group.attrs.items()})


def write(groups: Mapping[str, xr.Dataset], path: str | os.PathLike[str]) -> None:
    """Write groups to the file that `path` leads to. A file that is already there keeps its permissions."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "There is no such folder to save in", str(target.parent))
    if target.exists() and not target.is_file():
        raise RazorError(f"{str(path)!r} is not a file. Give the name of one, such as 'fit.nc'.")
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, "The file is read-only", str(target))
    try:
        tree = xr.DataTree.from_dict({plain_name(name): as_storable(group) for name, group in groups.items()})
        # In memory, because HDF5 does not survive a write that fails.
        content = tree.to_netcdf(engine="h5netcdf")
    except (TypeError, ValueError) as error:
        raise RazorError(f"netCDF cannot hold these ArviZ data ({error}). Drop that part of `idata`.") from error
    with written_whole(target) as file:
        file.write(content)
    unshare_file(str(target))
