"""The file index makes queries open fewer files, and never changes an answer."""

import os
import shutil
import struct
import subprocess
import time
from datetime import datetime

import numpy as np
import pytest
import xarray as xr
from harness import PHAROS, Server, await_value, environment, failure, rows, run, scan_figures
from netcdf_files import CLASSIC, chars, var, write

from bench.buckets import minio

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

REPORT = ("discovered", "requeued", "analyzed", "failed", "segments", "pending")
NO_PASS = {"BEACON_FILE_STATS_INTERVAL_SECS": 0}


def write_cast(path, latitude):
    cast = {
        "lat": var("", latitude, "f8", units="degrees_north"),
        "time": var("", latitude, "f8", units="days since 2020-01-01"),
        "platform": var("width", chars([f"69{latitude:05}".encode()], 8)[0]),
        "temp": var("z", [latitude, -9, latitude + 0.5], "f4", _FillValue=np.float32(-9)),
    }
    write(path, cast, CLASSIC, cruise=f"cruise {latitude % 2}")


class Archive:
    """Six casts in two folders, and a state folder, through the command line."""

    def __init__(self, folder):
        self.root, self.state = folder / "datasets", folder / "state"
        for latitude in range(6):
            write_cast(self.root / "ab"[latitude // 3] / f"{latitude}.nc", latitude)

    def rows(self, sql, **settings):
        return rows(self.root, sql, BEACON_DATA_DIR=self.state, **settings)

    def analyze(self, arguments="", **settings):
        """The figures that are not zero."""
        [report] = self.rows(f"ANALYZE FILES {arguments}", **settings)
        return {name: figure for name, figure in zip(REPORT, report, strict=True) if figure}

    def latitudes(self, condition="true"):
        sql = f"SELECT DISTINCT lat FROM read_netcdf('*/*.nc') WHERE {condition} ORDER BY 1"
        return [latitude for (latitude,) in self.rows(sql)]

    def states(self):
        return dict(self.rows("SELECT path, state FROM beacon.system.file_stats"))

    def files(self, pattern="*"):
        return sorted((self.state / "index").glob(pattern))


@pytest.fixture
def archive(tmp_path):
    return Archive(tmp_path)


def figures(client, condition, source="read_netcdf('*/*.nc')", **settings):
    plan = client.rows(f"EXPLAIN ANALYZE SELECT * FROM {source} WHERE {condition}", **settings)
    return scan_figures(plan)


def test_binding_opens_no_indexed_file(archive):
    assert figures(archive, "lat = 4")["files_opened"] == 6 and not archive.state.exists()
    assert archive.analyze() == {"discovered": 6, "analyzed": 6, "segments": 2}
    assert len(archive.files("*.schema")) == 1
    for condition, matching in {
        "lat = 4": 1,
        "lat > 90": 0,
        "time < '2020-01-03'": 2,
        "platform = '6900002'": 1,
        "temp > 4.2": 2,
        "\".cruise\" = 'cruise 1'": 3,
    }.items():
        found = figures(archive, condition)
        assert (found["files_indexed"], found["files_opened"]) == (6, matching), condition
        assert found["file_stats_files_pruned"] == 6 - matching
    several = "read_netcdf(['b/5.nc', 'a/*.nc', 'b/3.nc'])"
    assert figures(archive, "lat = 3", several)["files_opened"] == 1
    assert archive.analyze() == {"discovered": 6}
    assert archive.analyze("'a' FORCE") == {
        "discovered": 3,
        "requeued": 3,
        "analyzed": 3,
        "segments": 1,
    }


def test_new_changed_and_deleted_files_are_right_in_the_next_query(archive):
    archive.analyze()
    write_cast(archive.root / "a/new.nc", 50)
    changed = archive.root / "a/1.nc"
    before = changed.stat()
    write_cast(changed, 60)
    os.utime(changed, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert changed.stat().st_size == before.st_size
    (archive.root / "a/2.nc").unlink()
    shutil.rmtree(archive.root / "b")
    assert archive.latitudes("lat > 0") == [50, 60]
    gone = {f"{path}.nc": "Deleted" for path in ("a/2", "b/3", "b/4", "b/5")}
    assert archive.states() == {
        "a/0.nc": "Analyzed",
        "a/1.nc": "Stale",
        "a/new.nc": "Pending",
        **gone,
    }
    assert archive.analyze() == {"discovered": 3, "requeued": 1, "analyzed": 2, "segments": 2}
    assert set(archive.states().values()) == {"Analyzed"} and len(archive.files("*.files")) == 1
    assert archive.latitudes("lat > 55") == [60]


def test_schemas_go_with_their_last_file(archive):
    write(archive.root / "a/other.nc", {"v": var("x", [1])})
    archive.analyze()
    assert len(archive.files("*.schema")) == 2
    (archive.root / "a/other.nc").unlink()
    archive.analyze()
    assert len(archive.files("*.schema")) == 1 and figures(archive, "lat > 90")["files_opened"] == 0


def test_a_file_that_is_being_rewritten_keeps_no_wrong_record(archive):
    path = archive.root / "a/0.nc"
    versions = []
    for latitude in (70, 80):
        write_cast(path, latitude)
        versions.append(path.read_bytes())
    arguments = [PHAROS, "query", "--datasets", archive.root, "ANALYZE FILES"]
    for _ in range(3):
        with (
            subprocess.Popen(
                arguments, env=environment(BEACON_DATA_DIR=archive.state), stdout=subprocess.DEVNULL
            ) as process,
            path.open("r+b", 0) as file,
        ):
            writes = 0
            while process.poll() is None:
                writes += 1
                os.pwrite(file.fileno(), versions[writes % 2], 0)
        assert process.returncode == 0
        assert archive.latitudes(f"lat = {(70, 80)[writes % 2]}") == [(70, 80)[writes % 2]]


def test_a_coarse_clock_is_waited_out(archive):
    """Some file systems stamp whole seconds, so a rewrite within one would go unseen."""
    now = int(time.time())
    os.utime(archive.root / "a/0.nc", (now, now))
    archive.analyze()
    assert archive.files("*.files")[0].stat().st_mtime >= now + 1.9


DAMAGE = {
    "flipped": lambda data: data[:-30] + bytes([data[-30] ^ 1]) + data[-29:],
    "truncated": lambda data: data[: len(data) // 2],
    "emptied": lambda data: b"",
    "from a later version": lambda data: data[:4] + struct.pack("<I", 999) + data[8:],
}


@pytest.mark.parametrize("pattern", ["*.files", "*.schema"])
def test_a_damaged_index_is_ignored_and_rebuilt(archive, pattern):
    archive.analyze()
    for name, damage in DAMAGE.items():
        for file in archive.files(pattern):
            file.write_bytes(damage(file.read_bytes()))
        assert archive.latitudes("lat > 3") == [4, 5], name
        assert archive.analyze()["analyzed"] == 6, name
        assert figures(archive, "lat = 4")["files_opened"] == 1, name


def test_failed_files_are_recorded_and_still_opened(archive):
    (archive.root / "a/bad.nc").write_bytes(b"CDF\x01 and nothing else")
    (archive.root / "a/README.txt").write_text("not ODV")
    assert archive.analyze() == {"discovered": 7, "analyzed": 6, "failed": 1, "segments": 2}
    [(path, cause)] = archive.rows(
        "SELECT path, error FROM beacon.system.file_stats WHERE state = 'Failed'"
    )
    message = failure(
        archive.root, "FROM read_netcdf('a') WHERE lat > 90", BEACON_DATA_DIR=archive.state
    )
    assert path == "a/bad.nc" and f"{path}: {cause}" in message
    assert archive.analyze() == {"discovered": 7}


def test_statistics_are_shown(archive):
    grid = {
        "nav_lat": var(
            "y x", np.arange(1_100_000).reshape(1000, -1) / 1e5, "f4", units="degrees_north"
        ),
        "sst": var("y x", np.zeros((1000, 1100)), "i1"),
    }
    write(archive.root / "grid.nc", grid, CLASSIC, history="long " * 20)
    archive.analyze()
    shown = archive.rows("SELECT * EXCLUDE (path, segment) FROM file_statistics('a/2.nc')")
    assert shown == [
        (".cruise", "Utf8", "cruise 0", "cruise 0", 0, 1),
        ("lat", "Float64", "2", "2", 0, 1),
        ("platform", "Utf8", "6900002", "6900002", 0, 1),
        ("temp", "Float32", "2", "2.5", None, 3),
        ("time", "Timestamp(µs)", "2020-01-03T00:00:00", "2020-01-03T00:00:00", 0, 1),
        ("z", "Int64", "0", "2", 0, 3),
    ]
    large = dict(archive.rows("SELECT \"column\", max FROM file_statistics('g*.nc')"))
    assert large == {"nav_lat": "10.99999", "x": "1099", "y": "999"}
    [row] = archive.rows(
        """SELECT format, num_rows, stats_epoch, size, last_modified_millis
        FROM beacon.system.file_stats WHERE path = 'a/2.nc'"""
    )
    status = (archive.root / "a/2.nc").stat()
    assert row == ("netcdf", 3, 1, status.st_size, status.st_mtime_ns // 10**6)
    assert archive.rows("SELECT num_files FROM beacon.system.file_stats_segments ORDER BY 1") == [
        (1,),
        (3,),
        (3,),
    ]
    assert "nothing.nc" in failure(archive.root, "FROM file_statistics('nothing.nc')")


def test_a_zarr_store_that_changes_under_its_marker_is_not_stale(archive):
    for name, start in [("early", 0), ("late", 10)]:
        xr.Dataset({"v": ("x", [1, 2])}, {"x": [start, start + 1]}).to_zarr(
            archive.root / f"z/{name}"
        )
    assert archive.analyze("'z'")["analyzed"] == 2
    assert figures(archive, "x > 5", "read_zarr('z/*')")["files_opened"] == 1
    shutil.copyfile(archive.root / "z/late/x/c/0", archive.root / "z/early/x/c/0")
    assert archive.rows("SELECT count(*) FROM read_zarr('z/*') WHERE x > 5") == [(4,)]
    assert archive.states()["z/early"] == "Stale"


def test_settings_turn_parts_off(archive):
    no_ranges = {"BEACON_NETCDF_ENABLE_STATISTICS": "false"}
    archive.analyze(**no_ranges)
    found = figures(archive, "lat = 4", **no_ranges)
    assert (found["files_indexed"], found["files_opened"]) == (6, 6)
    assert archive.analyze()["analyzed"] == 6
    for setting in ("BEACON_FILE_STATS_ENABLE", "BEACON_FILE_STATS_SCHEMA_CACHE"):
        assert figures(archive, "lat = 4", **{setting: "false"})["files_indexed"] == 0


def test_a_server_fills_the_index_by_its_queries_and_shares_it(archive):
    with Server(archive.root, archive.state, **NO_PASS) as server:
        assert server.rows("SELECT max(time) FROM read_netcdf('a/*.nc')") == [
            (datetime(2020, 1, 3),)
        ]
        await_value(lambda: archive.files("*.files"))
        assert figures(archive, "lat = 1")["files_indexed"] == 3
        archive.analyze()
        assert figures(server, "lat > 90")["files_opened"] == 0
        for sql in (
            "FROM file_statistics('a')",
            "FROM pharos_file_stats()",
            "FROM beacon.system.file_stats",
            "ANALYZE FILES",
        ):
            assert server.post(sql).status_code != 200 and server.post(sql, server.admin).ok


def test_the_background_pass_follows_its_settings(archive):
    def analyzed():
        sql = "SELECT path FROM beacon.system.file_stats WHERE state = 'Analyzed' ORDER BY 1"
        return [path for (path,) in server.rows(sql, server.admin)]

    limits = {"BEACON_FILE_STATS_SCAN_PREFIX": "b", "BEACON_FILE_STATS_BATCH_FILES": 2}
    with Server(
        archive.root, archive.state, BEACON_FILE_STATS_ON_STARTUP="true", **NO_PASS, **limits
    ) as server:
        await_value(analyzed)
        assert analyzed() == ["b/3.nc", "b/4.nc"]
    with Server(archive.root, archive.state, BEACON_FILE_STATS_INTERVAL_SECS=1) as server:
        await_value(lambda: len(analyzed()) == 6)


def test_a_large_folder_loads_by_blocks_and_is_not_rewritten_for_one_file(archive):
    template = (archive.root / "a/1.nc").read_bytes()
    (archive.root / "many").mkdir()
    for number in range(3000):
        latitude = struct.pack(">d", number)
        (archive.root / f"many/{number}.nc").write_bytes(
            template.replace(struct.pack(">d", 1), latitude)
        )
    archive.analyze("'many'")
    [segment] = archive.files("*.files")
    written = segment.stat()
    assert written.st_size > 3 * 128 * 1024
    assert "1000 files" in failure(
        archive.root, "FROM file_statistics('many')", BEACON_DATA_DIR=archive.state
    )
    write_cast(archive.root / "many/new.nc", 2222)
    with Server(archive.root, archive.state, **NO_PASS) as server:
        for pattern, indexed in [("*.nc", 3000), ("2*.nc", 1111), ("999.nc", 1), ("0.nc", 1)]:
            assert (
                figures(server, "lat = 2222", f"read_netcdf('many/{pattern}')")["files_indexed"]
                == indexed
            )
        assert server.rows("SELECT count(*) FROM read_netcdf('many') WHERE lat = 2222") == [(6,)]
        server.rows("FROM read_netcdf('a')")
        await_value(lambda: len(archive.files("*.files")) == 2)
    assert segment.stat().st_mtime_ns == written.st_mtime_ns


def test_a_bucket_is_indexed_and_converted(archive, tmp_path):
    with minio(tmp_path / "minio") as s3:
        files, settings = s3.files(), s3.settings() | {"BEACON_DATA_DIR": archive.state}
        files.mkdir("lake")
        files.put(f"{archive.root}/a/", "lake/a/", recursive=True)
        archive.root = "s3://lake"
        assert archive.analyze(**s3.settings())["analyzed"] == 3
        assert figures(archive, "lat = 1", **s3.settings())["files_opened"] == 1
        files.put(f"{tmp_path}/datasets/b/5.nc", "lake/a/0.nc")
        sql = "SELECT DISTINCT lat FROM {} WHERE lat > 1 ORDER BY 1"
        assert archive.rows(sql.format("read_netcdf('a')"), **s3.settings()) == [(2,), (5,)]
        assert not run(
            "convert", "--datasets", "s3://lake", "--to", "atlas", "a", "out", **settings
        ).stderr
        assert archive.rows(sql.format("read_atlas('out')"), **s3.settings()) == [(2,), (5,)]
