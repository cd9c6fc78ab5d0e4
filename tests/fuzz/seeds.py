"""First inputs for each target: the files that the tests write, and the requests that they hold."""

import ast
import contextlib
import hashlib
import itertools
import json
import re
import subprocess
import sys
from collections import defaultdict

import h5py
import hdf5_files
import numpy as np
import pyarrow as pa
from flight_sql import encode, pack
from harness import CHECKOUT, environment
from netcdf_files import var, write

SEPARATOR = b"\n--8<--"
MOST_BYTES = 48 << 10
WRITERS = "array_rules arrow csv hdf5 netcdf odv parquet tiff wide_tables zarr"
MAGIC = {
    b"CDF": "netcdf",
    b"\x89HDF": "hdf5",
    b"II": "tiff",
    b"MM": "tiff",
    b"PAR1": "parquet",
    b"ARROW1": "arrow",
    b"\xff\xff\xff\xff": "arrow",
}
ENDINGS = {".csv": "csv", ".tsv": "csv", ".gz": "csv", ".txt": "odv", ".zst": "odv"}
TEXTS = {
    "statements": r"(SELECT|WITH|FROM|CREATE|DROP|INSERT|UPDATE|DELETE|ALTER|GRANT|DENY|REVOKE|"
    r"SHOW|COPY|EXPLAIN|DESCRIBE|SUMMARIZE|ANALYZE|ATTACH|DETACH|REFRESH|RUN) ",
    "commands": r"(get|set|run|sql|drop|partition|schedule|task|connect|disconnect|flush|reset|"
    r"exit|if|query|helper|blockchain|\w+ =) ",
    "sql_rows": r"INSERT INTO t ",
    "time_units": r"\w+ (since|after|from) \S",
}


def as_folder(folder):
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return SEPARATOR.join(
        f"{path.relative_to(folder)}\n".encode() + path.read_bytes() for path in files
    )


def single_datasets(scratch):
    """The tests' HDF5 files are large, so each of their datasets becomes a file of its own."""
    for fill in (hdf5_files.types, hdf5_files.compounds, hdf5_files.layouts, hdf5_files.filters):
        hdf5_files.write(scratch / "all.h5", fill)
        with h5py.File(scratch / "all.h5") as file:
            for name, version in itertools.product(file, ("earliest", "latest")):
                with contextlib.suppress(AttributeError, OSError, RuntimeError, ValueError):
                    stored = file[name].id
                    if file[name].dtype.hasobject or file[name].is_virtual or file[name].external:
                        continue
                    with h5py.File(scratch / "one.h5", "w", libver=version) as one:
                        layout = stored.get_type(), stored.get_space(), stored.get_create_plist()
                        made = h5py.Dataset(h5py.h5d.create(one.id, b"temp", *layout))
                        made[...] = file[name][...]
                    yield "hdf5", (scratch / "one.h5").read_bytes()


def written_by_tests(scratch):
    modules = [f"tests/test_{name}.py" for name in WRITERS.split()]
    subprocess.run(
        [sys.executable, "-m", "pytest", "-n2", f"--basetemp={scratch / 'tests'}", *modules],
        cwd=CHECKOUT,
        env=environment(PHAROS_SAMPLES=scratch / "none"),
        check=True,
    )
    for path in sorted((scratch / "tests").rglob("*")):
        if path.is_dir() and path.suffix == ".zarr":
            yield "zarr", as_folder(path)
        elif path.name in (".zarray", "zarr.json"):
            yield "zarr", as_folder(path.parent)
        elif path.is_file() and ".zarr" not in str(path):
            contents = path.read_bytes()
            known = (name for magic, name in MAGIC.items() if contents.startswith(magic))
            yield next(known, ENDINGS.get(path.suffix)), contents


def bundles(scratch):
    """As Pharos writes them, and without its marks as another program would."""
    for i in range(3):
        cast = {
            "lat": var("", i, "f8", units="degrees_north"),
            "time": var("", i, "i4", units="days since 2020-01-01"),
            "temp": var("z", [i, -9, i + 0.5], "f4", _FillValue=np.float32(-9), range=[0, 9]),
            "flag": var("z", ["good", "bad", f"flag of the cast numbered {i}"]),
        }
        write(scratch / f"casts/{i}.nc", cast, platform=f"float {i}")
    for kind in ("atlas", "bbf"):
        for source in ("casts/0.nc", "casts"):
            out = f"{len(source)}.{kind}"
            program = CHECKOUT / "build/fuzz/pharos"
            arguments = ["convert", "--datasets", scratch, "--to", kind, source, out]
            subprocess.run([program, *arguments], env=environment(), check=True)
            ours = as_folder(scratch / out) if kind == "atlas" else (scratch / out).read_bytes()
            yield from [(kind, ours), (kind, ours.replace(b"PHAROS", b"......"))]


def literals():
    for path in sorted((CHECKOUT / "tests").glob("test_*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.JoinedStr):
                yield "".join(
                    part.value if isinstance(part, ast.Constant) else "t" for part in node.values
                )
            elif isinstance(node, ast.Constant | ast.Dict):
                with contextlib.suppress(ValueError, TypeError):
                    yield ast.literal_eval(node)
    for path in sorted((CHECKOUT / "docs").rglob("*.md")):
        for block in re.findall(r"```\w*\n(.*?)```", path.read_text(), re.S):
            yield from (part.strip() for part in [*block.split(";"), *block.splitlines()])


def requests():
    """Paths become those of the examples, so that statements get past binding."""
    for value in literals():
        if isinstance(value, dict):
            with contextlib.suppress(TypeError, ValueError):
                query = {"select": ["sst"], "from": {"netcdf": {"paths": ["sst"]}}}
                bodies = [value, query | value, query | {"filters": [value]}]
                yield from (("json_form", json.dumps(body).encode()) for body in bodies)
                yield "json_rows", json.dumps([value, value]).encode()
        elif isinstance(value, str):
            text = re.sub(r"'[^']*\.nc'", "'sst/*.nc'", value).encode(errors="replace")
            yield from ((name, text) for name, start in TEXTS.items() if re.match(start, value))
            if value.startswith(("{", "[{")):
                yield "json_rows", text
    for calendar in ("julian", "noleap", "all_leap", "360_day", "proleptic_gregorian"):
        yield "time_units", f"hours since -4713-01-01T06:30:15.5 +02:00\n{calendar}".encode()


def flight_calls():
    handle = (1, "00000000-0000-0000-0000-000000000000")

    def descriptor(name, *fields):
        return encode((1, 2), (2, pack(name, *fields)))

    def action(kind, *fields):
        return b"DoAction", encode((1, kind), (2, pack(f"Action{kind}Request", *fields)))

    commands = "Catalogs DbSchemas Tables TableTypes SqlInfo XdbcTypeInfo PrimaryKeys ExportedKeys"
    for name in commands.split():
        yield b"GetFlightInfo", descriptor(f"CommandGet{name}", (1, "beacon"), (2, "p%"), (5, 1))
    for method in (b"GetFlightInfo", b"GetSchema"):
        yield method, descriptor("CommandStatementQuery", (1, "SELECT 1"))
        yield method, descriptor("CommandPreparedStatementQuery", handle)
    yield b"DoGet", encode((1, pack("TicketStatementQuery", handle)))
    yield b"DoPut", encode((1, descriptor("CommandStatementUpdate", (1, "SELECT 1"))))
    yield b"Handshake", encode((2, encode((2, "ada"), (3, "secret"))))
    yield b"ListActions", b""
    yield action("CreatePreparedStatement", (1, "INSERT INTO t VALUES (?, $2)"))
    yield action("CancelQuery", (1, encode((3, encode((1, encode((1, pack("T", handle)))))))))
    types = [pa.int8(), pa.float32(), pa.decimal128(20, 1), pa.string(), pa.timestamp("ns", "UTC")]
    columns = [pa.array([1, None]).cast(kind) for kind in types]
    for column in [*columns, pa.array([[b"a"], []]), pa.array(["a", "b"]).dictionary_encode()]:
        sink, table = pa.BufferOutputStream(), pa.table([column, columns[0]], names=["a", "b"])
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        data = [
            encode((2, message.metadata.to_pybytes()), (1000, bytes(message.body or b"")))
            for message in pa.ipc.MessageReader.open_stream(sink.getvalue())
        ]
        yield b"DoPut", encode((1, descriptor("CommandPreparedStatementQuery", handle))), *data


def write_seeds(folder, scratch):
    found = defaultdict(set)
    calls = (("flight", SEPARATOR.join(parts)) for parts in flight_calls())
    files = [*single_datasets(scratch), *bundles(scratch), *written_by_tests(scratch)]
    for target, seed in [*files, *requests(), *calls]:
        if target and len(seed) <= MOST_BYTES:
            found[target].add(seed)
    for target, seeds in found.items():
        (folder / target).mkdir(parents=True)
        for seed in seeds:
            (folder / target / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
