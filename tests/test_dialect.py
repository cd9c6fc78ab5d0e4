"""Beacon's SQL dialect. The expected values are DataFusion's, from its manual and from Python."""

import math
from datetime import date, datetime

import pyarrow as pa
import pytest
from harness import Server, failure, rows

T = "(VALUES (7, 2.5::FLOAT, '1', 300::SMALLINT), (8, 0.1::FLOAT, 'A', 2::SMALLINT)) t(i, f, s, h)"
CALENDAR = """(VALUES ('2000-02-29T12:00:00'), ('2000-02-30T00:00:00'), ('2000-02-30T12:00:00'),
    ('2000-03-01T00:00:00')) c(t)"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("empty")) as running:
        yield running


VALUES = {
    "7/2, -7/2, 7/2.0, 7::DOUBLE/2, 7::FLOAT/2": (3, -3, 3.5, 3.5, 3.5),
    "7 * 1./2, (6. + 1)/2, -7./2, 1234567890123456789012./2 > 0": (3.5, 3.5, -3.5, True),
    r"'a_b' LIKE 'a\_b', 'axb' NOT LIKE 'a\_b', 'A%' ILIKE 'a\' || '%', 'a\' LIKE '_\\'": (True,)
    * 4,
    r"'ax' ILIKE 'A\%', 'A%' NOT ILIKE 'a\%', 'a' GLOB '[!a]'": (False,) * 3,
    "lpad('7', 3), rpad('7', 2), atanh(2) = 'NaN'": ("  7", "7 ", True),
    "date_bin('3 months', TIMESTAMP '2020-04-10', TIMESTAMP '2000-01-15 06:00:00')": (
        datetime(2020, 1, 15, 6),
    ),
    "1.0/0, -1::DOUBLE/0, 1::FLOAT/0::FLOAT": (math.inf, -math.inf, math.inf),
    "TIMESTAMP '2020-01-01' + INTERVAL 3 DAY / 2": (datetime(2020, 1, 2, 12),),
    "CAST(2.7 AS INT), CAST(-2.7::DOUBLE AS BIGINT), TRY_CAST('x' AS INT)": (2, -2, None),
    "TIMESTAMP '2020-01-01 02:30:00.5+02:30'": (datetime(2020, 1, 1, 0, 0, 0, 500000),),
    "'2019-12-31T23:00:00-01'::TIMESTAMP_NS, '2020-1-1'::TIMESTAMP": (datetime(2020, 1, 1),) * 2,
    "TIMESTAMP '2020-01-01' = '2020-01-01T01:00:00+0100'": (True,),
    "TRY_CAST('2021-02-29T00:00:00' AS TIMESTAMP), TRY_CAST('' AS TIMESTAMP)": (None, None),
    "TRY_CAST('1970-1-1' AS TIMESTAMP), TRY_CAST('1970-13-01' AS TIMESTAMP)": (
        datetime(1970, 1, 1),
        None,
    ),
    "DATE '2020-01-01' + 2 * 7": (date(2020, 1, 15),),
    "CAST(10 AS TIMESTAMP)": (datetime(1970, 1, 1, 0, 0, 10),),
    "CAST(TIMESTAMP '1970-01-01 00:00:01' AS BIGINT)": (10**9,),
    "CAST(TIMESTAMP '2020-01-01 10:00:00' AS VARCHAR)": ("2020-01-01T10:00:00",),
    "1::BIGINT UNSIGNED, 86400 * 1000 * 365": (1, 31536000000),
    "'abc' ~ 'b', 'abc' !~ 'b', 'ABC' ~* 'b', 'abc' SIMILAR TO 'b'": (True, False, True, False),
    "regexp_replace('abc', '(b)', '[$1${1}]'), regexp_replace('aa', 'a', 'b', 'g')": (
        "a[bb]c",
        "bb",
    ),
    "substr('hello', -1, 3), substr('hello', 0), substr('hello', 2, 2)": ("h", "hello", "el"),
    "substring('hello' FROM 0 FOR 3), substr('hello', NULL::INT)": ("he", None),
    "to_hex(255), octet_length('é'), log(100)": ("ff", 2, 2),
    "isnan(sqrt(-1.0)), ln(0.0), isnan(asin(2)), sqrt(NULL)": (True, -math.inf, True, None),
    "current_timestamp() = now(), current_timestamp = now()": (True, True),
    "to_timestamp(1.5)": (datetime(1970, 1, 1, 0, 0, 1, 500000),),
    "to_timestamp('2020-01-01T02:00:00+02:00')": (datetime(2020, 1, 1),),
    "to_timestamp('01/02/2020', '%F', '%d/%m/%Y')": (datetime(2020, 2, 1),),
    "to_timestamp_seconds(60), from_unixtime(60)": (datetime(1970, 1, 1, 0, 1),) * 2,
    "to_timestamp_millis(2000), to_timestamp_micros(2000000), to_timestamp_nanos(2000000000)": (
        datetime(1970, 1, 1, 0, 0, 2),
    )
    * 3,
    "to_date('2020-02-03'), to_date('03.02.2020', '%d.%m.%Y')": (date(2020, 2, 3),) * 2,
    "to_char(TIMESTAMP '2020-02-03 04:05:06.7', '%F %T%.3f')": ("2020-02-03 04:05:06.700",),
    "to_unixtime('1970-01-02'), date_format(DATE '2020-02-03', '%Y')": (86400, "2020"),
    "date_bin(INTERVAL '7 days', TIMESTAMP '1970-01-09')": (datetime(1970, 1, 8),),
    "nvl(NULL, 1), nvl2(NULL, 1, 2), nanvl('nan'::DOUBLE, 3), iszero(0), signum(-2)": (
        *(1, 2, 3, True, -1),
    ),
    "btrim('xax', 'x'), initcap('hELLO wor-ld'), find_in_set('b', 'a,b')": ("a", "Hello Wor-Ld", 2),
    "overlay('Txxxxas' PLACING 'hom' FROM 2 FOR 4)": ("Thomas",),
    "substr_index('a.b.c', '.', 2), substring_index('a.b.c', '.', -1)": ("a.b", "c"),
    "regexp_like('Ab', 'a', 'i'), regexp_count('aaa', 'a', 2)": (True, 2),
    "regexp_match('foobar', '(o+)(?:b)(a)'), regexp_match('foo', 'o+'), regexp_match('x', 'y')": (
        *(["oo", "a"], ["oo"], None),
    ),
    "regexp_instr('abcabc', 'c'), regexp_instr('abcabc', 'c', 1, 2), regexp_instr('a', 'b')": (
        3,
        6,
        0,
    ),
    "encode('a', 'hex'), encode('a', 'base64'), decode('YQ', 'base64')": ("61", "YQ", b"a"),
    "make_array(1, 2), array_element([5, 6], 2), named_struct('a', 1)": ([1, 2], 6, {"a": 1}),
    "arrow_typeof(1::FLOAT), arrow_cast(2.7, 'Int32'), try_arrow_cast('x', 'Float64')": (
        *("Float32", 2, None),
    ),
    "try_arrow_cast(5, 'Timestamp(Second, None)')": (datetime(1970, 1, 1, 0, 0, 5),),
    "try_arrow_cast('x', 'Timestamp(Nanosecond, None)')": (None,),
    "cast_int8_as_char(65), coalesce_label(NULL, 'x', 2, 'y', 3, 'z')": ("A", "y"),
    "map_units('SDN:P06::KGUM', 'SDN:P06::UPOX', 2)": (2.05,),
    "map_units('SDN:P06::UPOX', 'SDN:P06::UPOX', 2), map_units('a', 'b', 2)": (None, None),
    "map_wod_quality_flag(0), map_wod_quality_flag(5), map_wod_quality_flag(10)": ("1", "3", None),
    "map_seadatanet_platform_l06('ship (31) (x)'), map_originator_edmo('a (1) b (2)')": (
        *("SDN:L06::31", "2"),
    ),
    "map_cmems_bigram_l05('XB'), map_measuring_area_type_feature_type('a curve')": (
        *("SDN:L05::132", "trajectory"),
    ),
}


@pytest.mark.parametrize(("expressions", "expected"), VALUES.items())
def test_values(server, expressions, expected):
    assert server.rows(f"SELECT {expressions}") == [expected]


QUERIES = {
    f"SELECT i / 2, h * 1000 FROM {T}": [(3, 300000), (4, 2000)],
    f"SELECT i FROM {T} WHERE s = 1": [(7,)],
    f"SELECT * EXCEPT (f, s) FROM {T} LEFT ANTI JOIN range(8) ON i = value": [(8, 2)],
    f"SELECT i FROM {T} LEFT SEMI JOIN range(8) ON i = value": [(7,)],
    f"SELECT last_value(nullif(i, 8)) IGNORE NULLS OVER (ORDER BY i) FROM {T}": [(7,), (7,)],
    f"SELECT count(*) FILTER (i > 7) OVER (ORDER BY i) FROM {T}": [(0,), (1,)],
    f"SELECT covar(i, h) FROM {T}": [(-149,)],
    f"SELECT i FROM {T} WHERE s IN (1, 2) OR s > 5 ORDER BY 1": [(7,), (8,)],
    f"SELECT i FROM {T} WHERE f = 0.1": [(8,)],
    f"SELECT first_value(i ORDER BY i DESC), last_value(i ORDER BY i DESC) FROM {T}": [(8, 7)],
    f"SELECT first_value(i) OVER (ORDER BY i DESC) FROM {T}": [(8,), (8,)],
    f"SELECT var(i), approx_distinct(i), approx_median(h) FILTER (i = 8) FROM {T}": [(0.5, 2, 2)],
    f"SELECT i / 2 AS k, sum(i) FROM {T} GROUP BY i / 2 HAVING sum(i) > 7 ORDER BY sum(i)": [
        (4, 8)
    ],
    f"SELECT CAST(f AS INT), i * 1.5 FROM {T} GROUP BY ALL ORDER BY 1": [(0, 12), (2, 10.5)],
    f"SELECT i + 1 AS j, CAST(j AS INT) / 2, (SELECT i / 2) FROM {T} LIMIT 1": [(8, 4, 3)],
    "SELECT x FROM (VALUES (1), (NULL), (2)) t(x) ORDER BY x DESC": [(None,), (2,), (1,)],
    'SELECT column, `a b`, default.column FROM (SELECT 1 AS column, 2 AS "a b") default': [
        (1, 2, 1)
    ],
    "SELECT rows + value FROM (SELECT count(*) rows, 2 value); -- done": [(3,)],
    'SELECT "my table".* FROM (SELECT 1) "my table"': [(1,)],
    "\ufeffSELECT\u00a0'\u00a0'\r\n\u2003FROM range(1);\r\n": [("\u00a0",)],
    "DESCRIBE range(1)": [("value", "Int64", "YES")],
    f"SELECT sum(x)::TEXT, sum(x::HUGEINT) FROM (VALUES ({2**62}), ({2**62})) t(x)": [
        (str(2**63), 2**63)
    ],
    f"SELECT approx_percentile_cont(0 * i + 3, 0.5) FROM {T}": [(3,)],
    f"SELECT approx_percentile_cont(0.5) WITHIN GROUP (ORDER BY i) FROM {T}": [(7.5,)],
    "SELECT round(1.26::DOUBLE, digits) FROM (SELECT 1 AS digits)": [(1.3,)],
    "SELECT 1 AS a, 2 AS A": [(1, 2)],
    "SELECT sum(value) FROM generate_series(1, 3)": [(6,)],
    "SELECT sum(range) FROM range(4)": [(6,)],
    "WITH RECURSIVE n AS (SELECT 1 x UNION ALL SELECT x + 1 FROM n WHERE x < 3) FROM n": [
        *((1,), (2,), (3,))
    ],
}


@pytest.mark.parametrize(("sql", "expected"), QUERIES.items())
def test_queries(server, sql, expected):
    assert server.rows(sql) == expected


COLUMNS = {
    "1": ("Int64(1)", pa.int64()),
    "1.5": ("Float64(1.5)", pa.float64()),
    "'a'": ('Utf8("a")', pa.string()),
    "count(*)": ("count(*)", pa.int64()),
    "count(DISTINCT i)": ("count(DISTINCT t.i)", pa.int64()),
    "avg(f)": ("avg(t.f)", pa.float64()),
    "sum(i::INT)": ("sum(t.i)", pa.int64()),
    "h + 1": ("t.h + Int64(1)", pa.int64()),
    "h * 1.5": ("t.h * Float64(1.5)", pa.float64()),
    "f * 1.8": ("t.f * Float64(1.8)", pa.float32()),
    "h / 2": ("t.h / Int64(2)", pa.int16()),
    "now()": ("now()", pa.timestamp("us")),
    "length(s)": ("length(t.s)", pa.int32()),
    "extract(year FROM now()) AS y": ("y", pa.int32()),
    "row_number() OVER () AS n": ("n", pa.uint64()),
    "h::DECIMAL(5, 1) AS d": ("d", pa.decimal128(5, 1)),
    "i / 2 IS NULL": ("((i / 2) IS NULL)", pa.bool_()),
}


@pytest.mark.parametrize(("expression", "expected"), COLUMNS.items())
def test_result_names_and_types(server, expression, expected):
    field = server.query(f"SELECT {expression} FROM {T}").field(0)
    assert (field.name, field.type) == expected


@pytest.mark.parametrize(
    "call", ["atanh(2)", "cot(0)", "cos('inf'::DOUBLE)", "log2(-1)", "geomean(-1)"]
)
def test_outside_its_domain_as_a_programs_first_statement(tmp_path, call):
    assert rows(tmp_path, f"SELECT isfinite({call})") == [(False,)]


def test_a_pivot_with_its_own_groups(server):
    source = '(SELECT 1 AS a, 2 AS "b c", 0 AS k, 5 AS v UNION ALL VALUES (1, 2, 0, 6))'
    assert server.rows(f'PIVOT {source} ON k IN (0) USING sum(v) GROUP BY a, "b c"') == [(1, 2, 11)]


@pytest.mark.parametrize("call", ["nullif(n, 2) IGNORE NULLS)", "nullif(n, 2)) IGNORE NULLS"])
def test_ignoring_the_nulls_of_a_call(server, call):
    sql = f"SELECT last_value({call} OVER (ORDER BY n) FROM (VALUES (1), (2), (3)) t(n) ORDER BY n"
    assert server.rows(sql) == [(1,), (1,), (3,)]


def test_a_column_of_integers_serves_as_a_count(server):
    day = "TIMESTAMP '2020-01-05 06:00:00'::DATE"
    calls = f"{day} + n, n + {day}, make_date(2020, 1, 5) - n * 2, {day} - DATE '2020-01-01'"
    calls += ", (current_date + n) - current_date, DATE '2020-01-05' + n * INTERVAL 1 HOUR"
    assert server.rows(f"SELECT {calls} FROM (SELECT 2 AS n)") == [
        (date(2020, 1, 7), date(2020, 1, 7), date(2020, 1, 1), 4, 2, datetime(2020, 1, 5, 2))
    ]
    calls = "chr(n + 64), lpad('7', n, '0'), rpad('7', n), trunc(1.259e0, n), factorial(n), 3!"
    assert server.rows(f"SELECT {calls} FROM (SELECT 2 AS n)") == [("B", "07", "7 ", 1.25, 2, 6)]


def test_pivoted_columns_are_named_after_their_aggregates(server):
    pivot = server.query("FROM (SELECT 1 a, 0 k) PIVOT (sum(a), max(a) FOR k IN (0))")
    assert pivot.to_pylist() == [{"0_sum(a)": 1, "0_max(a)": 1}]


@pytest.mark.parametrize(
    ("joined", "count"),
    [
        ("a CROSS JOIN b RIGHT JOIN c ON j = k", 9),
        ("a, b RIGHT JOIN c ON j = k", 15),
        ("a CROSS JOIN b LEFT JOIN c ON i = k", 6),
        ("c LEFT JOIN (a CROSS JOIN b) ON j = k", 9),
        ("a CROSS JOIN b POSITIONAL JOIN c", 6),
        ("(a CROSS JOIN b) PIVOT (max(i) FOR j IN (0, 1))", 1),
        ("c NATURAL JOIN (a CROSS JOIN b)", None),
    ],
)
def test_a_rewritten_statement_keeps_the_order_of_its_joins(server, joined, count):
    sql = f"""WITH a(i) AS (FROM range(3)), b(j) AS (FROM range(2)), c(k) AS (FROM range(5))
        SELECT count(*) / 1 FROM {joined}"""
    if count:
        assert server.rows(sql) == [(count,)]
    else:
        assert "must be a subquery" in server.failure(sql)


def test_values_are_named_by_position(server):
    assert server.query("VALUES (1, 2.5)").schema == pa.schema(
        {"column1": pa.int64(), "column2": pa.float64()}
    )


def test_depth_matches_the_published_check_values(server):
    depths = server.rows("SELECT pressure_to_depth_teos_10(unnest([10, 250, 1000]), 4)")
    expected = [9.9445834469453, 248.4700576548589, 992.0919060719987]
    assert [depth for (depth,) in depths] == pytest.approx(expected, abs=1e-10)


def test_parts_of_calendar_text(server):
    assert server.rows(
        "SELECT year(t), month(t), day(t), extract(hour FROM t), date_trunc('month', t),"
        f" date_trunc('day', t) FROM {CALENDAR} LIMIT 1 OFFSET 2"
    ) == [(2000, 2, 30, 12, "2000-02-01T00:00:00", "2000-02-30T00:00:00")]
    assert "'soon' is not a date" in server.failure("SELECT year(t) FROM (SELECT 'soon' t)")


@pytest.mark.parametrize("prefix", ["", "DATE ", "TIMESTAMP "])
def test_calendar_text_compares_with_a_date(server, prefix):
    day = f"{prefix}'2000-02-30'"
    counts = {
        f"t < {day}": 1,
        f"t <= {day}": 2,
        f"t = {day}": 1,
        f"t <> {day}": 3,
        f"t >= {day}": 3,
        f"t > {day}": 2,
        f"{day} < t": 2,
        f"t IN ({day}, {prefix}'2000-03-01')": 2,
        f"t BETWEEN {day} AND {prefix}'2000-03-01'": 3,
        f"date_trunc('day', t) = {day}": 2,
        "t > '2000-02-30 06:00:00'": 2,
        "t <= TIMESTAMP '2000-02-30 12:00'": 3,
        "t >= '2000-02-30T12:00:00.000Z'": 2,
        "t >= '2000-02-30T12:00:00+00:00'": 2,
        "t >= '2000-02-30T14:00:00+02:00'": 2,
        "t > '2000-02-30T14:00:00+02:00'": 1,
        "t = TIMESTAMP '2000-02-30 06:30:00-0530'": 1,
        "t < '2000-02-30T01:00:00+02'": 1,
        f"t < {prefix}'2000-2-30'": 1,
        f"t = {prefix}'2000/3/1'": 1,
        f"t >= {prefix}'2000/02/30'": 3,
        "t > '2000-02-30 6:00'": 2,
    }
    filters = ", ".join(f"count(*) FILTER ({test})" for test in counts)
    (answer,) = server.rows(f"SELECT {filters} FROM {CALENDAR}")
    assert dict(zip(counts, answer, strict=True)) == counts


def test_a_zone_that_crosses_the_end_of_a_month_needs_a_known_calendar(server):
    test = "t < '2000-03-01T01:00:00+02:00'"
    assert "in UTC" in server.failure(f"FROM {CALENDAR} WHERE {test}")
    zoned = "(VALUES ('2000-03-01T00:30:00+02:00'), ('2000-03-01T01:30:00+02:00')) v(s)"
    for kind in ("VARCHAR", "TIMESTAMP"):
        sql = f"SELECT count(*) FROM (SELECT s::{kind} AS t FROM {zoned}) WHERE {test}"
        assert server.rows(sql) == [(1,)]


def test_dates_in_other_text_and_in_timestamps_compare_as_ever(server):
    times = "(VALUES ('2020-01-01'), ('2020-01-01 06:00:00'), ('2020-01-01 18:00:00')) v(s)"
    tests = "count(*) FILTER (t = '2020-01-01'), count(*) FILTER (t <= '2020-01-01 12:00:00')"
    for kind in ("VARCHAR", "TIMESTAMP"):
        assert server.rows(f"SELECT {tests} FROM (SELECT s::{kind} AS t FROM {times})") == [(1, 2)]


def test_loosely_spelled_dates_in_other_text_compare_as_ever(server):
    days = "(VALUES ('2020/01/09'), ('2020/01/10'), ('2020/01/11')) v(s)"
    assert server.rows(f"SELECT s FROM {days} WHERE s < '2020/01/10'") == [("2020/01/09",)]


def test_describe_and_summarize(server):
    assert server.query("DESCRIBE SELECT 1::FLOAT AS f, 'a' AS s").to_pylist() == [
        {"column_name": "f", "data_type": "Float32", "is_nullable": "YES"},
        {"column_name": "s", "data_type": "Utf8", "is_nullable": "YES"},
    ]
    values = "(VALUES (1, 'b'), (3, NULL), (3, 'a'), (5, NULL)) t(n, s)"
    summary = server.query(f"SUMMARIZE (SELECT * FROM {values})")
    assert summary.to_pydict() == {
        "column_name": ["n", "s"],
        "column_type": ["Int64", "Utf8"],
        "min": ["1", "a"],
        "max": ["5", "b"],
        "distinct": [3, 2],
        "avg": [3, None],
        "std": [pytest.approx(math.sqrt(8 / 3)), None],
        "count": [4, 2],
        "null_percentage": [0, 50],
    }
    assert server.rows(f"SELECT count(*) FROM (SUMMARIZE FROM {values})") == [(2,)]


FAILURES = {
    "SELECT 1; SELECT 2": "only one statement",
    " -- nothing": "empty",
    "SELEC 1": 'found "SELEC"',
    "SELECT 'a": "not closed",
    "SELECT A FROM (SELECT 1 AS a, 2 AS A)": "differ only by case",
    "SELECT TIMESTAMP '2021-02-29T00:00:00'": '"2021-02-29T00:00:00" is not a timestamp',
    "SELECT $1": "parameters",
    "FROM nowhere": "table 'nowhere' not found",
    "SELECT map_c17('x')": "map_c17 is not supported",
    "FROM read_delta('x')": "read_delta is not supported",
    "SHOW EXTENSIONS FOR t": "not supported",
    "CREATE EXTERNAL TABLE t STORED AS ICEBERG LOCATION 'x'": "ICEBERG is not supported",
    "SELECT arrow_cast(1, 'Int3')": "'Int3' is not supported",
    "SELECT " + "(SELECT 1.5 * " * 30 + "1" + ")" * 30: "nested too deeply",
    "SELECT lower('" + "a" * 10**6 + "')" + "::INT" * 6: "nested too deeply",
    "SELECT 1 IN (" + "1," * 250_000 + "1)": "more than 400000 words",
    "SELECT x" + "::INT" * 30: "nested too deeply",
    "SELECT " + "nullif(" * 40 + "1" + ", 2)" * 40: "nested too deeply",
}


@pytest.mark.parametrize(("sql", "cause"), FAILURES.items(), ids=lambda text: text[:30])
def test_failures_name_their_cause(server, sql, cause):
    assert cause in server.failure(sql, server.admin)


def test_errors_quote_the_users_own_sql(tmp_path):
    message = failure(tmp_path, "SELECT 7 / 2,\n  sum(a) + nope / 2\nFROM (SELECT 1 AS a)")
    assert message.rstrip().endswith("LINE 2:   sum(a) + nope / 2\n                   ^")
    late = "SELECT CAST(s AS INT) / 2 FROM (SELECT if(value < 9e5, '1', 'x') s FROM range(1000000))"
    message = failure(tmp_path, late)
    assert "'x'" in message and "typeof" not in message and "//" not in message


def test_the_command_line_loads_functions_on_first_use(tmp_path):
    for expressions in ("7/2, -7/2, 7/2.0, 7::DOUBLE/2, 7::FLOAT/2", "to_timestamp(1.5)"):
        assert rows(tmp_path, f"SELECT {expressions}") == [VALUES[expressions]]
    assert rows(tmp_path, "SELECT x / 0 FROM (SELECT 1::DOUBLE x)") == [(math.inf,)]
    assert rows(tmp_path, f"SELECT max(day(t)) FROM {CALENDAR}") == [(30,)]
