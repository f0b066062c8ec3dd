#!/usr/bin/env python3
"""Checks that the Rust source has the shape that ARCHITECTURE.md gives it.

Usage: imports.py [MODULE...]

A module of ecp_core imports nothing from a later row of that page's table of modules. No files of a crate import one
another in a circle. The modules of the index reach their files through `storage`, never through `std::fs`.
With names of modules or crates, only their faults are shown.

An import counts against the file that defines the item, whatever re-exports lie between. A re-export is an import
only if its own file uses the name. Tests may import anything.
"""

import re
import sys
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CORE = "ecp_core"
CRATES = (CORE, "ecp_cli", "ecp_py")
FIRST_MODULE_OF_THE_INDEX = "store"
# These write the user's own files, which are no part of an index.
MAY_USE_FILES = {"evaluate", "export"}

NOT_CODE = re.compile(
    r"""//[^\n]*|/\*.*?\*/|\bb?r(\#*)".*?"\1|"(?:\\.|[^"\\])*"|'(?:\\.[^']*|[^'\\])'""",
    re.DOTALL,
)
MOD = re.compile(r"((?:#\[[^\]]*\]\s*)*)(?:pub(?:\([^)]*\))?\s+)?\bmod\s+(\w+)\s*([;{])")
USE = re.compile(r"(\bpub(?:\([^)]*\))?\s+)?\buse\s+([^;]+);")
INLINE_PATH = re.compile(r"(?<![\w:.])\w+(?:::\w+)*")
TEST_ONLY = re.compile(r"cfg\((?:all\()?test\b")

Names = tuple[str, ...]
Graph = dict[Path, dict[Path, str]]


@dataclass
class Module:
    """A file, or a `mod` block inside one."""

    file: Path
    parent: "Module | None"
    top: str
    children: dict[str, "Module"] = field(default_factory=dict)
    aliases: dict[str, Names] = field(default_factory=dict)
    imports: list[Names] = field(default_factory=list)
    reexports: list[Names] = field(default_factory=list)

    def walk(self) -> Iterator["Module"]:
        yield self
        for child in self.children.values():
            yield from child.walk()

    def resolve(self, path: Names) -> "Module | None":
        """The module that defines what `path` names here, or None if another crate does."""
        first, rest = path[0], path[1:]
        if first == "crate":
            return self.parent.resolve(path) if self.parent else self.enter(rest)
        if first in ("self", "super") or first in self.children or first in self.aliases:
            return self.enter(path)
        return None

    def enter(self, path: Names) -> "Module | None":
        if not path:
            return self
        first, rest = path[0], path[1:]
        if first == "self":
            return self.enter(rest)
        if first == "super":
            return self.parent.enter(rest) if self.parent else None
        # A function may have the name of the module that it comes from, as `verify::verify` has.
        if first in self.children and (rest or first not in self.aliases):
            return self.children[first].enter(rest)
        target = self.aliases.get(first)
        if target is None or target == (first,):
            return self
        return self.resolve(target + rest) if target[0] != first or first in self.children else None


def use_tree(text: str) -> Iterator[tuple[str, Names]]:
    """Each name that a `use` brings into scope, with its path."""
    prefixes: list[Names] = [()]
    for leaf, mark in re.findall(r"([^{},]*)([{},]|$)", text):
        spelled, _, alias = leaf.strip().partition(" as ")
        path = prefixes[-1] + tuple(re.findall(r"\w+|\*", spelled))
        if mark == "{":
            prefixes.append(path)
        elif spelled:
            path = path[:-1] if path[-1] == "self" else path
            yield alias or path[-1], path
        if mark == "}":
            prefixes.pop()


def block_end(code: str, start: int) -> int:
    """Where the block ends whose `{` stands just before `start`."""
    depth = 1
    for brace in re.compile("[{}]").finditer(code, start):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return brace.end()
    return len(code)


def read(module: Module, folder: Path, code: str | None = None) -> Module:
    """Fills in `module` and its children, whose files are in `folder`."""
    if code is None:
        code = NOT_CODE.sub(" ", module.file.read_text())
    while found := MOD.search(code):
        attributes, name, mark = found.groups()
        end = block_end(code, found.end()) if mark == "{" else found.end()
        body = code[found.end() : end] if mark == "{" else None
        code = code[: found.start()] + code[end:]
        if not TEST_ONLY.search(attributes):
            file = next(filter(Path.exists, (folder / f"{name}.rs", folder / name / "mod.rs")), module.file)
            child = Module(file if body is None else module.file, module, module.top if module.parent else name)
            module.children[name] = read(child, folder / name, body)
    for public, tree in USE.findall(code):
        for name, path in use_tree(tree):
            module.aliases[name] = path
            (module.reexports if public else module.imports).append(path)
    module.imports += [tuple(path.split("::")) for path in set(INLINE_PATH.findall(USE.sub(" ", code)))]
    # A lone word is a variable or a keyword, unless a `use` has brought it in.
    module.imports = sorted(path for path in module.imports if len(path) > 1 or path[0] in module.aliases)
    return module


def layers() -> dict[str, int]:
    """For each module of ecp_core, its row in the table whose first column is headed "modules"."""
    table = (ROOT / "ARCHITECTURE.md").read_text().partition("\n| modules |")[2].partition("\n\n")[0]
    cells = [line.split("|")[1] for line in table.splitlines()[2:]]
    return {name: row for row, cell in enumerate(cells) for name in re.findall(r"`(\w+)`", cell)}


def short(file: Path) -> str:
    return str(file.relative_to(ROOT))


def layer_faults(core: Module) -> Iterator[tuple[set[str], str]]:
    """Each fault, with the modules that it concerns."""
    row = layers()
    modules = {name for name, child in core.children.items() if child.file != core.file}
    for name in sorted(modules ^ row.keys()):
        yield {name}, f"ARCHITECTURE.md and lib.rs disagree on whether there is a module `{name}`"
    for module in core.walk():
        if module.top not in row:
            continue
        upward: dict[Path, str] = {}
        for path in module.imports + module.reexports:
            target = module.resolve(path)
            if target and row.get(target.top, 0) > row[module.top]:
                upward.setdefault(target.file, "::".join(path))
        for file, name in upward.items():
            yield {module.top}, f"{short(module.file)}: imports upward, {name} of {short(file)}"
        of_the_index = row[module.top] >= row[FIRST_MODULE_OF_THE_INDEX] and module.top not in MAY_USE_FILES
        if of_the_index and any(path[:2] == ("std", "fs") for path in module.imports):
            yield {module.top}, f"{short(module.file)}: uses std::fs, where it should go through storage"


def shortest_circle(graph: Graph, start: Path) -> list[Path]:
    queue, seen = deque([[start]]), set()
    while queue:
        way = queue.popleft()
        for file in graph[way[-1]]:
            if file == start:
                return way
            if file not in seen:
                seen.add(file)
                queue.append([*way, file])
    return []


def circles(crate: Module) -> Iterator[tuple[set[str], str]]:
    """The shortest circle through each file that is in one, with the modules that it concerns."""
    graph: Graph = {module.file: {} for module in crate.walk()}
    tops = {module.file: module.top for module in crate.walk()}
    for module in crate.walk():
        for path in module.imports:
            target = module.resolve(path)
            if target and target.file != module.file:
                graph[module.file].setdefault(target.file, path[-1])
    shown = set()
    for start in sorted(graph):
        circle = shortest_circle(graph, start)
        if circle and frozenset(circle) not in shown:
            shown.add(frozenset(circle))
            steps = (f"\n    {short(a)} takes {graph[a][b]} from {short(b)}" for a, b in pairwise([*circle, start]))
            yield {tops[file] for file in circle}, "a circle:" + "".join(steps)


def main(wanted: set[str]) -> int:
    faults = []
    for name in CRATES:
        source = ROOT / name / "src"
        crate = read(Module(source / "lib.rs", None, name), source)
        found = [*(layer_faults(crate) if name == CORE else ()), *circles(crate)]
        faults += [text for modules, text in found if not wanted or wanted & {name, *modules}]
    print(*faults, f"{len(faults)} faults", sep="\n")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main(set(sys.argv[1:])))
