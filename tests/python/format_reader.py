"""A reader of indexes that is written from docs/format.md alone. It uses no code of ecp.

It asserts whatever the page promises, so an index that it reads is one that the page describes.
"""

import json
import zlib
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
from xxhash import xxh3_64_intdigest as xxh3

READER_FEATURES = {"hamming", "in_place", "rounded_rows"}
DTYPES = {"f64": "f8", "f32": "f4", "f16": "f2", "bf16": "u2", "u8": "u1", "i8": "i1"}
NO_ROW = NULL_ITEM = 2**32 - 1
NO_TILE = 2**64 - 1
SLOTS = 16
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def ceil_div(a, b):
    return -(-a // b)


def span(run):
    return range(run["start"], run["end"])


def key_of(value):
    return xxh3(value.encode()) if isinstance(value, str) else value * 0x9E3779B97F4A7C15 % 2**64


def widen(values, dtype):
    return (values.astype("u4") << 16).view("f4") if dtype == "bf16" else values.astype("f4")


def hadamard(size):
    return np.ones((1, 1)) if size == 1 else np.kron([[1, 1], [1, -1]], hadamard(size // 2))


def rotation_shape(width):
    """The number of rounds, and the values that each transforms."""
    size = 1 << width.bit_length() - 1
    return 2 if size == width else 3, size


def rotation(width, factors):
    """The matrix by which a row is multiplied on the right."""
    rows, size = np.eye(width), factors.shape[1]
    for number, signs in enumerate(factors):
        if number == 2:
            count = 16 * (width // 32)
            low, high = slice(0, count), slice(width // 2, width // 2 + count)
            a, b = rows[:, low].copy(), rows[:, high].copy()
            rows[:, low], rows[:, high] = (a + b) / 2**0.5, (a - b) / 2**0.5
        window = slice(width - size, width) if number == 1 else slice(0, size)
        rows[:, window] = rows[:, window] * signs @ hadamard(size)
    return rows


def unpack_numbers(stored, dim, bits):
    blocks, start = [], 0
    for first in range(0, dim, 64):
        count = min(64, dim - first)
        plane = ceil_div(count, 4)
        runs = [stored[:, start + run * plane :][:, :plane] for run in range(bits // 2)]
        planes = [run & (2**bits - 1) for run in runs]
        if bits == 4:
            planes += [run >> 4 for run in runs]
        if bits == 6:
            planes.append(sum(run >> 6 << 2 * number for number, run in enumerate(runs)))
        blocks.append(np.hstack(planes)[:, :count])
        start += plane * bits // 2
    assert start + 16 == stored.shape[1]
    return np.hstack(blocks)


def unround(stored, rounding):
    dim, bits = rounding["dim"], rounding["bits"]
    words = stored[:, -16:].copy().view("<u4")
    step, factor = (words[:, :2] & 0xFFFFFF00).view("f4").T[:, :, None]
    origins = np.array([[0] * dim, *rounding["origins"]])[words[:, 0] & 0xFF]
    points = origins + step * (unpack_numbers(stored, dim, bits) - (2**bits - 1) / 2)
    lengths = np.linalg.norm(points, axis=1)
    inverse = words[:, 2].copy().view("f4")
    assert np.allclose((inverse * lengths)[inverse != 0], 1, atol=1e-4)
    if dim >= 16:
        rounds, size = rotation_shape(dim)
        signs = [-1 if xxh3(number.to_bytes(8, "little")) % 2 else 1 for number in range(rounds * size)]
        points = points @ rotation(dim, np.reshape(signs, (rounds, size)) / size**0.5).T
    return factor * points


def list_items(data, kind):
    items = []
    while data:
        length, data = int.from_bytes(data[:4], "little"), data[4:]
        if length == NULL_ITEM:
            items.append(None)
            continue
        item, data = data[:length], data[length:]
        items.append(item.decode() if kind == "text[]" else int.from_bytes(item, "little", signed=True))
    return items


def roaring_rows(data):
    """The members of a bitmap in the portable Roaring format."""
    cookie = int.from_bytes(data[:2], "little")
    if cookie == 12347:
        count = int.from_bytes(data[2:4], "little") + 1
        start = 4 + ceil_div(count, 8)
        has_runs = np.unpackbits(np.frombuffer(data[4:start], "u1"), bitorder="little")
    else:
        assert cookie == 12346
        count, start = int.from_bytes(data[4:8], "little"), 8
        has_runs = [False] * count
    headers = np.frombuffer(data, "<u2", 2 * count, start).reshape(-1, 2).tolist()
    start += (8 if cookie == 12346 or count >= 4 else 4) * count
    rows = []
    for (high, last), runs in zip(headers, has_runs[:count], strict=True):
        if runs:
            pairs = np.frombuffer(data, "<u2", 2 * int.from_bytes(data[start : start + 2], "little"), start + 2)
            lows = [low for first, more in pairs.reshape(-1, 2).tolist() for low in range(first, first + more + 1)]
            start += 2 + pairs.nbytes
        elif last < 4096:
            lows = np.frombuffer(data, "<u2", last + 1, start).tolist()
            start += 2 * len(lows)
        else:
            lows = np.flatnonzero(np.unpackbits(np.frombuffer(data, "u1", 8192, start), bitorder="little")).tolist()
            start += 8192
        rows += [high << 16 | low for low in lows]
    return rows


class Codes:
    """The filled slots of some blocks: for each, its block, `b`, bias, scale and row."""

    def __init__(self, blocks, width):
        size = (2 if width <= 192 else 1) * width // 8
        assert blocks.shape[1] == SLOTS * size + 192
        codes = blocks[:, : SLOTS * size].reshape(-1, size, SLOTS).transpose(0, 2, 1).reshape(-1, size)
        bits = np.unpackbits(codes, axis=1, bitorder="little").astype("f8")
        b = 2 * bits[:, :width] - 1
        if width <= 192:
            b += bits[:, width:] - 0.5
        words = blocks[:, SLOTS * size :].copy().view("<u4").reshape(-1, 3, SLOTS)
        bias, scale, row = words.transpose(1, 0, 2).reshape(3, -1)
        filled = row != NO_ROW
        assert (bias[~filled].view("f4") == np.inf).all()
        self.block, self.b, self.row = np.flatnonzero(filled) // SLOTS, b[filled], row[filled]
        self.bias, self.scale = bias[filled].view("f4"), scale[filled].view("f4")
        self.second = scale[filled] % 2 == 1

    def estimates(self, query, base):
        """`base` is the query's squared distance from what each code is against, or the key of a link's owner."""
        return base + self.bias - self.scale * (self.b @ query)


class Space:
    def __init__(self, values, metric, dim):
        self.metric, self.width = metric, 32 * ceil_div(dim, 32)
        rounds, size = rotation_shape(self.width)
        head, self.origin, factors, rest = np.split(values.astype("f8"), np.cumsum([2, self.width, rounds * size]))
        self.scale, self.row_length = head
        self.rotation = rotation(self.width, factors.reshape(rounds, size))
        self.bound = rest.item() if len(rest) else None

    def place(self, rows):
        rows = np.pad(rows.astype("f8"), ((0, 0), (0, self.width - rows.shape[1])))
        if self.metric == "cosine":
            lengths = np.linalg.norm(rows, axis=1, keepdims=True)
            rows /= np.where(lengths, lengths, 1)
        return (rows * self.scale - self.origin) @ self.rotation

    def place_query(self, query):
        if self.metric == "ip":
            query = query / np.linalg.norm(query) * self.row_length / self.scale
        return self.place(query[None])[0]

    def lifts(self, rows):
        squares = (rows.astype("f8") ** 2).sum(axis=1)
        return self.scale**2 * {"ip": -squares, "cosine": squares == 0}.get(self.metric, 0 * squares)


class Tree:
    def __init__(self, arrays, width):
        self.children = [range(first, first + count) for first, count in arrays["links"].tolist()]
        self.step, self.anchor, self.lift, self.spread = arrays["factors"].astype("f8").T
        self.branches, self.leaves = len(self.children), len(self.step) - len(self.children)
        self.parents, self.positions = np.zeros(len(self.step), int), np.zeros((len(self.step), width))
        runs = sorted(self.children, key=lambda children: children.start >= self.branches)
        assert [node for children in runs for node in children] == list(range(1, len(self.step)))
        for parent, children in enumerate(self.children):
            assert children.start >= self.branches or children.stop <= self.branches
            self.parents[children] = parent
            offsets = self.step[children, None] * arrays["offsets"][children]
            self.positions[children] = self.positions[parent] + offsets
        self.codes = Codes(arrays["codes"], width)
        self.given, self.labels = arrays.get("given"), arrays.get("labels", np.arange(self.leaves))


class Reader:
    def __init__(self, path):
        self.path = Path(path)
        text = (self.path / "zarr.json").read_text()
        attributes = json.loads(text)["attributes"]
        start = text.index('"ecp":') + len('"ecp":')
        self.manifest, end = json.JSONDecoder().raw_decode(text, start)
        assert zlib.crc32(text[start:end].encode()) == attributes["ecp_crc32"], "the manifest is damaged"
        assert self.manifest["format_version"] in (1, 2)
        assert set(self.manifest.get("reader_features", [])) <= READER_FEATURES
        self.stored = sum(len(span(part["rows"])) for part in self.manifest["parts"])
        dead = [row for unit in self.manifest["deleted"] for row in self.row_set(self.unit(unit), "rows")]
        self.live = np.setdiff1d(np.arange(self.stored), dead)
        assert len(self.live) + len(dead) == self.stored

    def unit(self, unit):
        if unit is None:
            return {}
        folder = self.path / unit["name"]
        assert json.loads((folder / "zarr.json").read_text())["attributes"] == unit
        return {name: self.array(folder / name, entry) for name, entry in unit["arrays"].items()}

    def array(self, folder, entry):
        described = (folder / "zarr.json").read_bytes()
        assert zlib.crc32(described) == entry["crc32"], f"{folder} is damaged"
        shape = [entry["rows"], entry["columns"]] if "columns" in entry else [entry["rows"]]
        data = (folder / ("c" + ".0" * len(shape))).read_bytes()
        dtype = np.dtype(entry["dtype"]).newbyteorder("<")
        row_bytes = dtype.itemsize * entry.get("columns", 1)
        size = entry["rows"] * row_bytes
        chunk_rows = max(1, ceil_div(entry["rows"], max(1, ceil_div(size, 2**20))))
        chunks, chunk_bytes = max(1, ceil_div(entry["rows"], chunk_rows)), chunk_rows * row_bytes
        places = np.frombuffer(data[-16 * chunks :], "<u8").reshape(-1, 2)
        assert places.tolist() == [[chunk * chunk_bytes, chunk_bytes] for chunk in range(chunks)]
        assert not any(data[size : chunks * chunk_bytes])
        if "block_bytes" in entry:
            covered, block = data[:size], entry["block_bytes"]
            sums = (np.frombuffer(data[chunks * chunk_bytes : -16 * chunks], "<u4") ^ entry["crc32"]).tolist()
        else:
            covered, block, sums = data, 2**21, json.loads(described)["attributes"]["crc32"]
        found = [zlib.crc32(covered[start : start + block]) for start in range(0, len(covered), block)]
        assert found == sums, f"{folder} is damaged"
        return np.frombuffer(data[:size], dtype).reshape(shape)

    def row_set(self, arrays, name):
        rows = arrays[name].tolist()
        assert rows == sorted(set(rows))
        if f"{name}_bitmap" in arrays:
            assert roaring_rows(arrays[f"{name}_bitmap"].tobytes()) == rows
        return rows

    def vectors(self):
        """Every stored row, as floats. Under `hamming` they are 0 and 1."""
        manifest = self.manifest
        if not manifest["parts"]:
            return np.empty((0, manifest["dim"]), "f4")
        stored = np.concatenate([self.part(part) for part in manifest["parts"]])
        if "rounding" in manifest:
            return unround(stored, manifest["rounding"])
        if manifest["metric"] == "hamming":
            bits = np.unpackbits(stored.view("u1") ^ (128 if manifest["dtype"] == "i8" else 0), axis=1)
            assert not bits[self.live, manifest["dim"] :].any()
            return bits[:, : manifest["dim"]].astype("f4")
        return widen(stored, manifest["dtype"])

    def part(self, part):
        arrays, rows = self.unit(part["unit"]), span(part["rows"])
        stored = arrays["vectors"] if "vectors" in arrays else self.source_rows()[arrays.get("places", rows)]
        assert len(stored) == len(rows)
        assert not np.isin(arrays.get("rows", []), self.live).any()
        if "sums" in arrays:
            for row in np.intersect1d(self.live, rows) - rows.start:
                assert zlib.crc32(stored[row].tobytes()) == arrays["sums"][row], "a row has changed in its file"
        return stored

    def source_rows(self):
        arrays = self.unit(self.manifest["source"])
        runs = json.loads(arrays["files"].tobytes())["runs"]
        return np.concatenate([self.run_rows(run, arrays.get("offsets")) for run in runs])

    def run_rows(self, run, offsets):
        path = next(path for path in (self.path / run["relative"], Path(run["path"])) if path.exists())
        tiling, dtype, dim = run["tiling"], self.manifest["dtype"], self.manifest["dim"]
        values = np.dtype(DTYPES[run["values"]]).newbyteorder(">" if tiling.get("big_endian") else "<")
        across = ceil_div(dim, tiling["width"])

        def tile_row(row, column):
            down, within = divmod(row, tiling["height"])
            where, file = run["offsets"], path
            start = where["one"] if "one" in where else int(offsets[where["listed"] + down * across + column])
            if start == NO_TILE:
                return np.zeros(tiling["width"], values)
            if chunks := tiling.get("chunks"):
                tiles = chunks["tiles"]
                file = path / f"{chunks['prefix']}{down // tiles[0]}{chunks['separator']}{column // tiles[1]}"
            return np.fromfile(file, values, tiling["width"], offset=start + within * tiling["stride"])

        rows = [np.concatenate([tile_row(row, tile) for tile in range(across)]) for row in span(tiling["rows"])]
        rows = np.array(rows)[:, :dim]
        return (rows if run["values"] == dtype else widen(rows, run["values"])).astype(DTYPES[dtype])

    def ids(self):
        """The id of every stored row."""
        ids = []
        for table in self.manifest["tables"]:
            if table["first_id"] is not None:
                ids += range(table["first_id"], table["first_id"] + len(span(table["rows"])))
                continue
            arrays = self.unit(table["unit"])
            own = self.values(arrays, "ids", self.manifest["id_kind"])
            assert arrays["lookup"].tolist() == sorted([key_of(id), row] for row, id in enumerate(own))
            ids += own
        return ids

    def attributes(self):
        """For each attribute, its value in every stored row."""
        columns = {attribute["name"]: [None] * self.stored for attribute in self.manifest["attributes"]}
        for table in self.manifest["tables"]:
            dropped = table.get("dropped", [])
            numbers = [number for number in range(len(columns) + len(dropped)) if number not in dropped]
            for place, unit in enumerate([table["unit"], *table.get("updates", [])]):
                arrays = self.unit(unit)
                for number, attribute in zip(numbers, self.manifest["attributes"], strict=False):
                    name = f"attr{number}"
                    if place and f"{name}_rows" not in arrays:
                        continue
                    rows = self.row_set(arrays, f"{name}_rows") if place else span(table["rows"])
                    values = self.values(arrays, name, attribute["type"]) if name in arrays else [None] * len(rows)
                    if f"{name}_postings" in arrays:
                        self.check_postings(arrays, name, rows, values)
                    for row, value in zip(rows, values, strict=True):
                        columns[attribute["name"]][row] = value
        return columns

    def values(self, arrays, name, kind):
        values = arrays[name].tolist()
        if kind in ("text", "text[]", "int[]"):
            text = arrays[f"{name}_text"].tobytes()
            values = [text[start:end] for start, end in zip([0, *values], values, strict=False)]
            if name != "ids":
                assert arrays[f"{name}_hashes"].tolist() == [xxh3(value) % 2**32 for value in values]
            values = [value.decode() if kind == "text" else list_items(value, kind) for value in values]
        elif kind == "bool":
            values = [bool(value) for value in values]
        elif kind == "float":
            values = [None if np.isnan(value) else value for value in values]
        elif kind == "time":
            values = [EPOCH + timedelta(seconds=seconds, microseconds=nanos / 1000) for seconds, nanos in values]
        valid = arrays.get(f"{name}_valid", [1] * len(values))
        return [value if present else None for value, present in zip(values, valid, strict=True)]

    def check_postings(self, arrays, name, rows, values):
        items = ((row, value if isinstance(value, list) else [value]) for row, value in zip(rows, values, strict=True))
        pairs = sorted({(key_of(item), row) for row, value in items for item in value if item is not None})
        assert arrays[f"{name}_postings"].tolist() == [row for _, row in pairs]
        ends = {key: place + 1 for place, (key, _) in enumerate(pairs)}
        assert [(key, word // 2) for key, word in arrays[f"{name}_keys"].tolist()] == list(ends.items())

    def files(self):
        tables = (self.unit(table["unit"]) for table in self.manifest["tables"])
        return [file for arrays in tables if "files" in arrays for file in json.loads(arrays["files"].tobytes())]

    def model(self):
        arrays = self.unit(self.manifest["model"]["unit"])
        space = Space(arrays["space"], self.manifest["metric"], self.manifest["dim"])
        return space, Tree(arrays, space.width)

    def lists(self, width):
        """The leaf and the codes of each list."""
        for segment in self.manifest["segments"]:
            arrays, end = self.unit(segment["unit"]), 0
            for leaf, first_block, count, firsts in arrays["lists"].tolist():
                assert first_block == end
                end += ceil_div(count, SLOTS)
                codes = Codes(arrays["codes"][first_block:end], width)
                assert (len(codes.row), (~codes.second).sum()) == (count, firsts)
                assert set(codes.row.tolist()) <= set(span(segment["rows"]))
                yield leaf, codes
            assert end == len(arrays["codes"])

    def links(self, width):
        """The codes of all links. The block of each is the row that owns it."""
        return Codes(np.concatenate([self.unit(run["unit"])["links"] for run in self.manifest["links"]]), width)
