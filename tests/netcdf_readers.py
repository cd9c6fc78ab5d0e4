"""Fixtures that ask SQL of a folder, through the built-in NetCDF readers and through netCDF-C."""

from contextlib import ExitStack
from functools import cache

import pytest
from harness import SAMPLES, Server

READERS = {"builtin": "true", "library": "false"}


class Folder:
    """A folder below a server's root. In SQL, `@` stands for its path."""

    def __init__(self, servers, reader, folder):
        self.server, self.folder = servers(reader, folder.parent), folder

    def fill_in(self, sql):
        return sql.replace("@", self.folder.name)

    def query(self, sql):
        return self.server.query(self.fill_in(sql))

    def rows(self, sql):
        return self.server.rows(self.fill_in(sql))

    def failure(self, sql):
        return self.server.failure(self.fill_in(sql))

    def post(self, sql):
        return self.server.post(self.fill_in(sql))


@pytest.fixture(scope="module")
def netcdf_servers():
    with ExitStack() as stack:

        @cache
        def server(reader, root):
            return stack.enter_context(Server(root, BEACON_NETCDF_USE_RUST_READER=READERS[reader]))

        yield server


@pytest.fixture(params=READERS)
def nc(request, netcdf_servers, tmp_path):
    return Folder(netcdf_servers, request.param, tmp_path)


@pytest.fixture
def nc_builtin(netcdf_servers, tmp_path):
    return Folder(netcdf_servers, "builtin", tmp_path)


@pytest.fixture
def nc_real(netcdf_servers):
    """One for each reader."""
    return [Folder(netcdf_servers, reader, SAMPLES / "netcdf") for reader in READERS]
