"""Every include points down the layers, and only the engine's folder sees DuckDB."""

import re

from harness import CHECKOUT

# Lowest first. A layer may include itself and those before it.
LAYERS = """base store codec array wire format index convert scan engine remote catalog query
            ingest server library cli"""
RANK = {layer: rank for rank, layer in enumerate(LAYERS.split())}
SOURCES = CHECKOUT / "src"
FILES = sorted(SOURCES.rglob("*.[ch]"))


def includes(path):
    return set(re.findall(r'^\s*#\s*include\s*["<]([^">]+)', path.read_text(), re.MULTILINE))


def layer_of(path):
    return path.relative_to(SOURCES).parts[0]


def test_includes_point_down():
    upward = [
        f"{path.relative_to(SOURCES)} includes {header}"
        for path in FILES
        for header in includes(path)
        if ".." in header or RANK.get(header.split("/")[0], 0) > RANK[layer_of(path)]
    ]
    assert upward == []


def test_only_the_engine_sees_duckdb():
    """Directly, or through one of the engine's headers."""
    seeing = {"duckdb.h"}
    while more := {str(p.relative_to(SOURCES)) for p in FILES if includes(p) & seeing} - seeing:
        seeing |= more
    assert {name.split("/")[0] for name in seeing} == {"duckdb.h", "engine"}
