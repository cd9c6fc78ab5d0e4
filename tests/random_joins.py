"""Random joins, windows and subqueries over grids so large that Pharos runs parts of them first."""

import re

import numpy as np
from random_queries import EXACT, Query
from test_aligned_joins import LAT, LON, write

DAYS = range(0, 65, 5)
PLANE, CUBE = ["lat", "lon"], ["time", "lat", "lon"]
SOURCES = ["'uneven/*.nc'", "'days/*.nc'", "'days/*.nc'", "'cube.nc'"]
OTHERS = [
    *[("'runs/*.nc'", CUBE)] * 2,
    ("'backwards.nc'", CUBE),
    ("'single.nc'", PLANE),
    ("'flipped.nc'", PLANE),
    ("'twice.nc'", PLANE),
    ("'zones.nc'", ["lat"]),
    ("(VALUES (1e0, 2.5e0, 3e0), (-7, 0, NULL), (NULL, 9, 1), (1, 2.5, 8)) v(lat, lon, m)", PLANE),
]
TESTS = (
    "{0}lat > 10; {0}lat BETWEEN -3 AND 4; {0}lon < 20; {0}lon IS NOT NULL; {0}lon IS NULL; "
    "{0}time > '2020-03-20'; month({0}time) = 3; {0}u > 12; {0}u IS NULL; {0}lon < {0}lat; "
    "{0}lat = 5 AND {0}lon = 7; ({0}lat > 40 OR {0}u < 1); {0}lat > 999; {0}lat IN (1, 2, 3)"
)
# Cells are halves of small integers, so each of these is exact in any order.
AGGREGATES = (
    "max(u) {w}; min(u) {w}; count(*) {w}; count(u) {w}; sum(u) {w}; median(u) {w}; max(lat) {w}; "
    "count(DISTINCT lat) {w}; sum(u * lat) {w}; count(*) FILTER ({p}) {w}; "
    "max(u) FILTER ({p}) {w}; quantile_disc(u, 0.3) {w}; epoch(max(time) {w}) % 7"
)
PARTITIONS = [*CUBE, "month(time)", "floor(lat / 10)", "date_trunc('month', time)", "lat > 0"]
SLIDING = (
    "lag(u); lead(u, 2); lag(u * lat, 3); lag(lon, 0); lead(u, 999); row_number(); count(*); "
    "lag(u, 1, 0); lead(u, 2, lat); lag(u, 3, NULL); "
    "count(u); sum(u); avg(u); min(u); max(u - lat); sum((u > 9)::INT); max(u) FILTER ({p}); "
    "first_value(u); last_value(u); first_value(u IGNORE NULLS); last_value(u IGNORE NULLS)"
)
BOUNDS = (
    "UNBOUNDED PRECEDING; 40 PRECEDING; 3 PRECEDING; 1 PRECEDING; CURRENT ROW; 1 FOLLOWING; "
    "5 FOLLOWING; UNBOUNDED FOLLOWING"
)


def write_grids(root):
    plane = {"lat": LAT, "lon": LON}
    for day in DAYS:
        lon = LON + 1 if day == 10 else np.r_[np.nan, LON[1:]] if day == 20 else LON
        write(root / f"uneven/{day}.nc", "u", {"time": [day], "lat": LAT, "lon": lon}, seed=day)
        write(root / f"days/{day}.nc", "u", {"time": [day]} | plane, (1, 40, 130), seed=day)
    for n, days in enumerate([DAYS[:3], DAYS[3:4], DAYS[4:10], [*DAYS[10:], 65]]):
        axes = {"time": days, "lat": LAT[2:], "lon": LON[:390]}
        write(root / f"runs/{n}.nc", "m", axes, (min(2, len(days)), 30, 100), seed=n)
    write(root / "cube.nc", "u", {"time": DAYS} | plane, (3, 30, 90))
    write(root / "backwards.nc", "m", {"time": DAYS[::-1]} | plane)
    write(root / "single.nc", "m", plane)
    write(root / "flipped.nc", "m", {"lat": LAT[::-1], "lon": LON[50:]})
    write(root / "twice.nc", "m", {"lat": np.tile(LAT[:5], 2), "lon": LON})
    write(root / "zones.nc", "m", {"lat": LAT[::2]})


class JoinWriter:
    def __init__(self, random):
        self.random, self.pick, self.ctes = random, random.choice, []

    def test(self, prefix=""):
        return self.pick(TESTS.split("; ")).format(prefix)

    def where(self, *tests):
        return f" WHERE {' AND '.join(chosen)}" if (chosen := [t for t in tests if t]) else ""

    def maybe(self, *texts):
        return self.pick(["", self.pick(texts)])

    def side(self, source, keys, value):
        """The source itself, or a selection with the same names."""
        if "VALUES" not in source and self.random.random() < 0.3:
            return source
        shifted = [f"{k} + {'INTERVAL 5 DAY' if k == 'time' else 1} AS {k}" for k in keys]
        items = [self.pick([*[key] * 6, other]) for key, other in zip(keys, shifted, strict=True)]
        forms = ["{}", "{}", "{} * 2 - lat", "coalesce({}, 1)", "{} + 0 * random()"]
        items.append(f"{self.pick(forms).format(value)} AS {value}")
        test = self.maybe(f"{value} > 5", "lat > 0", "lat IN (1, 2, 3, 5, 8, 13)", "random() < 2")
        side = (
            f"(SELECT {self.pick([', '.join(items)] * 3 + ['*'])} FROM {source}{self.where(test)})"
        )
        while self.random.random() < 0.4:
            self.ctes.append(f"c{len(self.ctes)} AS {self.maybe('MATERIALIZED', '')} {side}")
            side = f"(FROM c{len(self.ctes) - 1}{self.where(self.maybe('lat < 40'))})"
        return side[6:-1] if side.startswith("(FROM") and "WHERE" not in side else side

    def joined(self):
        """FROM and WHERE, and the keys."""
        main = self.side(self.pick(SOURCES), CUBE, "u")
        source, keys = self.pick([*OTHERS, (None, PLANE), (None, ["time"]), (None, [])])
        groups = f"(SELECT {', '.join([*keys, 'max(u) AS m'])} FROM {main} GROUP BY ALL)"
        sides = [f"{main} a", f"{self.side(source, keys, 'm') if source else groups} b"]
        equal = [self.pick([f"a.{key} = b.{key}", f"b.{key} = a.{key}"]) for key in keys]
        tests = [self.maybe(self.test("a.")), self.maybe("m > 9", "u = m", "u < m", "m IS NULL")]
        self.random.shuffle(sides)
        kind = self.pick(["", "", "", "LEFT", "RIGHT", "FULL"])
        ways = [("CROSS JOIN {}", equal + tests)]
        if keys:
            ways += [
                (f"{kind} JOIN {{}} USING ({', '.join(keys)})", tests),
                (f"{kind} JOIN {{}} ON {' AND '.join(equal)}", tests),
                (f"JOIN {{}} ON {' AND '.join(filter(None, equal + tests))}", []),
                (f"JOIN {{}} ON {' AND '.join(equal[1:]) or 'true'}", equal[:1] + tests),
            ]
        join, tests = self.pick(ways)
        third = "(SELECT lat AS y, lon AS x, m AS z FROM 'single.nc' WHERE z > 2) c"
        more = f" {self.maybe('LEFT')} JOIN {third} ON c.y = a.lat AND x = a.lon"
        return f"{sides[0]} {join.format(sides[1])}{self.maybe(more, '')}{self.where(*tests)}", keys

    def join(self):
        rows, keys = self.joined()
        key = self.pick(["a.time", "a.lat", *(f"b.{key}" for key in keys)])
        window = "max(m::DOUBLE) OVER (PARTITION BY a.lat)"
        return self.pick(
            [
                *[(f"SELECT {key}, count(*), sum(m * u), max(b.m) FROM {rows} GROUP BY 1", 4)] * 3,
                (f"SELECT a.u AS m, b.m AS u, a.lon FROM {rows} ORDER BY m, u, 3 LIMIT 50", 3),
                (f"SELECT count(*), sum(d) FROM (SELECT u - {window} AS d FROM {rows})", 2),
            ]
        )

    def windows(self):
        keys = self.random.sample(PARTITIONS, self.pick([0, 1, 1, 2, 2, 3]))
        over = f"OVER ({'PARTITION BY ' * bool(keys)}{', '.join(keys)})"
        m, k, bound = (
            f"({self.pick(AGGREGATES.split('; ')).format(w=over, p=self.test())})::DOUBLE"
            for _ in range(3)
        )
        rows = f"""SELECT time, lat, lon, u, {m} AS m, {k} AS k
            FROM {self.side(self.pick(SOURCES), CUBE, "u")}{self.where(self.maybe(self.test()))}
            {self.maybe(f"QUALIFY u >= {bound}", "QUALIFY m > 3")}"""
        where = self.where(self.maybe(self.test()), self.maybe("m > 7"))
        key = self.pick(["time", "lat"])
        return f"SELECT {key}, count(m), sum(m), sum(k * u) FROM ({rows}){where} GROUP BY 1", 4

    def sliding(self, over):
        bounds = BOUNDS.split("; ")
        start = self.random.randrange(len(bounds) - 1)
        frame = self.maybe(f"ROWS BETWEEN {bounds[start]} AND {self.pick(bounds[start or 1 :])}")
        if over.endswith("time") and self.random.random() < 0.4:
            frame = re.sub(r"\d+", r"INTERVAL (4 * \g<0>) DAY", frame.replace("ROWS", "RANGE"))
        function = self.pick(SLIDING.split("; ")).format(p=self.test())
        return f"({function} OVER ({over} {self.maybe('DESC')} {frame}))::DOUBLE"

    def ordered_windows(self):
        *keys, order = self.random.sample(CUBE, 3)
        over = f"PARTITION BY {', '.join(keys)} ORDER BY {order}"
        runs = "(SELECT time, lat, lon, m AS u FROM '{}')"
        sources = [*SOURCES[1:], runs.format("runs/*.nc"), runs.format("backwards.nc")]
        rows = f"""SELECT {self.pick(["*", "time, lat, lon, u"])},
            {self.sliding(over)} AS m, {self.sliding(over)} AS k
            FROM {self.side(self.pick(sources), CUBE, "u")}{self.where(self.maybe(self.test()))}
            {self.maybe(f"QUALIFY u >= {self.sliding(over)}", "QUALIFY m > 3")}"""
        where = self.where(self.maybe(self.test()), self.maybe("m > 7"))
        totals = "count(m), sum(round(m * 64)), sum(round(k * 64) * u)"
        return f"SELECT {self.pick(CUBE)}, {totals} FROM ({rows}){where} GROUP BY 1", 4

    def first_rows(self):
        keys = ", ".join(self.random.sample(PARTITIONS, self.pick([1, 1, 2])))
        key = self.pick(["u", "u", "u * lat", "time"])
        order = f"{key} {self.pick(['', 'DESC', 'NULLS FIRST', 'DESC NULLS LAST'])}"
        function, order = self.pick([("rank", order), ("row_number", f"{order}, time, lat, lon")])
        rank = f"{function}() OVER (PARTITION BY {keys} ORDER BY {order})"
        rows = (
            f"FROM {self.side(self.pick(SOURCES), CUBE, 'u')}{self.where(self.maybe(self.test()))}"
        )
        tests = "= 1; <= 1; < 2; = 2; = 1 AND u > 9; = 1 OR u > 24; <= 3; < 13; BETWEEN 2 AND 900"
        test = self.pick(tests.split("; "))
        ties = (
            f"{self.maybe(f'{keys},')} {key} {self.pick(['', 'DESC NULLS LAST'])}, time, lat, lon"
        )
        first = self.pick(
            [
                f"SELECT * {rows} QUALIFY {rank} {test}",
                f"SELECT DISTINCT ON ({keys}) * {rows} ORDER BY {ties}",
                f"SELECT *, {rank} AS n {rows} QUALIFY n {test}",
                f"FROM (SELECT time, lat, lon, u, {rank} AS n {rows}) WHERE n {test}",
            ]
        )
        return f"SELECT time, count(*), sum(u * lat), sum(lon) FROM ({first}) GROUP BY 1", 4

    def bounded(self):
        """The first rows, perhaps among those that a subquery picks."""
        name = self.pick([*CUBE, "u"])
        inner = f"FROM {self.pick(SOURCES)}{self.where(self.maybe(self.test()))}"
        extreme = f"(SELECT {self.pick(['min', 'max'])}({name}) {inner})"
        among = f"{name} {self.maybe('NOT')} IN (SELECT {name} {inner})"
        pair = ", ".join(self.random.sample(CUBE, 2))
        pairs = f"({pair}) IN (SELECT {pair} {inner})"
        test = self.maybe(f"{name} {self.pick(['=', '<', '>='])} {extreme}", among, pairs)
        ways = ["", "DESC", "NULLS FIRST", "DESC NULLS LAST"]
        order = ", ".join(f"{key} {self.pick(ways)}" for key in self.random.sample([*CUBE, "u"], 4))
        source = self.side(self.pick(SOURCES), CUBE, "u")
        limit = f"LIMIT {self.pick([1, 30, 500])} OFFSET {self.pick([0, 0, 7, 41000])}"
        where = self.where(test, self.maybe(self.test()))
        return f"SELECT time, lat, lon, u FROM {source}{where} ORDER BY {order} {limit}", 4

    def query(self, kind=None):
        self.ctes = []
        sql, width = (
            kind or self.pick([*[self.join] * 3, self.windows, self.first_rows, self.bounded])
        )()
        return Query(f"{'WITH ' * bool(self.ctes)}{', '.join(self.ctes)} {sql}", (EXACT,) * width)
