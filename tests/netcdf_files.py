"""Writes small NetCDF files from literals."""

import warnings

import netCDF4
import numpy as np

CLASSIC, NETCDF4 = "NETCDF3_CLASSIC", "NETCDF4"


def chars(strings, width=None):
    """Strings as an array of characters: padded to `width`, or else one cell for each."""
    if width is None:
        return np.frombuffer(strings, "S1")
    return np.array(strings, f"S{width}").view("S1").reshape(-1, width)


def var(dimensions, values, dtype=None, **attributes):
    """`dimensions` are separated by spaces."""
    return dimensions.split(), np.asarray(values, dtype), attributes


def write(path, variables, kind=NETCDF4, unlimited=(), **attributes):
    """Stores the values as given. A name may have a group's path; so may a dimension's."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings(action="ignore"), netCDF4.Dataset(path, "w", format=kind) as file:
        file.setncatts(attributes)
        for name, (dimensions, values, own) in variables.items():
            axes = []
            for dimension, length in zip(dimensions, values.shape, strict=True):
                folder, _, leaf = dimension.rpartition("/")
                group = file.createGroup(folder) if folder else file
                if leaf not in group.dimensions:
                    group.createDimension(leaf, None if dimension in unlimited else length)
                axes.append(group.dimensions[leaf])
            dtype = str if values.dtype.kind == "U" else values.dtype
            variable = file.createVariable(name, dtype, axes, fill_value=own.get("_FillValue"))
            variable.set_auto_maskandscale(False)
            variable.setncatts({k: v for k, v in own.items() if k != "_FillValue"})
            if values.size:
                variable[...] = values
