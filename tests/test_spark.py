"""The Spark data source on a standalone master with two workers, against one machine."""

import os
import re
import time
from concurrent.futures import ThreadPoolExecutor

import harness
import netCDF4
import numpy as np
import pytest

harness.use_library()
from pyspark.sql.functions import col  # noqa: E402

from bench import spark_cluster  # noqa: E402
from bench.buckets import minio  # noqa: E402

EXAMPLES = harness.CHECKOUT / "examples"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with spark_cluster.cluster(tmp_path_factory.mktemp("spark")) as started:
        yield started


def read(cluster, datasets, path=None, **options):
    return cluster[0].read.format("pharos").options(datasets=str(datasets), **options).load(path)


def rows(frame):
    return sorted(map(tuple, frame.collect()))


def test_the_example_of_the_manual(cluster, capsys):
    (example,) = re.findall(
        r"```python\n(.*?)```", (harness.CHECKOUT / "docs/spark.md").read_text(), re.S
    )
    exec(example.replace("s3://archive", str(EXAMPLES)), {"spark": cluster[0]})
    assert "avg(sst)" in capsys.readouterr().out


def test_a_filter_holds_for_its_own_query_alone(cluster):
    frame = read(cluster, EXAMPLES, "sst/*.nc", columns="time, sst", unit_rows=20000)
    warm, cold = frame.where(col("sst") > 20), frame.where(col("sst") < 16)
    counts = warm.count(), frame.count(), warm.union(cold).count()
    sql = """SELECT count(*) FILTER (sst > 20), count(*), count(*) FILTER (sst > 20 OR sst < 16)
        FROM 'sst/*.nc'"""
    assert [counts] == harness.rows(EXAMPLES, sql)


def test_only_the_columns_of_a_given_schema_are_read(cluster):
    options = {"from": "(SELECT sst, ('x' || lat)::INT AS fails FROM 'sst/*.nc')"}
    reader = cluster[0].read.format("pharos").options(datasets=str(EXAMPLES), **options)
    frame = reader.schema("sst double").load(push_filters=True)
    expected = harness.rows(EXAMPLES, "SELECT count(*) FROM 'sst/*.nc' WHERE sst::DOUBLE > 20.1")
    assert [(frame.where(col("sst") > 20.1).count(),)] == expected


def test_pushed_filters_give_one_machines_rows(cluster):
    columns = "time, lat, lon, sst"
    frame = read(cluster, EXAMPLES, "sst/*.nc", columns=columns, push_filters=True)
    some = frame.where(
        "time >= TIMESTAMP_NTZ '2024-11-01' AND sst > FLOAT(20.1) AND lat <> 0 AND lon < 1e3"
    )
    where = "time >= '2024-11-01' AND sst > 20.1::FLOAT AND lat <> 0"
    expected = harness.rows(EXAMPLES, f"SELECT {columns} FROM 'sst/*.nc' WHERE {where}")
    assert expected and rows(some) == sorted(expected)


def test_filters_prune_partitions(cluster, tmp_path):
    for site in "a", "b'c", "d":
        (tmp_path / f"site={site}").mkdir()
        with netCDF4.Dataset(tmp_path / f"site={site}/x.nc", "w") as file:
            file.createDimension("x", 2)
            file.createVariable("v", "u1", "x")[:] = np.uint8([7, 200])

    def load(**options):
        options["from"] = "read_netcdf('*/*.nc')"
        return read(cluster, tmp_path, unit_rows=2, columns="site, v", **options)

    pushed = load(push_filters=True).where(col("site").isin("b'c", "z") & (col("v") > 100))
    for some in pushed, load(where="site = 'b''c' AND v > 100"):
        assert some.rdd.getNumPartitions() == 1
        assert rows(some) == [("b'c", 200)]
    assert rows(load(where="site = 'none'")) == []


def test_a_bucket(cluster, tmp_path):
    with minio(tmp_path) as server:
        files = server.files()
        files.mkdir("lake")
        files.pipe({f"lake/{p.name}": p.read_bytes() for p in (EXAMPLES / "sst").iterdir()})
        keys = {name: text for name, text in server.settings().items() if name.startswith("AWS")}
        frame = read(cluster, "s3://lake", "*.nc", columns="sst", unit_rows=20000, **keys)
        answer = rows(frame.selectExpr("count(sst)", "max(sst)"))
    assert answer == harness.rows(EXAMPLES, "SELECT count(sst), max(sst) FROM 'sst/*.nc'")


def test_an_error_has_its_message(cluster):
    with pytest.raises(Exception, match="no file matches 'none.nc'"):
        read(cluster, EXAMPLES, "none.nc").count()


def test_a_job_outlives_a_worker(cluster, tmp_path):
    """Each task waits until the worker is dead, so one is lost while it runs."""
    started, killed = tmp_path / "started", tmp_path / "killed"
    started.mkdir()

    def hold(batches):
        (started / str(os.getpid())).touch()
        while not killed.exists():
            time.sleep(0.05)
        yield from batches

    frame = read(cluster, EXAMPLES, "sst/*.nc", columns="time, sst", unit_rows=20000)
    job = frame.mapInArrow(hold, frame.schema).groupBy("time")
    with ThreadPoolExecutor(1) as driver:
        answer = driver.submit(rows, job.agg({"sst": "count"}))
        while len(list(started.iterdir())) < 2 and not answer.done():
            time.sleep(0.05)
        spark_cluster.kill(cluster[1][0])
        killed.touch()
    sql = "SELECT time, count(sst) FROM 'sst/*.nc' GROUP BY 1 ORDER BY 1"
    assert answer.result() == harness.rows(EXAMPLES, sql)
