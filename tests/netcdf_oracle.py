"""What a NetCDF file's columns must hold, worked out with netCDF4, xarray and cftime."""

import math
import warnings
from collections import Counter
from dataclasses import dataclass

import cftime
import netCDF4
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xarray as xr

TEXT_CALENDARS = ("360_day", "all_leap", "366_day")
SECONDS_IN = {"days": 86400, "hours": 3600, "minutes": 60}


@dataclass
class Column:
    dimensions: tuple
    shape: tuple
    values: pa.Array  # in C order
    weight: int | None = 0  # its numeric cells; None if it has no say in choosing a grid


def groups_of(group):
    yield group
    for child in group.groups.values():
        yield from groups_of(child)


def path_of(group, name):
    return f"{group.path}/{name}".lstrip("/")


def attributes_of(owner):
    found = {}
    for name in owner.ncattrs():
        try:
            value = owner.getncattr(name, encoding="latin-1")
        except KeyError:  # a type that netCDF4 cannot read
            continue
        if isinstance(value, str):
            value = to_text(value.encode("latin-1"))
        if np.asarray(value).dtype.kind != "V":
            found[name] = value
    return found


def dimension_names(variable):
    names = [path_of(dimension.group(), dimension.name) for dimension in variable.get_dims()]
    uses = [names[: i + 1].count(name) for i, name in enumerate(names)]
    return tuple(n if use == 1 else f"{n}_{use}" for n, use in zip(names, uses, strict=True))


def to_text(stored):
    try:
        return stored.decode()
    except UnicodeDecodeError:
        return stored.decode("latin-1")


def decode_characters(raw, width, attributes):
    fill = attributes.get("_FillValue", b"")
    fill = fill if isinstance(fill, bytes) else str(fill).encode()
    stored = raw.tobytes()
    runs = [stored[i : i + width] for i in range(0, len(stored), width)]
    decoded = {
        run: to_text(run.rstrip(b"\0 \t\n\v\f\r")) if run.strip(fill + b"\0") else None
        for run in set(runs)
    }
    return pa.array([decoded[run] for run in runs], pa.string())


def mask_numbers(raw, attributes):
    """The values after _Unsigned, NaN or not, and which are missing."""
    flag = {k: v for k, v in attributes.items() if k == "_Unsigned"}
    values = xr.conventions.decode_cf_variable("v", xr.Variable("i", raw, flag)).values
    fills = {k: attributes[k] for k in ("_FillValue", "missing_value") if k in attributes}
    fills = {k: v for k, v in fills.items() if not isinstance(v, str)}
    if "_FillValue" not in attributes and raw.itemsize > 1 and values.dtype == raw.dtype:
        fills["_FillValue"] = raw.dtype.type(netCDF4.default_fillvals[raw.dtype.str[1:]])
    missing = raw != raw
    for fill in fills.values():
        listed = np.asarray(fill, raw.dtype if raw.dtype.kind == "f" else None)
        missing |= np.isin(raw, listed) | np.isin(values, listed)
    return values, missing


def unpack(values, attributes):
    factors = {k: attributes[k] for k in ("scale_factor", "add_offset") if k in attributes}
    if not factors:
        return values
    is_single = values.itemsize <= 2 and all(type(f) is np.float32 for f in factors.values())
    factors = {k: np.float64(str(f) if is_single else f) for k, f in factors.items()}
    packed = xr.Variable("i", values.astype("f8"), factors)
    unpacked = xr.conventions.decode_cf_variable("v", packed).values
    return unpacked.astype("f4") if is_single else unpacked


def decode_times(values, missing, units, calendar):
    present, positions = np.unique(values[~missing], return_inverse=True)
    unit, epoch = units.split(" since ")
    if values.dtype.kind == "f" and unit in SECONDS_IN:
        seconds = present.astype(np.longdouble) * SECONDS_IN[unit]
        if np.all(abs(seconds - np.rint(seconds)) <= 5e-7 * SECONDS_IN[unit]):
            present, unit = np.rint(seconds).astype("i8"), "seconds"
    # cftime takes an offset only with two digits for its hours.
    units = f"{unit} since {epoch}".replace(" -9:00", " -09:00")
    dates = cftime.num2date(present, units, calendar) if present.size else []
    if calendar in TEXT_CALENDARS:
        distinct = pa.array([date.isoformat() for date in dates], pa.string())
    else:
        is_model = calendar in ("noleap", "365_day")
        first = cftime.datetime(1970, 1, 1, calendar="proleptic_gregorian").toordinal()
        micros = []
        for date in dates:
            labels = (date.year, date.month, date.day)
            day = cftime.datetime(*labels, calendar="proleptic_gregorian") if is_model else date
            seconds = ((day.toordinal() - first) * 24 + date.hour) * 3600
            micros.append((seconds + date.minute * 60 + date.second) * 10**6 + date.microsecond)
        distinct = pa.array(micros, pa.timestamp("us"))
    taken = np.zeros(values.size, "i8")
    taken[~missing] = positions
    return distinct.take(pa.array(taken, mask=missing))


def decode_numbers(raw, attributes):
    values, missing = mask_numbers(raw.astype(raw.dtype.newbyteorder("=")), attributes)
    values = unpack(values, attributes)
    if " since " in str(attributes.get("units")):
        calendar = attributes.get("calendar", "standard").lower()
        return decode_times(values, missing, attributes["units"], calendar)
    flags = np.atleast_1d(attributes.get("flag_values", 0))
    if raw.itemsize == 1 and flags.dtype.kind in "iu" and flags.astype("u1").tobytes().isalnum():
        return pa.array(np.char.decode(raw.view("S1"), "latin-1"), pa.string(), mask=missing)
    return pa.array(values, mask=missing)


def decode(name, raw, dimensions, attributes, has_width):
    """Yields the columns of one variable: several if it is a compound."""
    if raw.dtype.names:
        for member in raw.dtype.names:
            inner = tuple(f"phony_len_{length}" for length in raw.dtype[member].shape)
            yield from decode(f"{name}/{member}", raw[member], dimensions + inner, {}, False)
    elif raw.dtype.kind == "S":
        rank = len(dimensions) - has_width
        values = decode_characters(raw, math.prod(raw.shape[rank:]), attributes)
        yield name, Column(dimensions[:rank], raw.shape[:rank], values)
    elif raw.dtype.kind in "OU":
        fill = attributes.get("_FillValue", "")
        values = pa.array([None if cell == fill else cell for cell in raw.ravel()], pa.string())
        yield name, Column(dimensions, raw.shape, values)
    else:
        values = decode_numbers(raw.ravel(), attributes)
        yield name, Column(dimensions, raw.shape, values, raw.size)


def attribute_column(value):
    if isinstance(value, bytes):
        value = to_text(value)
    cells = pa.array(np.atleast_1d(value).tolist() if isinstance(value, str | list) else
                     np.atleast_1d(value), from_pandas=True)  # fmt: skip
    if len(cells) > 1:
        return Column((), (), pa.ListArray.from_arrays([0, len(cells)], cells))
    return Column((), (), cells if len(cells) else pa.nulls(1, cells.type))


def add_bounds(columns, name, bounds):
    if bounds.shape[-1] == 2:
        sides = bounds.values[0::2], bounds.values[1::2]
        falls = pc.fill_null(pc.greater(*sides), False)
        for side, values in (("lower", sides[::-1]), ("upper", sides)):
            chosen = pc.if_else(falls, *values)
            columns[f"{name}.{side}"] = Column(bounds.dimensions[:-1], bounds.shape[:-1], chosen)


def read_columns(path):
    """Every column that the file has on some grid, by name, and its variables' attributes."""
    with warnings.catch_warnings(action="ignore"), netCDF4.Dataset(path) as file:
        file.set_auto_maskandscale(False)
        file.set_auto_chartostring(False)
        groups = list(groups_of(file))
        variables = {path_of(g, n): v for g in groups for n, v in g.variables.items()}
        attributes = {name: attributes_of(variable) for name, variable in variables.items()}
        links = ("bounds", "climatology")
        bounded = {own[k]: name for name, own in attributes.items() for k in links if k in own}
        axes = set()
        for variable in variables.values():
            axes.update(variable.dimensions[: variable.ndim - (variable.dtype == "S1")])
        columns = {}
        for name, variable in variables.items():
            if isinstance(variable.datatype, netCDF4.VLType) and variable.dtype is not str:
                continue
            outer = attributes.get(bounded.get(name), {})
            own = {k: outer[k] for k in ("units", "calendar") if k in outer} | attributes[name]
            raw = np.asarray(variable[...]).reshape(variable.shape)
            has_width = bool(set(variable.dimensions[-1:]) - axes)
            columns.update(decode(name, raw, dimension_names(variable), own, has_width))
            if name in bounded:
                columns[name].weight = None
            if name in bounded and outer.get("bounds", name) == name:
                add_bounds(columns, bounded[name], columns[name])
            if "connectivity" in own.get("cf_role", ""):
                columns[name].weight = None
        owners = {path_of(group, ""): attributes_of(group) for group in groups} | attributes
        for owner, listed in owners.items():
            if owner not in variables or owner in columns:
                columns.update({f"{owner}.{k}": attribute_column(v) for k, v in listed.items()})
    return columns, attributes


def position_columns(columns, grid):
    """For each dimension, its coordinate or its index."""
    taken = {name.lower() for name in columns}
    found = {}
    for name, length in zip(grid.dimensions, grid.shape, strict=True):
        if name in columns and columns[name].dimensions == (name,):
            found[name] = columns[name]
        else:
            index = Column((name,), (length,), pa.array(np.arange(length)))
            found[f"{name}.index" if name.lower() in taken else name] = index
    return found


def broadcast(column, grid):
    cells = np.arange(len(column.values)).reshape(column.shape)
    sizes = dict(zip(grid.dimensions, grid.shape, strict=True))
    return column.values.take(xr.Variable(column.dimensions, cells).set_dims(sizes).values.ravel())


def tables_by_grid(columns):
    """Yields (dimensions, names that place a row, table) until every column has been in one."""
    left = dict(columns)
    scalars = Column((), (), pa.nulls(1))
    for grid in [scalars, *sorted(columns.values(), key=lambda column: -len(column.dimensions))]:
        names = [n for n, column in left.items() if set(column.dimensions) <= set(grid.dimensions)]
        if names:
            keys = position_columns(columns, grid)
            chosen = keys | {name: left.pop(name) for name in names}
            table = pa.table({name: broadcast(column, grid) for name, column in chosen.items()})
            yield grid.dimensions, list(keys), table


def default_row_count(columns):
    """Of a file that is not ragged and has numbers along some dimension; None otherwise."""
    weights, shapes = Counter(), {}
    for column in columns.values():
        if column.weight is not None and column.dimensions:
            weights[column.dimensions] += column.weight
            shapes[column.dimensions] = dict(zip(column.dimensions, column.shape, strict=True))
    if not weights.total():
        return None
    ranked = sorted(weights, key=lambda dimensions: (-weights[dimensions], dimensions))

    def extends(longer, grid):
        extra = set(longer) - set(grid)
        return set(longer) > set(grid) and all(
            d in columns or shapes[longer][d] <= 1 for d in extra
        )

    grid = ranked[0]
    while longer := next((other for other in ranked if extends(other, grid)), None):
        grid = longer
    return math.prod(shapes[grid].values())


def ragged_table(columns, attributes):
    """The rows of a ragged file, in order; None if it is not ragged."""
    starts, instance_of = {}, {}
    for name, own in attributes.items():
        if "sample_dimension" in own:
            counts = columns[name].values.fill_null(0).to_numpy()
            (root,) = columns[name].dimensions
            starts[own["sample_dimension"]] = np.concatenate([[0], np.cumsum(counts)])
        if "instance_dimension" in own:
            instance_of[own["instance_dimension"]] = columns[name]
    positions = {}
    if starts:
        rows = np.max([np.diff(start) for start in starts.values()], axis=0)
        instance = np.repeat(np.arange(len(rows)), rows)
        within = np.concatenate([np.arange(count) for count in rows])
        positions[root] = pa.array(instance)
        for dimension, start in starts.items():
            cell = start[instance] + within
            positions[dimension] = pa.array(cell, mask=cell >= start[instance + 1])
    for dimension, index in instance_of.items():
        (child,) = index.dimensions
        positions.setdefault(child, pa.array(np.arange(len(index.values))))
        positions[dimension] = index.values.take(positions[child])
    along = {
        n: c for n, c in columns.items() if len(c.dimensions) == 1 and c.dimensions[0] in positions
    }
    return (
        pa.table({n: c.values.take(positions[c.dimensions[0]]) for n, c in along.items()}) or None
    )


def assert_same(got, want, keys=()):
    """Chunked files give their rows chunk by chunk, so both sides are sorted by `keys` first."""
    assert got.column_names == want.column_names
    assert got.num_rows == want.num_rows
    if keys and not got.select(keys).equals(want.select(keys)):
        order = [(pc.field(got.column_names.index(key)), "ascending") for key in keys]
        got, want = got.sort_by(order), want.sort_by(order)
    for name, ours, theirs in zip(got.column_names, got.columns, want.columns, strict=True):
        if pa.types.is_timestamp(theirs.type):
            # cftime rounds through long double, and moves a time that is 1 us off a second.
            assert ours.type == theirs.type and ours.is_null().equals(theirs.is_null()), name
            gap = pc.max(pc.abs(pc.subtract(ours.cast("int64"), theirs.cast("int64")))).as_py()
            assert (gap or 0) <= 1, name
        else:
            assert ours.equals(theirs), (name, ours.type, ours[:5], theirs.type, theirs[:5])


def quoted(names):
    return ", ".join('"' + name.replace('"', '""') + '"' for name in names)


def check_file(path, *readers):
    """Holds every column of a file to the reference, through each of the readers' folders."""
    columns, attributes = read_columns(readers[0].folder / path)
    source = f"read_netcdf('@/{path}')"
    cases = [
        (f"read_netcdf('@/{path}', {list(dimensions)})", want, keys)
        for dimensions, keys, want in tables_by_grid(columns)
    ]
    if ragged := ragged_table(columns, attributes):
        cases.append((source, ragged, ()))
    rows = ragged.num_rows if ragged else default_row_count(columns)
    for reader in readers:
        for table, want, keys in cases:
            assert_same(
                reader.query(f"SELECT {quoted(want.column_names)} FROM {table}"), want, keys
            )
        assert rows is None or reader.rows(f"SELECT count(*) FROM {source}") == [(rows,)]
