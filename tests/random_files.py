"""Small random collections of NetCDF files that disagree in every way that they may."""

from dataclasses import dataclass, field

import netCDF4
import numpy as np

INTEGER_FAMILIES = (["i1", "i2", "i4", "i8"], ["u1", "u2", "u8"], ["i2", "u2", "i4"], ["i8"])
PACKINGS = [
    ("i2", np.float32(0.01), np.float32(273.15)),
    ("i2", np.float32(0.1), np.float32(280)),
    ("i2", np.float32(-0.01), np.float32(280)),
    ("i1", np.float32(0.25), np.float32(275)),
    ("i4", 0.001, 280.0),
]
TIME_UNITS = [("days", 1, "f8"), ("hours", 24, "i4"), ("seconds", 86400, "f8")]
PLATFORMS = ["9900001", "9900002", "99", "o'brien", "Ægir", ""]


@dataclass
class Variable:
    dimensions: tuple
    values: np.ndarray
    attributes: dict = field(default_factory=dict)


class Maker:
    """Makes one collection. Unless it is `mixed`, its files share their grid, types and packing."""

    def __init__(self, seed, mixed):
        self.random = np.random.default_rng(seed)
        self.mixed = mixed
        self.shared = {}
        self.integers = self.pick(INTEGER_FAMILIES)

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def trait(self, name, make):
        if self.mixed or name not in self.shared:
            self.shared[name] = make()
        return self.shared[name]

    def with_gaps(self, dimensions, values, fill, shares=(0, 0.1, 0.1, 0.5), **attributes):
        values = np.array(values)
        values[self.random.random(values.shape) < self.pick(shares)] = fill
        if values.ndim > 1 and values.size and self.random.random() < 0.3:
            values[self.random.integers(len(values))] = fill
        if not (values.dtype.kind == "f" and np.isnan(fill)):
            attributes["_FillValue"] = np.array(fill, values.dtype)
        return Variable(dimensions, values, attributes)

    def position(self, name, dimensions, values):
        kind = self.trait(f"{name} type", lambda: self.pick(["f4", "f8"]))
        shares = (0, 0, 0.2) if self.mixed else (0,)
        return self.with_gaps(dimensions, values.astype(kind), self.pick([np.nan, -999]), shares)

    def ordered(self, values):
        return self.pick([values, values, values[::-1], self.random.permutation(values)])

    def axis(self, name, size):
        start, step = self.random.integers(-8, 4) * 5, self.pick([0.1, 0.25, 1, 1.5])
        return self.position(name, (name,), self.ordered(start + step * np.arange(size)))

    def time(self, dimension, number, size, calendar="standard"):
        unit, per_day, kind = self.trait("time units", lambda: self.pick(TIME_UNITS))
        days = 330 + 45 * number + self.pick([0.25, 1, 17]) * np.arange(size)
        values = (self.ordered(days) * per_day).astype(kind)
        units = f"{unit} since 2019-01-01"
        shares = (0, 0, 0.3) if self.mixed else (0,)
        return self.with_gaps((dimension,), values, -1, shares, units=units, calendar=calendar)

    def packed(self, dimensions, shape):
        kind, scale, offset = self.trait("packing", lambda: self.pick(PACKINGS))
        limits = np.iinfo(kind)
        raw = self.random.integers(-100, 100, shape) * (1 if kind == "i1" else 7)
        if self.random.random() < 0.2 and kind == "i2" and scale == np.float32(0.01):
            raw = limits.max - np.abs(raw)  # sums of these overflow narrow accumulators
        fill = self.pick([limits.min, 0])
        return self.with_gaps(
            dimensions, raw.astype(kind), fill, scale_factor=scale, add_offset=offset, units="K"
        )

    def extreme_integers(self, dimensions, shape):
        kind = self.trait("integer type", lambda: self.pick(self.integers))
        limits = np.iinfo(kind)
        choices = np.array([limits.min, limits.max, limits.max - 1, 0, 1, 3, 4, 100], kind)
        return self.with_gaps(dimensions, self.random.choice(choices, shape), 7)

    def measurements(self, dimensions, shape):
        kind = self.trait("temp type", lambda: self.pick(["f4", "f4", "f8", "i2"]))
        temp = (self.random.integers(-20, 100, shape) / 10 + self.pick([0, 0, 20])).astype(kind)
        oddities = [-0.0, 0.0, 0.1, 3.5, 1e-40, self.pick([np.inf, -np.inf, 3e38, -2])]
        wild = self.random.choice(oddities, shape).astype("f4")
        flags = self.random.choice([b"1", b"1", b"2", self.pick([b"1", b"4"])], shape)
        variables = {
            "sst": self.packed(dimensions, shape),
            self.trait("spelling", lambda: self.pick(["temp", "TEMP"])): self.with_gaps(
                dimensions, temp, 999, (0, 0.1, 0.1, 0.5, 1)
            ),
            "wild": self.with_gaps(dimensions, wild, np.nan),
            "big": self.extreme_integers(dimensions, shape),
            "qc": self.with_gaps(dimensions, flags, b" "),
        }
        if self.mixed and self.shared.setdefault("first", variables) is not variables:
            variables.pop(self.pick([*variables, None, None, None]), None)
        return variables

    def grid(self, number, largest=7, calendar="standard"):
        steps = self.pick([1, 1, 3, largest // 2])
        lat, lon = (
            self.trait(name, lambda name=name: self.axis(name, largest - self.pick([0, 1, 5])))
            for name in ("lat", "lon")
        )
        shape = (steps, lat.values.size, lon.values.size)
        return {
            "time": self.time("time", number, steps, calendar),
            "lat": lat,
            "lon": lon,
            "depth": self.with_gaps(("lat", "lon"), self.random.integers(0, 5, shape[1:], "i2"), 0),
            **self.measurements(("time", "lat", "lon"), shape),
        }

    def large_grid(self, number):
        """More cells than one of the engine's vectors holds."""
        return self.grid(number, largest=28)

    def model_grid(self, number):
        return self.grid(number, calendar="360_day")

    def curvilinear(self, number):
        y, x = np.indices(self.trait("shape", lambda: self.random.integers(2, 9, 2)))
        return {
            "time": self.time("time", number, 3),
            "lat": self.position("lat", ("y", "x"), 10 * number + y - 0.1 * x),
            "lon": self.position("lon", ("y", "x"), x * 2.5 - y),
            **self.measurements(("time", "y", "x"), (3, *y.shape)),
        }

    def stations(self, number, count):
        names = self.random.choice([self.pick(PLATFORMS), self.pick(PLATFORMS)], count)
        text = np.array([name.encode() for name in names], "S8").view("S1").reshape(count, 8)
        places = self.random.integers(-50, 50, (2, count)) / 10
        return {
            "time": self.time("cast", number, count),
            "lat": self.position("lat", ("cast",), 15 * number - 30 + places[0]),
            "lon": self.position("lon", ("cast",), 10 * places[1]),
            "platform": Variable(("cast", "name_length"), text),
        }

    def profiles(self, number):
        shape = (self.pick([1, 1, 4, 9]), self.pick([2, 12, 30]))
        pressure = self.random.integers(1, 60, shape).cumsum(axis=1).astype("f4")
        return {
            **self.stations(number, shape[0]),
            "depth": self.with_gaps(("cast", "level"), pressure, 99999),
            **self.measurements(("cast", "level"), shape),
        }

    def case_twins(self, number):
        """One file holds both spellings, so that each is a column of its own."""
        variables = self.profiles(number)
        depth = variables["depth"]
        variables["DEPTH"] = Variable(depth.dimensions, depth.values[:, ::-1], depth.attributes)
        return variables

    def contiguous_ragged(self, number):
        count = self.pick([1, 5, 12])
        variables = self.stations(number, count)
        sizes = self.random.integers(0, 9, (2, count), "i4")
        sizes[:, 0] += 1
        for dimension, size in zip(("obs", "z_obs"), sizes, strict=True):
            variables[f"{dimension}_count"] = Variable(
                ("cast",), size, {"sample_dimension": dimension}
            )
        depth = self.random.integers(0, 9, sizes[1].sum()).astype("f4")
        variables["depth"] = self.with_gaps(("z_obs",), depth, -1)
        return variables | self.measurements(("obs",), (sizes[0].sum(),))

    def indexed_ragged(self, number):
        count, samples = self.pick([1, 5, 12]), self.pick([3, 40])
        owner = self.random.integers(0, count, samples, "i4")
        return {
            **self.stations(number, count),
            "owner": Variable(("obs",), owner, {"instance_dimension": "cast"}),
            **self.measurements(("obs",), (samples,)),
        }

    def write_variable(self, file, name, variable):
        values, attributes = variable.values, dict(variable.attributes)
        for dimension, size in zip(variable.dimensions, values.shape, strict=True):
            if dimension not in file.dimensions:
                is_record = dimension == "time" and self.random.random() < 0.5
                file.createDimension(dimension, None if is_record else size)
        storage = {"fill_value": attributes.pop("_FillValue", None)}
        if file.data_model == "NETCDF4" and self.random.random() < 0.8:
            chunks = [self.random.integers(1 + size // 5, size + 1) for size in values.shape]
            storage |= {"chunksizes": chunks, "zlib": self.pick([True, True, False])}
        stored = file.createVariable(name, values.dtype, variable.dimensions, **storage)
        stored.setncatts(attributes)
        stored.set_auto_maskandscale(False)
        stored[:] = values

    def write(self, path, variables):
        kinds = {variable.values.dtype.str[1:] for variable in variables.values()}
        classic = "NETCDF3_64BIT_DATA" if kinds & {"i8", "u1", "u2", "u8"} else "NETCDF3_CLASSIC"
        path.parent.mkdir(parents=True, exist_ok=True)
        with netCDF4.Dataset(path, "w", format=self.pick([classic, "NETCDF4", "NETCDF4"])) as file:
            file.setncattr("mission", self.pick(["alpha", "beta", "Beta"]))
            if self.random.random() < 0.7:
                file.setncattr("edition", np.int32(self.pick([1, 3, 4])))
            for name, variable in variables.items():
                self.write_variable(file, name, variable)


SHAPES = [
    Maker.grid,
    Maker.large_grid,
    Maker.model_grid,
    Maker.curvilinear,
    Maker.profiles,
    Maker.case_twins,
    Maker.contiguous_ragged,
    Maker.indexed_ragged,
]


def write_collection(folder, shape, mixed, seed):
    """Five files in hive folders."""
    maker = Maker(seed, mixed)
    for number in range(5):
        basin = maker.pick(["north", "south", "__HIVE_DEFAULT_PARTITION__"])
        path = folder / f"batch={8 + number // 2}" / f"basin={basin}" / f"{number}.nc"
        maker.write(path, shape(maker, number))
