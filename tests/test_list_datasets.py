"""Finding datasets with no registration."""

import os

import pytest
from harness import failure, rows

FORMATS = {
    "a/b/grid.NC": "nc",
    "a/casts.txt": "odv",
    "a/run.h5": "hdf5",
    "a/store": "zarr",
    "b.csv.gz": "csv",
    "c.feather": "arrow",
    "d.tif": "tiff",
    "yr=1/e.parquet": "parquet",
}


@pytest.fixture
def root(tmp_path):
    store = ["a/store/zarr.json", "a/store/sst/zarr.json", "a/store/inside.csv"]
    for name in [*FORMATS.keys() - {"a/store"}, *store, "README.txt", "photo.png"]:
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("Cruise\tStation\nA\t1\n" if "casts" in name else "n\n1\n")
        os.utime(path, (0, 86_400))
    return tmp_path


def test_every_format_is_found_and_a_store_is_one_dataset(root):
    assert rows(root, "SELECT file_name, file_format FROM list_datasets()") == [*FORMATS.items()]


def test_pattern_offset_and_limit(root):
    assert rows(root, "FROM list_datasets('a/**/*', 2, 1)") == [
        ("a/run.h5", "hdf5", False, False, 4, "1970-01-02T00:00:00Z")
    ]
    assert rows(root, "FROM list_datasets('absent/*')") == []
    assert rows(root, "FROM list_datasets(NULL, 100)") == []
    assert "limit must be" in failure(root, "FROM list_datasets('a', 0, -1)")


def test_text_files_pick_their_reader_by_content(root):
    assert rows(root, "SELECT Station FROM 'a/*.txt'") == [("1",)]
    assert rows(root, "FROM 'README.txt'") == [(1,)]
