#!/usr/bin/env python3
"""Checks that ecp_core still offers every item of the released Rust API, with the same signature.

Usage: api.py RUSTDOC_JSON [--print]

released-api.txt is what `--print` gave for the commit that it names. An item may go or change only if a table of
breaks in the newest section of CHANGELOG.md names it in backticks, as `Index::search`, beside its upgrade step.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
# Auto traits that a program can name on stable Rust, and so depend on.
AUTO_TRAITS = {"Send", "Sync", "Unpin", "UnwindSafe", "RefUnwindSafe"}
# What rustdoc records of a type or a bound that no caller can tell.
UNSEEN = {"id", "is_synthetic", "modifier", "abi", "has_body", "value", "expr", "is_literal"}
# Kinds of type that must be told apart. Other keys only give rustdoc's output its structure.
MARKS = {
    "borrowed_ref": "&",
    "slice": "slice",
    "tuple": "tuple",
    "impl_trait": "impl",
    "dyn_trait": "dyn",
    "output": "->",
}


def spell(node: Any) -> str:
    """A type, a signature or generics, as words."""
    if isinstance(node, list):
        return ", ".join(filter(None, map(spell, node)))
    if not isinstance(node, dict):
        return "" if node is None else str(node)
    words = []
    for key, value in sorted(node.items(), key=lambda pair: (pair[0] in ("args", "output"), pair[0])):
        if key in UNSEEN or value in (None, False, []):
            continue
        if key == "inputs":
            value = [argument[1] if isinstance(argument, list) else argument for argument in value]
        inner = value.rsplit("::")[-1] if key == "path" else key.removeprefix("is_") if value is True else spell(value)
        if inner:
            words.append(f"{MARKS.get(key, '')}({inner})" if key in MARKS or key in ("args", "inputs") else inner)
    return " ".join(words)


def lines(index: dict[str, Any], id: int, path: str) -> Iterator[str]:
    """A line for the item, and for each of its members and trait implementations."""
    item = index.get(str(id))
    if item is None:
        yield f"{path}: re-export"
        return
    ((kind, inner),) = item["inner"].items()

    def members(ids: list[int | None]) -> Iterator[str]:
        for member in (index[str(id)] for id in ids if str(id) in index):
            yield from lines(index, member["id"], f"{path}::{member['name']}")

    if kind == "module":
        for member in (index[str(id)] for id in inner["items"]):
            use = member["inner"].get("use", member)
            yield from lines(index, use["id"], use["name"])
    elif kind in ("struct", "variant", "enum", "trait"):
        shape = inner.get("kind", inner)
        shape = next(iter(shape.values())) if kind in ("struct", "variant") and isinstance(shape, dict) else shape
        if isinstance(shape, dict):
            ids = shape.get("fields") or shape.get("variants") or shape.get("items") or []
            hidden = shape.get("has_stripped_fields") or shape.get("has_stripped_variants")
        else:
            ids, hidden = (shape, None in shape) if isinstance(shape, list) else ([], False)
        # Callers may build, match or implement all of a closed item, so that even a new member breaks them.
        closed = not hidden and "non_exhaustive" not in str(item["attrs"])
        yield f"{path}: {kind} {spell(inner.get('generics'))}".strip()
        if closed:
            yield f"{path}: exactly {len(ids)} members"
        yield from members(ids)
        for block in (index[str(id)]["inner"]["impl"] for id in inner.get("impls", inner.get("implementations", []))):
            if block["trait"] is None:
                yield from members(block["items"])
            elif block["blanket_impl"] or block["is_negative"]:
                continue
            elif not block["is_synthetic"] or spell(block["trait"]) in AUTO_TRAITS:
                yield f"{path}: impl {spell(block['trait'])} for {spell(block['for'])}"
    else:
        yield f"{path}: {kind} {spell(inner)}"


def main() -> int:
    crate = json.loads(Path(sys.argv[1]).read_text())
    today = set(lines(crate["index"], crate["root"], ""))
    if sys.argv[2:] == ["--print"]:
        print(*sorted(today), sep="\n")
        return 0
    released = [line for line in (HERE / "released-api.txt").read_text().splitlines() if not line.startswith("#")]
    newest = (HERE.parent / "CHANGELOG.md").read_text().split("\n## ")[1]
    breaks = "".join(line for line in newest.splitlines() if line.startswith("|"))
    broken = [line for line in released if line not in today and f"`{line.split(': ')[0]}`" not in breaks]
    for line in broken:
        print(f"gone or changed, with no upgrade step in CHANGELOG.md: {line}")
    print(f"{len(released) - len(broken)} of {len(released)} released items are kept")
    return int(bool(broken))


if __name__ == "__main__":
    sys.exit(main())
