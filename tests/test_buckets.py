"""Object storage: MinIO for S3, GCS and the web, Azurite for Azure, and a proxy that meddles.

Every run gets loopback endpoints for all three services, so none falls back on its usual one.
"""

import collections
import json
import re
import ssl
import time
from dataclasses import replace
from urllib.parse import parse_qs, urlsplit

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet
import pytest
import rasterio
import xarray as xr
import zarr
from azurite import azurite
from harness import Server, failure, query, rows, run
from test_faults import start

from bench.buckets import Proxy, Reply, minio
from bench.certificates import make_certificate

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SST = np.random.default_rng(0).normal(size=(3, 200, 300)).astype("f4")
AWKWARD = "odd/a b+c%20d&é=(1)~#.nc"
SUM = "SELECT sum(sst::DECIMAL(18, 6)) FROM read_netcdf('{}')"
SOURCES = [
    "read_netcdf('grids/classic.nc')",
    "read_netcdf('grids/chunked.nc') WHERE lat > 50 AND lon < 20",
    "read_netcdf('grids')",
    f"read_netcdf('{AWKWARD}')",
    "read_hdf5('plain.h5')",
    "read_zarr('v2.zarr') WHERE lat < 10",
    "read_zarr('v3.zarr/zarr.json') WHERE lat < 10",
    "read_zarr('*.zarr')",
    "read_tiff('cog.tif') WHERE x < 100",
    "read_parquet('tables/*/*.parquet')",
    "read_csv('tables/t.csv')",
    "read_arrow('tables/t.arrow')",
    "read_odv_ascii('casts.txt')",
    "read_atlas('grids.atlas')",
    "read_bbf('grids.bbf')",
]


@pytest.fixture(scope="module")
def disk(tmp_path_factory):
    """One of each format."""
    root = tmp_path_factory.mktemp("archive")
    for folder in ("grids", "odd", "tables/year=2020"):
        (root / folder).mkdir(parents=True)
    axes = dict(zip(("day", "lat", "lon"), map(np.arange, SST.shape), strict=True))
    grid = xr.Dataset({"sst": (tuple(axes), SST)}, axes)
    grid.to_netcdf(root / "grids/classic.nc", format="NETCDF3_64BIT")
    chunked = {"sst": {"zlib": True, "chunksizes": (1, 20, 50)}}
    grid.to_netcdf(root / "grids/chunked.nc", encoding=chunked)
    grid.isel(lat=[0]).to_netcdf(root / AWKWARD)
    (root / "odd/empty.nc").touch()
    grid.to_zarr(root / "v2.zarr", zarr_format=2, encoding={"sst": {"chunks": (2, 100, 200)}})
    sharded = {"sst": {"chunks": (1, 50, 50), "shards": (3, 100, 300)}}
    grid.to_zarr(root / "v3.zarr", zarr_format=3, consolidated=False, encoding=sharded)
    with h5py.File(root / "plain.h5", "w") as file:
        file["sst"] = SST[0]
    profile = {"driver": "COG", "count": 3, "height": 200, "width": 300, "blocksize": 128}
    with rasterio.open(root / "cog.tif", "w", dtype="float32", **profile) as file:
        file.write(SST)
    table = pa.table({"n": np.arange(1000), "sst": SST.ravel()[:1000]})
    pyarrow.parquet.write_table(table, root / "tables/year=2020/t.parquet")
    pyarrow.csv.write_csv(table, root / "tables/t.csv")
    pyarrow.feather.write_feather(table, root / "tables/t.arrow")
    (root / "casts.txt").write_text(
        "Cruise\tStation\tType\tyyyy-mm-ddThh:mm:ss.sss\tLongitude [degrees_east]"
        "\tLatitude [degrees_north]\tDepth [m]\nA\t1\tC\t2020-01-01T00:00\t4.5\t52.5\t10\n"
    )
    for kind in ("atlas", "bbf"):
        done = run("convert", "--datasets", root, "--to", kind, "grids/*.nc", f"grids.{kind}")
        assert done.returncode == 0, done.stderr
    return root


def contents(root):
    return {str(p.relative_to(root)): p.read_bytes() for p in root.rglob("*") if p.is_file()}


@pytest.fixture(scope="module")
def s3(tmp_path_factory, disk):
    """The archive in a private bucket, `lake`, and in one that anybody may read, `open`."""
    with minio(tmp_path_factory.mktemp("minio")) as server:
        files = server.files()
        for bucket in ("lake", "open", "scratch"):
            files.mkdir(bucket)
        for bucket in ("lake", "open"):
            files.pipe({f"{bucket}/{name}": content for name, content in contents(disk).items()})
        grant = {
            "Effect": "Allow",
            "Principal": "*",
            "Action": ["s3:GetObject", "s3:ListBucket"],
            "Resource": ["arn:aws:s3:::open", "arn:aws:s3:::open/*"],
        }
        policy = json.dumps({"Version": "2012-10-17", "Statement": [grant]})
        files.call_s3("put_bucket_policy", Bucket="open", Policy=policy)
        yield server


@pytest.fixture(scope="module")
def azure(disk):
    with azurite() as server:
        server.create("lake")
        server.create("scratch")
        server.create("open", {"x-ms-blob-public-access": "container"})
        for name, content in contents(disk).items():
            server.send("PUT", f"lake/{name}", content)
        yield server


@pytest.fixture
def keys(s3, azure):
    gcs = {name.replace("AWS", "GCS"): value for name, value in s3.settings().items()}
    return s3.settings() | gcs | azure.settings()


@pytest.fixture
def proxy(s3):
    with Proxy(s3.port) as server:
        yield server


@pytest.fixture
def proxied(keys, s3, proxy):
    return keys | replace(s3, port=proxy.server_port).settings()


def digests(root, sources, prefix="", **settings):
    """For each source, the count and a hash of all its rows."""
    sources = [source.replace("('", f"('{prefix}", 1) for source in sources]
    each = "SELECT {}, count(*), sum(hash(t) >> 32) FROM (FROM {}) t"
    sql = " UNION ALL ".join(each.format(*pair) for pair in enumerate(sources))
    return sorted(rows(root, sql, **settings))


@pytest.fixture(scope="module")
def on_disk(disk):
    answers = digests(disk, SOURCES)
    assert all(count for _, count, _ in answers)
    return answers


@pytest.mark.parametrize("url", ["s3://lake", "gs://lake", "az://lake"])
def test_every_format_reads_as_from_disk(tmp_path, keys, on_disk, url):
    assert digests(url, SOURCES, **keys) == on_disk
    assert digests(tmp_path, SOURCES, f"{url}/", **keys) == on_disk


def test_virtual_hosts_anonymous_access_and_netcdf_c(proxy, proxied, on_disk):
    hosted = {
        "AWS_ENDPOINT": f"http://localhost:{proxy.server_port}",
        "BEACON_S3_ENABLE_VIRTUAL_HOSTING": "true",
    }
    assert digests("s3://lake", SOURCES, **proxied | hosted) == on_disk
    assert {seen.headers["host"] for seen in proxy.log} == {f"lake.localhost:{proxy.server_port}"}
    proxy.log.clear()
    unsigned = {"AWS_SKIP_SIGNATURE": "true", "BEACON_NETCDF_USE_RUST_READER": "false"}
    assert digests("s3://open", SOURCES, **proxied | unsigned) == on_disk
    assert not any("authorization" in seen.headers for seen in proxy.log)


@pytest.mark.parametrize("url", ["s3://lake", "az://lake"])
def test_datasets_are_listed_as_on_disk(disk, keys, url):
    sql = "SELECT #1, #2 FROM list_datasets()"
    assert rows(url, sql, **keys) == rows(disk, sql)


@pytest.mark.parametrize("is_capable", [True, False], ids=["ranges and ETags", "neither"])
def test_a_web_server_gets_no_keys(disk, keys, proxy, is_capable):
    def redirect(exchange, forward):
        if exchange.path.startswith("/moved/"):
            return Reply(302, {"Location": exchange.path.replace("moved", "open")})
        if is_capable:
            return forward()
        exchange.headers.pop("range", None)
        reply = forward()
        reply.headers.pop("ETag", None)
        return reply

    proxy.meddle = redirect
    sources = [SOURCES[i] for i in (0, 1, 5, 8, 10)]
    url = f"http://127.0.0.1:{proxy.server_port}/moved/"
    assert digests(disk, sources, url, **keys) == digests(disk, sources)
    assert not any(re.match("auth|x-amz|x-ms", name) for seen in proxy.log for name in seen.headers)
    assert "cannot be listed" in failure(disk, SUM.format(f"{url}grids/*.nc"), **keys)


def test_certificates_are_checked(tmp_path, disk, keys, s3):
    pem, key = make_certificate(tmp_path, "127.0.0.1")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem, key)
    proxy = Proxy(s3.port)
    proxy.socket = context.wrap_socket(proxy.socket, server_side=True)
    secure = keys | {"AWS_ENDPOINT": f"127.0.0.1:{proxy.server_port}"}
    sql = SUM.format("grids/classic.nc")
    with proxy:
        assert "certificate" in failure("s3://lake", sql, **secure)
        assert rows("s3://lake", sql, **secure, SSL_CERT_FILE=pem) == rows(disk, sql)


def test_refusals_say_why_and_show_no_key(tmp_path, keys, s3, azure):
    other = "b3RoZXI="
    cases = [
        ("s3://nowhere/*.nc", {}, 'bucket "nowhere" does not exist'),
        ("s3://nowhere/a.nc", {}, 'bucket "nowhere" does not exist'),
        ("az://nowhere/*.nc", {}, 'container "nowhere" does not exist'),
        ("s3://lake/absent.nc", {}, "absent.nc"),
        ("s3://lake/odd/empty.nc", {}, "empty.nc: "),
        ("az://lake/odd/empty.nc", {}, "empty.nc: "),
        ("s3://lake/grids", {"AWS_SECRET_ACCESS_KEY": other}, "key or its secret is wrong"),
        ("s3://lake/grids", {"AWS_ACCESS_KEY_ID": other}, "key or its secret is wrong"),
        ("s3://lake/grids", {"AWS_SESSION_TOKEN": other}, "key or its secret is wrong"),
        ("az://lake/grids", {"AZURE_STORAGE_ACCOUNT_KEY": other}, "key or its secret is wrong"),
        ("az://lake/grids", {"AZURE_STORAGE_ACCOUNT_KEY": "!"}, "not base64"),
        ("s3://lake/grids", {"AWS_SKIP_SIGNATURE": "true"}, "no credentials are set"),
        ("s3://lake/grids", {"BEACON_S3_ALLOW_HTTP": "false"}, "BEACON_S3_ALLOW_HTTP"),
        ("s3://127.0.0.1#/a.nc", {}, "not a valid name"),
        ("s3://lake/../open/a.nc", {}, "climbs out"),
        (f"s3://{s3.key}:{s3.secret}/x@lake/a.nc", {}, "belong in a secret"),
        ("ftp://127.0.0.1/a.nc", {}, "must start with s3://"),
    ]
    for path, changes, cause in cases:
        message = failure(tmp_path, SUM.format(path), **keys | changes)
        assert cause in message, message
        assert not any(key in message for key in (s3.key, s3.secret, azure.key, other)), message


def test_listings_are_narrowed_and_paged(disk, keys, s3, azure):
    small = (disk / AWKWARD).read_bytes()
    names = [f"many/{year}_{day:02}.nc" for year in (2020, 2021) for day in range(12)]
    names += [f"tree/{year}/{day}/{day}/a.nc" for year in (2020, 2021) for day in range(4)]
    for name in names:
        s3.files().pipe(f"open/{name}", small)
        azure.send("PUT", f"open/{name}", small)

    def in_short_pages(exchange, forward):  # which only an unsigned request can be changed to
        if "?" in exchange.path:
            exchange.path += "&max-keys=5&maxresults=5"
        return forward()

    cases = [  # the files found, and the prefix of each page asked for
        ("many/2021_*.nc", 12, ["many/2021_"] * 3),
        ("tree/**/*.nc", 8, ["tree/", "tree/", "tree/2020/", "tree/2021/"]),
        ("tree/2021/[0-2]/*/a.nc", 3, ["tree/2021/[0-2]/", "tree/2021/"]),
    ]
    for url, server in (("s3://open", replace(s3, secret="")), ("az://open", azure)):
        for glob, count, prefixes in cases:
            sql = f"SELECT count(DISTINCT filename) FROM read_netcdf('{glob}', filename := true)"
            with Proxy(server.port) as proxy:
                proxy.meddle = in_short_pages
                anonymous = replace(server, port=proxy.server_port, key="").settings()
                assert rows(url, sql, **keys | anonymous) == [(count,)]
            pages = [parse_qs(urlsplit(seen.path).query) for seen in proxy.log if "?" in seen.path]
            assert sorted(page["prefix"][0] for page in pages) == sorted(prefixes)


def test_throttling_and_broken_transfers_are_retried(proxy, proxied, on_disk):
    tries = collections.Counter()

    def flaky(exchange, forward):
        request = exchange.path, exchange.headers.get("range")
        tries[request] += 1
        if tries[request] == 1:
            return Reply(503, body=b"<Error><Code>SlowDown</Code></Error>")
        return replace(forward(), breaks_off=tries[request] == 2)

    proxy.meddle = flaky
    assert digests("s3://lake", SOURCES[:2], **proxied) == on_disk[:2]


def test_retries_end(proxy, proxied):
    proxy.meddle = lambda *_: Reply(429)
    assert "still busy" in failure("s3://lake", SUM.format("grids/*.nc"), **proxied)
    assert len(proxy.log) == 8


def test_a_bucket_in_another_region_is_followed(proxy, proxied, on_disk):
    def elsewhere(exchange, forward):
        if "/us-east-1/" in exchange.headers["authorization"]:
            return forward()
        return Reply(400, {"x-amz-bucket-region": "us-east-1"})

    proxy.meddle = elsewhere
    assert digests("s3://lake", SOURCES[:1], **proxied, AWS_REGION="eu-west-1") == on_disk[:1]
    assert sum("eu-west-1" in seen.headers["authorization"] for seen in proxy.log) == 1


def test_bad_replies_fail_the_query(proxy, proxied):
    def changing(old, new):
        def meddle(_, forward):
            reply = forward()
            return replace(reply, body=re.sub(old, new, reply.body, flags=re.DOTALL))

        return meddle

    cases = [
        (changing(b"<IsTruncated>false", b"<IsTruncated>true"), "breaks off"),
        (changing(b"</ListBucketResult>", b""), "bad XML"),
        (changing(b"ListBucketResult", b"html"), "did not answer with a bucket's listing"),
        (changing(b"^(CDF.{100}).*", rb"\1"), "fewer bytes"),
    ]
    for proxy.meddle, cause in cases:
        assert cause in failure("s3://lake", SUM.format("grids/cla*.nc"), **proxied)


def test_an_object_that_changes_or_is_damaged_fails_the_query(disk, s3, proxy, proxied):
    whole = (disk / "grids/chunked.nc").read_bytes()
    s3.files().pipe("scratch/live.nc", whole)
    with h5py.File(disk / "grids/chunked.nc") as file:
        at = file["sst"].id.get_chunk_info(100).byte_offset + 100

    def overwrite(_, forward):
        if len(proxy.log) == 3:
            s3.files().pipe("scratch/live.nc", whole[:at] + bytes(100) + whole[at + 100 :])
        return forward()

    proxy.meddle = overwrite
    assert re.search("live.nc.*changed", failure("s3://scratch", SUM.format("live.nc"), **proxied))
    message = failure("s3://scratch", SUM.format("live.nc"), **proxied)
    assert re.search("live.nc.*sst.*chunk.*damaged", message)


def test_a_store_whose_chunks_are_rewritten_or_removed_fails_the_query(
    tmp_path, s3, proxy, proxied
):
    array = zarr.create_array(
        tmp_path / "a.zarr", shape=(8,), chunks=(4,), dtype="i4", fill_value=0
    )
    array[:4] = 1
    s3.files().put(str(tmp_path / "a.zarr"), "scratch/a.zarr", recursive=True)
    sql = "SELECT sum(value) FROM read_zarr('a.zarr')"
    assert rows("s3://scratch", sql, **proxied) == [(4,)]

    def rewrite(request, forward):
        if request.path.endswith("/c/0"):
            time.sleep(1)  # a bucket tells whole seconds
            s3.files().put(str(tmp_path / "a.zarr/c/0"), "scratch/a.zarr/c/0")
        return forward()

    def remove(request, forward):
        if request.path.endswith("/c/0"):
            s3.files().rm("scratch/a.zarr", recursive=True)
        return forward()

    for proxy.meddle in rewrite, remove:
        assert re.search("a.zarr.*changed", failure("s3://scratch", sql, **proxied))


def test_neighbouring_chunks_share_requests_and_connections(disk, proxy, proxied):
    sql = SUM.format("grids/chunked.nc")
    assert rows("s3://lake", sql, **proxied) == rows(disk, sql)
    assert len(proxy.log) < 40  # for 180 chunks
    assert len({seen.connection for seen in proxy.log}) < len(proxy.log)


@pytest.mark.parametrize("scheme", ["s3", "gs", "az"])
@pytest.mark.parametrize("count", [10, 600_000], ids=["one part", "several parts"])
def test_files_are_written(keys, s3, azure, scheme, count):
    name = f"out/{scheme} {count}.csv"
    sql = f"COPY (SELECT printf('%019d', range) AS n FROM range({count})) TO '{name}'"
    query(f"{scheme}://scratch", sql, **keys)
    path = f"scratch/{name}"
    written = azure.send("GET", path) if scheme == "az" else s3.files().cat_file(path)
    assert written == b"n\n" + b"".join(b"%019d\n" % n for n in range(count))


def test_a_failed_upload_leaves_nothing(s3, proxy, proxied):
    proxy.meddle = lambda seen, forward: Reply(403) if "partNumber=2" in seen.path else forward()
    sql = "COPY (SELECT printf('%019d', range) FROM range(600000)) TO 'failed.csv'"
    assert "access denied" in failure("s3://scratch", sql, **proxied)
    assert not s3.files().exists("scratch/failed.csv")
    assert not s3.files().list_multipart_uploads("scratch")


def test_the_next_run_takes_back_a_write_that_was_killed(tmp_path, s3, proxy, proxied):
    """It dies in the second partition, which goes up in parts."""
    sql = (
        "COPY (SELECT sign(range) AS p, printf('%019d', range) AS n FROM range(600000)) "
        "TO 'killed' STORED AS CSV PARTITIONED BY (p)"
    )
    settings, files = proxied | {"TMPDIR": tmp_path}, s3.files()

    def kill(seen, forward):
        if "partNumber=2" in seen.path:
            process.kill()
            return Reply(503)
        return forward()

    def left():
        files.invalidate_cache()
        return len(files.find("scratch/killed")), len(files.list_multipart_uploads("scratch"))

    proxy.meddle = kill
    with start("query", "--datasets", "s3://scratch", sql, **settings) as process:
        process.wait()
    assert left() == (1, 1)
    assert not run("query", "SELECT 1", **settings).stderr
    assert left() == (0, 0) and not any(tmp_path.iterdir())


@pytest.mark.parametrize("switch", ["BEACON_S3_DATASETS", "BEACON_S3_DATA_LAKE"])
def test_the_settings_make_a_bucket_the_servers_root(disk, s3, switch):
    with Server(None, BEACON_S3_BUCKET="lake", **{switch: "true"}, **s3.settings()) as server:
        assert server.rows(SUM.format("grids")) == rows(disk, SUM.format("grids"))


@pytest.mark.parametrize("url", ["s3://scratch", "az://scratch"])
def test_a_server_on_a_bucket_uploads_and_deletes(disk, keys, url):
    sql = SUM.format("uploaded/a.nc")
    with Server(url, **keys) as server:

        def change(method, route, source=None, **parameters):
            return server.request(
                method,
                f"/api/admin/datasets{route}",
                params={"path": "uploaded/a.nc", **parameters},
                data=source and (disk / source).read_bytes(),
                auth=server.admin,
            )

        assert change("POST", "/upload", "grids/chunked.nc").ok
        assert change("POST", "/upload", AWKWARD).status_code == 409
        assert server.rows(sql) == rows(disk, SUM.format("grids/chunked.nc"))
        assert change("POST", "/upload", AWKWARD, overwrite="true").ok
        assert server.rows(sql) == rows(disk, SUM.format(AWKWARD))
        assert change("DELETE", "").ok
        assert change("DELETE", "").status_code == 404
        assert "uploaded/a.nc" in server.failure(sql)


def test_an_upload_that_loses_a_race_replaces_nothing(s3, proxy, proxied):
    def rival(exchange, forward):
        if exchange.method == "PUT":
            s3.files().pipe("scratch/raced.csv", b"theirs")
        return forward()

    proxy.meddle = rival
    with Server("s3://scratch", **proxied) as server:
        route = "/api/admin/datasets/upload?path=raced.csv"
        assert server.request("POST", route, data=b"ours", auth=server.admin).status_code == 409
    assert s3.files().cat_file("scratch/raced.csv") == b"theirs"


def test_an_upload_whose_last_reply_is_lost_counts_as_stored(s3, proxy, proxied):
    seen = set()

    def lose(exchange, forward):
        reply, is_first = forward(), exchange.path not in seen
        if exchange.method == "GET" or re.search("uploads=|partNumber", exchange.path):
            return reply
        seen.add(exchange.path)
        return Reply(503) if is_first else reply

    proxy.meddle = lose
    with Server("s3://scratch", **proxied) as server:
        for size in 10, 9 << 20:
            route = f"/api/admin/datasets/upload?path=lost{size}.csv"
            assert server.request("POST", route, data=bytes(size), auth=server.admin).ok
            assert s3.files().cat_file(f"scratch/lost{size}.csv") == bytes(size)


def test_secrets_open_what_they_cover_to_the_admin(disk, s3, azure, proxy, proxied):
    web = f"http://127.0.0.1:{proxy.server_port}/open"
    secrets = {
        "s3://lake": f"TYPE S3, KEY_ID '{s3.key}', SECRET '{s3.secret}'",
        "az://lake": f"TYPE AZURE, ACCOUNT_KEY '{azure.key}'",
        web: "TYPE HTTP, SESSION_TOKEN 'token'",
    }

    def guard(exchange, forward):
        if exchange.path.startswith("/open/"):
            is_known = exchange.headers.pop("authorization", "") == "Bearer token"
            return forward() if is_known else Reply(401)
        return forward()

    proxy.meddle = guard
    keyless = {name: value for name, value in proxied.items() if "KEY" not in name}
    expected = rows(disk, SUM.format("grids/classic.nc"))
    with Server(disk, **keyless) as server:
        for number, (scope, options) in enumerate(secrets.items()):
            sql = SUM.format(f"{scope}/grids/classic.nc")
            assert "no credentials are set" in server.failure(sql, server.admin)
            server.query(f"CREATE SECRET s{number} ({options}, SCOPE '{scope}')", server.admin)
            assert server.rows(sql, server.admin) == expected
            assert "only the admin" in server.post(sql).text
        sql = SUM.format("s3://scratch/a.nc")
        assert "no credentials are set" in server.failure(sql, server.admin)
