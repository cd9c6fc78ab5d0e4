"""pharos query as a program: arguments, settings, files, terminals and signals."""

import os
import pty
import signal
import subprocess

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from harness import CHECKOUT, PHAROS, environment, run

ENDLESS = "SELECT i, i::VARCHAR AS s FROM range(1000000000000) t(i)"
SILENT = "SELECT sum(hash(i)::DOUBLE) FROM range(1000000000000) t(i)"


def start(*arguments, **options):
    return subprocess.Popen([PHAROS, *map(str, arguments)], env=environment(), **options)


def read_terminal(terminal, until=None):
    seen = b""
    while until is None or until not in seen:
        try:
            seen += os.read(terminal, 4096)
        except OSError:  # the program has closed its side
            break
    return seen.decode()


def test_the_settings_page_is_the_table():
    table = run("settings").stdout.decode()
    page = (CHECKOUT / "docs" / "settings.md").read_text()
    assert page.endswith("\n\n" + table), "replace the page's table with `pharos settings`"


def test_help_names_every_setting_and_offers_no_flag_for_a_secret():
    text = run("query", "--help").stdout.decode()
    for row in run("settings").stdout.decode().splitlines()[2:]:
        assert row.split("`")[1] + "=" in text
    assert "--batch-size N" in text and "--admin-password" not in text


@pytest.mark.parametrize(
    ("arguments", "settings", "message"),
    [
        (["frobnicate"], {}, "unknown command 'frobnicate'"),
        (["query"], {}, "SQL is missing"),
        (["query", "SELECT", "1"], {}, "unexpected argument '1'"),
        (["query", "--fromat", "csv", "SELECT 1"], {}, "unknown option --fromat"),
        (["query", "--admin-password=x", "SELECT 1"], {}, "unknown option --admin-password"),
        (["query", "SELECT 1", "--format"], {}, "--format needs a value"),
        (["query", "-f", "xlsx", "SELECT 1"], {}, "unknown output format 'xlsx'"),
        (["query", "-o", "out.xlsx", "SELECT 1"], {}, "out.xlsx: its extension names no format"),
        (["query", "-o", "absent/out.csv", "SELECT 1"], {}, "absent/out.csv: No such file"),
        (["query", "--format-options", "{", "SELECT 1"], {}, "--format-options"),
        (["query", "--format-options", '{"a":1}', "SELECT 1"], {}, "unknown key 'a'"),
        (["query", "--batch-size=0", "SELECT 1"], {}, "BEACON_BATCH_SIZE: 0 is not between"),
        (["serve"], {"BEACON_PORT": "http"}, "BEACON_PORT: 'http' is not a whole number"),
        (["serve"], {"BEACON_AUTH_ENFORCE": "maybe"}, "BEACON_AUTH_ENFORCE"),
        (["serve"], {"BEACON_LOG_LEVEL": "loud"}, "BEACON_LOG_LEVEL"),
        (["serve"], {"BEACON_BASE_PATH": "/a b"}, "BEACON_BASE_PATH"),
        (["serve"], {"BEACON_OIDC_ENABLED": "true"}, "OIDC is not supported"),
        (["serve"], {"BEACON_CORS_ALLOWED_CREDENTIALS": "true"}, "needs named origins"),
    ],
)
def test_mistakes_are_named(arguments, settings, message):
    done = run(*arguments, **settings)
    assert (done.returncode, done.stdout) == (1, b"")
    assert message in done.stderr.decode()


def test_sql_may_begin_with_a_comment():
    assert run("query", "--one\nSELECT 1 AS a WHERE 1=1").stdout == b"a\n1\n"


def test_a_flag_wins_over_its_variable_and_sizes_the_batches():
    sql = "SELECT * FROM range(7000)"
    done = run("query", "-f", "arrow", "--batch-size", 3000, sql, BEACON_BATCH_SIZE=5)
    file = pa.ipc.open_file(done.stdout)
    assert [len(file.get_batch(i)) for i in range(file.num_record_batches)] == [3000, 3000, 1000]
    assert file.read_all().column(0).to_pylist() == list(range(7000))


def test_batches_of_wide_rows_are_cut_by_their_bytes():
    done = run("query", "-f", "arrows", "SELECT repeat('x', 1000) || i FROM range(20000) t(i)")
    sizes = [batch.nbytes for batch in pa.ipc.open_stream(done.stdout)]
    assert sum(sizes) > 20e6 and max(sizes) < 10e6


@pytest.mark.parametrize(
    ("name", "start_of_file"),
    [
        ("a.csv", b"lon,lat"),
        ("a.JSON", b'[{"lon"'),
        ("a.jsonl", b'{"lon"'),
        ("a.arrow", b"ARROW1"),
        ("a.parquet", b"PAR1"),
        ("a.nc", b"\x89HDF"),
        ("a.zip", b"PK"),
    ],
)
def test_the_extension_chooses_the_format(tmp_path, name, start_of_file):
    sql = "SELECT 1 AS lon, 2 AS lat, 3 AS depth, TIMESTAMP '2020-01-01' AS time"
    done = run("query", "-o", tmp_path / name, sql)
    assert (done.returncode, done.stdout) == (0, b""), done.stderr
    assert (tmp_path / name).read_bytes().startswith(start_of_file)
    assert os.listdir(tmp_path) == [name]


def test_a_statement_with_no_result_is_not_run_for_a_file(tmp_path):
    sql = "CREATE VIEW v AS SELECT 1"
    done = run("query", "-o", tmp_path / "v.csv", sql, BEACON_DATA_DIR=tmp_path / "state")
    assert done.returncode == 1 and b"was not run" in done.stderr
    assert os.listdir(tmp_path) == []


def test_geoparquet_by_its_extension(tmp_path):
    run("query", "-o", tmp_path / "a.geoparquet", "SELECT 1 AS lon, 2 AS lat")
    assert b"geo" in pq.read_metadata(tmp_path / "a.geoparquet").metadata


@pytest.mark.parametrize("name", ["out.csv", "out.nc"])
def test_a_late_failure_leaves_the_old_file(tmp_path, name):
    (tmp_path / name).write_text("old")
    sql = "SELECT CASE WHEN i < 900000 THEN i ELSE error('late') END FROM range(1000000) t(i)"
    done = run("query", "-o", tmp_path / name, sql)
    assert done.returncode == 1 and b"late" in done.stderr
    assert os.listdir(tmp_path) == [name] and (tmp_path / name).read_text() == "old"


def test_a_replaced_file_keeps_its_mode_and_its_links(tmp_path):
    (tmp_path / "real.csv").touch(0o600)
    (tmp_path / "link.csv").symlink_to("real.csv")
    run("query", "-o", tmp_path / "link.csv", "SELECT 1 AS a")
    assert (tmp_path / "real.csv").read_text() == "a\n1\n"
    assert (tmp_path / "real.csv").stat().st_mode & 0o777 == 0o600


def test_a_full_disk_is_an_error():
    done = run("query", "-f", "csv", "-o", "/dev/full", "SELECT 1")
    assert done.returncode == 1 and b"No space left" in done.stderr


def test_a_closed_pipe_ends_the_query_quietly():
    with start("query", ENDLESS, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"i,s\n"
        process.stdout.close()
        assert process.wait(timeout=30) == -signal.SIGPIPE
        assert process.stderr.read() == b""


def test_a_terminal_gets_a_table_and_no_control_characters():
    ours, theirs = pty.openpty()
    sql = "SELECT * FROM (VALUES (7, 'é' || chr(27) || '[2J'), (100, NULL)) t(n, text)"
    with start("query", sql, stdout=theirs):
        os.close(theirs)
        lines = read_terminal(ours).splitlines()
    os.close(ours)
    assert lines == [
        "   n │ text",
        "─────┼──────────",
        "   7 │ é\\x1b[2J",
        " 100 │ NULL",
        "(2 rows)",
    ]


def test_ctrl_c_cancels_under_a_progress_bar_and_leaves_no_file(tmp_path):
    ours, theirs = pty.openpty()
    with start("query", "-o", tmp_path / "out.csv", SILENT, stderr=theirs) as process:
        os.close(theirs)
        try:
            assert "\r[" in read_terminal(ours, until=b" s")
        finally:
            process.send_signal(signal.SIGINT)
        assert process.wait(timeout=30) == -signal.SIGINT
        assert read_terminal(ours).endswith("\r\x1b[K")
    os.close(ours)
    assert os.listdir(tmp_path) == []


def test_skipped_files_are_listed(tmp_path):
    good = next((CHECKOUT / "examples" / "argo").glob("*.nc"))
    (tmp_path / "good.nc").write_bytes(good.read_bytes())
    (tmp_path / "bad.nc").write_bytes(b"not NetCDF")
    sql = "SELECT count(TEMP) > 0 AS some FROM read_netcdf('*.nc', skip_errors := true)"
    done = run("query", "--datasets", tmp_path, sql)
    assert (done.returncode, done.stdout) == (0, b"some\ntrue\n")
    assert done.stderr.startswith(b"pharos: skipped bad.nc: ")


def test_memory_is_bounded_and_a_sort_spills():
    small = {"BEACON_VM_MEMORY_SIZE": 40, "BEACON_WORKER_THREADS": 1}
    rows = "SELECT i, repeat('x', 100) || i AS s FROM range(800000) t(i)"  # 100 MB
    done = run("query", "-f", "arrows", f"{rows} ORDER BY -i", **small)
    assert pa.ipc.open_stream(done.stdout).read_all()["i"].to_pylist() == list(range(800000))[::-1]
    assert b"Out of Memory" in run("query", f"SELECT list(s)[5] FROM ({rows})", **small).stderr


def test_a_failure_on_another_thread_keeps_its_cause():
    """The engine reports about one in thirty of these as a mere interruption."""
    sql = "SELECT CASE WHEN i < 200000 THEN i ELSE error('late') END FROM range(1000000) t(i)"
    for _ in range(30):
        assert b"late" in run("query", "-f", "arrow", sql, BEACON_WORKER_THREADS=4).stderr
