"""The shell, at a terminal and over a script, and `pharos describe`."""

import os
import pty
import re
import select
import signal
import subprocess
import time
from pathlib import Path

import netCDF4
import pytest
from harness import CHECKOUT, PHAROS, Server, environment, rows, run

EXAMPLES = CHECKOUT / "examples"
ENDLESS = "SELECT count(*) FROM range(1000000000000) WHERE range % 7 = 9;"


class Terminal:
    def __init__(self, home, *arguments):
        self.keys, theirs = pty.openpty()
        self.process = subprocess.Popen(
            ["setsid", "--ctty", PHAROS, *map(str, arguments)],
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            env=environment(HOME=home, TERM="dumb"),
        )
        os.close(theirs)

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        try:
            if not failure:
                os.write(self.keys, b"\x04")
                assert self.process.wait(timeout=30) == 0
        finally:
            self.process.kill()
            os.close(self.keys)

    def type(self, keys, until=r"\npharos> $"):
        os.write(self.keys, keys.encode())
        shown, deadline = b"", time.monotonic() + 30
        while not re.search(until, shown.decode(errors="replace")):
            assert time.monotonic() < deadline and select.select([self.keys], [], [], 30)[0], shown
            shown += os.read(self.keys, 65536)
        # The prompt is printed just before the editor starts to wait for keys.
        while (
            shown.endswith(b"> ") and ") R " in Path(f"/proc/{self.process.pid}/stat").read_text()
        ):
            time.sleep(0.001)
        return shown.decode()


def script(text, *arguments, **settings):
    done = subprocess.run(
        [PHAROS, *map(str, arguments)],
        input=text.encode() if isinstance(text, str) else text,
        capture_output=True,
        env=environment(**settings),
        timeout=60,
    )
    return done.returncode, done.stdout.decode(), done.stderr.decode()


def test_typing_completion_cancelling_and_history(tmp_path):
    with Terminal(tmp_path, "--datasets", EXAMPLES) as shell:
        shell.type("")
        shell.type("sel\t 6 *\n", until=r"\.\.\.> $")
        assert re.search(r"\b42\b.*\d\.\d{3} s", shell.type("7 AS answer;\n"), re.S)
        assert "sst_2023.nc  sst/sst_2024.nc" in shell.type(
            "FROM 'ss\t\t\t", r"(?s)2024.*pharos> FROM 'sst/sst_202$"
        )
        assert "2024-01" in shell.type("4\t' SELECT min(time\t);\n")
        assert "9900003" in shell.type("FROM read_netcdf('argo/*.nc') SELECT max(plat\t);\n")
        assert "nope" in shell.type("SELECT nope;\n")
        shell.type(ENDLESS + "\n", until=r"\d\.\d s")
        assert "pharos: " in shell.type("\x03")
        shell.type("SELECT 'dropped\n", until=r"\.\.\.> $")
        shell.type("\x03")
        assert "N_LEVELS" in shell.type(".describe argo\n")
        assert "héé" in shell.type("SELECT 'héé' AS password;\n")
    with Terminal(tmp_path, "--datasets", EXAMPLES) as shell:
        shell.type("")
        assert "N_LEVELS" in shell.type("\x10\n")
    assert "password" not in (tmp_path / ".pharos_history").read_text()
    assert (tmp_path / ".pharos_history").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("start, newline", [("", "\n"), ("\ufeff", "\r\n")])
def test_a_script(start, newline):
    text = "-- a;b\nSELECT ';' AS a;; SELECT /* ;\n; */\n2 AS b;\n.format jsonl\nSELECT 3 AS c"
    assert script(start + text.replace("\n", newline)) == (0, 'a\n;\nb\n2\n{"c":3}\n', "")


def test_a_script_stops_at_its_first_error():
    status, out, errors = script("SELECT 1 AS a; SELECT nope; SELECT 2;")
    assert (status, out) == (1, "a\n1\n") and "nope" in errors
    assert "UTF-8" in script("SELECT 1;".encode("utf-16"))[2]


def test_a_servers_result_is_printed_as_it_comes():
    with Server(EXAMPLES) as server:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        program = [PHAROS, "--server", server.url]
        with subprocess.Popen(program, env=environment(), **pipes) as client:
            try:
                client.stdin.write(b"FROM range(1000000000000)")
                client.stdin.close()
                assert select.select([client.stdout], [], [], 30)[0]
                assert client.stdout.read(12) == b"value\n0\n1\n2\n"
                client.stdout.close()
                assert client.wait(timeout=30) == -signal.SIGPIPE
            finally:
                client.kill()
        late = "SELECT if(range < 5000000, range, error('late')) FROM range(6000000)"
        status, _, errors = script(late, "--server", server.url)
        assert status == 1 and "broke off" in errors


def test_on_a_server(tmp_path):
    with Server(EXAMPLES) as server:
        text = "CREATE TABLE t (a INT); INSERT INTO t VALUES (5); FROM t;"
        there = "--server", server.url + "/"
        login = "--user", server.admin[0]
        done = script(text, *there, *login, BEACON_ADMIN_PASSWORD=server.admin[1])
        assert done == (0, "count\n1\na\n5\n", "")
        assert script("DROP TABLE t", *there) == (
            1,
            "",
            f"pharos: {server.failure('DROP TABLE t')}\n",
        )
        assert b"N_LEVELS" in run("describe", "argo", *there).stdout
        with Terminal(tmp_path, *there, *login) as shell:
            shell.type("", until="Password: ")
            shell.type(server.admin[1] + "\n")
            shell.type(ENDLESS + "\n", until=r"\d\.\d s")
            assert "cancelled" in shell.type("\x03")
            shell.type("DROP TABLE t;\n")
        assert "t" not in server.get("/api/tables").json()


def test_describe_tells_how_to_read_each_grid(tmp_path):
    with netCDF4.Dataset(tmp_path / "it's.nc", "w") as file:
        for name, length in {"x": 3, "y": 4, "log": 2}.items():
            file.createDimension(name, length)
        heat = file.createVariable("heat", "f4", ("x", "y"))
        heat.setncatts({"units": "K", "long_name": "Warmth\x1b[2J"})
        file.createVariable("step", "i4", ("log",))[:] = [7, 8]
    text = run("describe", tmp_path / "it's.nc").stdout.decode()
    lines = [[cell.strip() for cell in line.split("│")] for line in text.splitlines()]
    assert ["y", "4", "yes"] in lines and ["log", "2", "no"] in lines
    assert ["heat", "Float32", "x, y", "K"] in [line[:4] for line in lines]
    assert "Warmth" in text and "\x1b" not in text
    sources = {line[0]: line[1] for line in lines if line[0] in ("chosen", "other")}
    assert rows(tmp_path, f"SELECT count(*) {sources['chosen']}") == [(12,)]
    assert rows(tmp_path, f"SELECT step {sources['other']}") == [(7,), (8,)]


def test_describe_of_a_table_and_of_bad_files(tmp_path):
    (tmp_path / "a.csv").write_text("depth,name\n1,x\n")
    (tmp_path / "bad.nc").write_text("no")
    assert re.search(rb"depth +\S+ Int64", run("describe", tmp_path / "a.csv").stdout)
    for name in "bad.nc", "absent.nc":
        done = run("describe", tmp_path / name)
        assert done.returncode == 1 and name.encode() in done.stderr


def test_a_reader_lists_no_variables_of_a_denied_file():
    with Server(EXAMPLES, BEACON_AUTH_ENFORCE="true") as server:
        for sql in (
            "CREATE ROLE r",
            "GRANT ROLE r TO USER anonymous",
            "GRANT SELECT ON PATH 'sst/**' TO ROLE r",
        ):
            assert server.post(sql, server.admin).ok
        assert ("sst",) in server.rows("SELECT name FROM list_variables('sst')")
        assert "no dataset" in server.failure("FROM list_variables('argo/9900001_prof.nc')")
        assert server.failure(f"FROM list_variables('{EXAMPLES}/argo')")
