"""Strict readers of Atlas and BBF, written from the formats' descriptions alone.

They share no code with Pharos, know nothing of its outline, and check what rkyv's validator checks:
every target is aligned, and lies after its elder siblings and before its parent.
"""

import math
import struct

import msgpack
import numpy as np
import pyarrow as pa


class Archive:
    """A type is (size, alignment, read), where read(archive, position) gives its value."""

    def __init__(self, data):
        self.data, self.start, self.end = bytes(data), 0, len(data)

    def number(self, code, at):
        return struct.unpack_from("<" + code, self.data, at)[0]

    def follow(self, at, count, kind):
        size, alignment, read = kind
        end, limit = at + count * size, self.end
        assert at % alignment == 0 and self.start <= at and end <= limit
        self.end = at
        items = [read(self, at + i * size) for i in range(count)] if read else self.data[at:end]
        self.start, self.end = end, limit
        return items

    def root(self, kind):
        return self.follow(len(self.data) - kind[0], 1, kind)[0]


def number(code):
    size = struct.calcsize(code)
    return size, size, lambda archive, at: archive.number(code, at)


def vec(item):
    return 16, 8, lambda a, at: a.follow(at + a.number("q", at), a.number("Q", at + 8), item)


def record(size, /, **fields):
    return size, 8, lambda a, at: {k: kind[2](a, at + to) for k, (to, kind) in fields.items()}


def choice(size, *variants):
    """An enum as (tag, payload). A variant is its payload's type, or None."""

    def read(archive, at):
        tag = archive.data[at]
        kind = variants[tag]
        return tag, kind and kind[2](archive, at + kind[1])

    return size, 8, read


def option(item):
    return item[0] + 8, 8, lambda archive, at: choice(0, None, item)[2](archive, at)[1]


def read_string(archive, at):
    if archive.data[at] & 0xC0 != 0x80:
        return archive.data[at : at + 16].split(b"\xff")[0].decode()
    word = archive.number("Q", at)
    length = word & 0x3F | word >> 8 << 6
    assert length > 16
    return archive.follow(at + archive.number("q", at + 8), length, (1, 1, None)).decode()


U8, U32, U64, I64, F64 = map(number, "BIQqd")
STRING, BYTES = (16, 8, read_string), vec((1, 1, None))


def unzstd(data):
    return pa.CompressedInputStream(pa.BufferReader(data), "zstd").read()


ATLAS_TYPES = [
    *zip(["bool", "int8", "int16", "int32", "int64"], "?bhiq", strict=True),
    *zip(["u_int8", "u_int16", "u_int32", "u_int64", "float32", "float64"], "BHIQfd", strict=True),
    *[("string", None), ("binary", None), None, None, ("timestamp_nanoseconds", "q")],
]
SCALARS = [*(number(code) for _, code in ATLAS_TYPES[:11]), U32, BYTES]
BOUND = option(choice(24, I64, U64, F64, BYTES, I64))
ARRAY = record(
    256,
    name=(0, STRING),
    dtype=(16, U8),
    shape=(40, vec(U32)),
    dims=(56, vec(STRING)),
    chunk_shape=(72, vec(U32)),
    chunks=(
        88,
        vec(record(32, at=(0, vec(U32)), block=(16, U32), start=(20, U32), size=(24, U32))),
    ),
    fill=(104, option(choice(24, number("?"), I64, U64, F64, STRING, I64))),
    attrs=(136, vec(record(32, key=(0, U32), value=(8, choice(24, *SCALARS, *map(vec, SCALARS)))))),
    stats=(
        152,
        option(
            record(
                96,
                name=(0, STRING),
                min=(16, BOUND),
                max=(48, BOUND),
                null_count=(80, U64),
                row_count=(88, U64),
            )
        ),
    ),
)
BLOCK = record(
    56, id=(0, U32), start=(8, U64), size=(16, U64), plain=(24, U64), codec=(32, option(STRING))
)
FOOTER = record(
    56, version=(0, U32), blocks=(8, vec(BLOCK)), strings=(24, vec(STRING)), arrays=(40, vec(ARRAY))
)


def split_text(offsets, text, count):
    ends = np.frombuffer(offsets, "<u4", count + 1)
    return [text[start:end] for start, end in zip(ends[:-1], ends[1:], strict=True)]


def atlas_block(segment, block):
    data = segment[block["start"] : block["start"] + block["size"]]
    if block["codec"] == "lz4":
        data = pa.decompress(data[4:], block["plain"], "lz4_raw", asbytes=True)
    elif block["codec"]:
        data = unzstd(data)
    assert len(data) == block["plain"]
    return data


def atlas_values(array, blocks, fill):
    name, code = ATLAS_TYPES[array["dtype"]]
    values = np.full(array["shape"], (fill or 0) if code else "", code or object)
    assert [c["at"] for c in array["chunks"]] == sorted(c["at"] for c in array["chunks"])
    for chunk in array["chunks"]:
        steps = zip(chunk["at"], array["chunk_shape"], strict=True)
        part = values[(*(slice(i * n, (i + 1) * n) for i, n in steps), ...)]
        data = blocks[chunk["block"]][chunk["start"] : chunk["start"] + chunk["size"]]
        if code:
            cells = np.frombuffer(data, code)
        else:
            texts = split_text(data, data[4 * part.size + 4 :], part.size)
            assert 4 * part.size + 4 + sum(map(len, texts)) == len(data)
            cells = np.array([t.decode() if name == "string" else t for t in texts], object)
        part[...] = cells.reshape(part.shape)
    return values


def atlas_segment(segment):
    size, magic = struct.unpack("<Q4s", segment[-12:])
    footer = Archive(segment[-12 - size : -12]).root(FOOTER)
    assert (magic, footer["version"]) == (b"ARRF", 6)
    assert [block["id"] for block in footer["blocks"]] == list(range(len(footer["blocks"])))
    blocks, strings = [atlas_block(segment, b) for b in footer["blocks"]], footer["strings"]
    assert len(set(strings)) == len(strings)
    for array in footer["arrays"]:
        array["fill"] = array["fill"] and array["fill"][1]
        array["values"] = atlas_values(array, blocks, array["fill"])
        array["dtype"] = ATLAS_TYPES[array["dtype"]][0]
        array["attr_types"], attributes = {}, {}
        for item in array["attrs"]:
            (tag, value), key = item["value"], strings[item["key"]]
            kind = ATLAS_TYPES[tag % 13][0]
            if kind == "string":
                value = strings[value] if tag < 13 else [strings[i] for i in value]
            attributes[key] = value
            array["attr_types"][key] = kind if tag < 13 else {"list": [kind]}
        array["attrs"], stats = attributes, array["stats"]
        assert stats.pop("name") == array["name"]
        stats.update({bound: stats[bound][1] for bound in ("min", "max") if stats[bound]})
    return {array["name"]: array for array in footer["arrays"]}


def read_atlas(folder):
    """The datasets of a data.atlas in order, each with its name, attrs and arrays."""
    data = (folder / "data.atlas").read_bytes()
    assert data[:8] == b"ATLS\x08\0\0\0" and data[-8:] == b"\x08\0\0\0ATLS"
    (size,) = struct.unpack("<Q", data[-16:-8])
    footer = msgpack.unpackb(unzstd(data[-16 - size : -16]))
    version, _, _, names, types, schemas, places, datasets = footer
    assert version == 8 and len(dict(datasets)) == len(datasets)
    segments = {names[name]: atlas_segment(data[at : at + size]) for name, at, size in places}

    def declared(pairs):
        return {names[name]: types[kind] for name, kind in pairs}

    result = []
    for name, schema in datasets:
        array_types, attr_types, array_attr_types = schemas[schema]
        arrays = {array: segments[array][name] for array in declared(array_types)}
        own = segments["_datasets"][name] if attr_types else {"attrs": {}, "attr_types": {}}
        assert all(n and "/" not in n and n[0] != "_" for n in [name, *arrays])
        assert {key: array["dtype"] for key, array in arrays.items()} == declared(array_types)
        assert own["attr_types"] == declared(attr_types)
        for position, array in enumerate(arrays.values()):
            assert array["attr_types"] == declared(dict(array_attr_types).get(position, []))
        result.append({"name": name, "attrs": own["attrs"], "arrays": arrays})
    return result


def fx_hash(key):
    data, words = key.encode(), []
    for width in (8, 4, 2, 1):
        while len(data) >= width:
            words.append(int.from_bytes(data[:width], "little"))
            data = data[width:]
    state = 0
    for word in [*words, 0xFF]:
        state = ((state << 5 | state >> 59) ^ word) * 0x517CC1B727220A95 % 2**64
    return state


def look_up(table, capacity, key):
    """The numbers of the items that a probe for the key meets."""
    slots, control = np.frombuffer(table, "<u8", capacity)[::-1], table[8 * capacity :]
    state, mask = fx_hash(key), 2 ** (len(control) - 1).bit_length() - 1
    at, stride = state % capacity, 0
    while True:
        window = control[at : at + 16] if at < len(control) - 15 else b""
        yield from (slots[(at + i) % capacity] for i, c in enumerate(window) if c == state >> 57)
        if 0xFF in window:
            return
        stride += 16
        at = (at + stride) & mask


def table_of(value):
    item = record(16 + max(value[0], 8), key=(0, STRING), value=(16, value))

    def read(archive, at):
        count, capacity = archive.number("Q", at + 8), archive.number("Q", at + 16)
        if count:
            size = 8 * capacity + math.ceil(capacity / 16) * 16 + 15
            table = archive.follow(at + archive.number("q", at) - 8 * capacity, size, (1, 8, None))
        items = archive.follow(at + 24 + archive.number("q", at + 24), count, item)
        assert all(i in look_up(table, capacity, it["key"]) for i, it in enumerate(items))
        return {it["key"]: it["value"] for it in items}

    return 32, 8, read


BBF_CODES = [None, None, *"bhiqBHIQfdqqqq"]
REF = record(16, start=(0, U64), size=(8, U64))
PLAIN = record(64, values=(0, BYTES), length=(16, U64), valid=(24, option(BYTES)))
TEXT = record(64, text=(0, BYTES), offsets=(16, BYTES), length=(32, U64), valid=(40, option(BYTES)))


def bits(data, count):
    return np.unpackbits(np.frombuffer(data, "B"), count=count, bitorder="little").astype(bool)


def read_buffer(archive, at):
    tag = archive.data[at]
    if tag == 0:
        ends = np.frombuffer(BYTES[2](archive, at + 8), "<i4", archive.number("Q", at + 24))
        [runs] = archive.follow(at + 32 + archive.number("q", at + 32), 1, BUFFER)
        return np.repeat(np.array(runs, object), np.diff([0, *ends])).tolist()
    if tag == 1:
        return [None] * archive.number("Q", at + 8)
    it = (TEXT if tag == 17 else PLAIN)[2](archive, at + 8)
    count = it["length"]
    if tag == 17:
        cells = [text.decode() for text in split_text(it["offsets"], it["text"], count)]
    elif tag == 2:
        cells = bits(it["values"], count).tolist()
    else:
        cells = np.frombuffer(it["values"], BBF_CODES[tag - 1], count).tolist()
    valid = [True] * count if it["valid"] is None else bits(it["valid"], count)
    return [cell if is_valid else None for cell, is_valid in zip(cells, valid, strict=True)]


BUFFER = 72, 8, read_buffer
PACKED = record(56, codec=(0, U8), size=(32, U64), data=(40, BYTES))
DIMENSIONS = choice(24, None, vec(record(24, name=(0, STRING), size=(16, U64))))
GROUP = record(32, arrays=(0, vec(option(BUFFER))), dims=(16, vec(option(DIMENSIONS))))
COLUMN = record(
    24, groups=(0, vec(record(32, first=(0, U64), last=(8, U64), ref=(16, REF)))), count=(16, U64)
)
STATISTICS = record(
    296, null_count=(0, BUFFER), row_count=(72, BUFFER), min=(144, BUFFER), max=(216, BUFFER)
)
BBF_FOOTER = record(
    144,
    version=(0, STRING),
    schema=(16, table_of(U8)),
    columns=(48, table_of(REF)),
    indexes=(80, table_of(REF)),
    deleted=(112, BYTES),
    entries=(128, vec(record(32, name=(0, STRING)))),
)


def read_bbf(path):
    """The type code of each column, and the entries with their name, deleted, columns and stats."""
    data = path.read_bytes()
    assert data[:4] == data[-4:] == b"BBF1"

    def load(kind, start, size):
        is_raw, inner = Archive(data[start : start + size]).root(choice(64, PACKED, BYTES))
        if not is_raw:
            codec = "lz4_raw" if inner["codec"] else "zstd"
            inner = pa.decompress(inner["data"], inner["size"], codec, asbytes=True)
        return Archive(inner).root(kind)

    (size,) = struct.unpack("<Q", data[-12:-4])
    footer = load(BBF_FOOTER, len(data) - 12 - size, size)
    entries = [
        {**entry, "deleted": bool(deleted), "columns": {}, "stats": {}}
        for entry, deleted in zip(footer["entries"], footer["deleted"], strict=True)
    ]
    for name in footer["schema"]:
        column = load(COLUMN, **footer["columns"][name])
        assert column["count"] == len(column["groups"])
        for place in column["groups"]:
            group, covered = (
                load(GROUP, **place["ref"]),
                entries[place["first"] : place["last"] + 1],
            )
            for entry, values, dims in zip(covered, group["arrays"], group["dims"], strict=True):
                if values is not None:
                    sizes = [[d["name"], d["size"]] for d in dims and dims[1] or []]
                    assert name not in entry["columns"]
                    assert len(values) == math.prod(size for _, size in sizes)
                    entry["columns"][name] = {"dims": sizes, "values": values}
    for ref in footer["indexes"].values():
        index = load(record(48, count=(8, U64), columns=(16, table_of(REF))), **ref)
        assert index["count"] == len(entries)
        for name, place in index["columns"].items():
            statistics = load(STATISTICS, **place)
            for number_, entry in enumerate(entries):
                entry["stats"][name] = {key: cells[number_] for key, cells in statistics.items()}
    return footer["schema"], entries
