"""Sorts keyword options into the groups that several calls share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from . import _native

INPUT = ("dataset", "ids", "attrs", "ids_file", "skip_invalid", "on_duplicate")
INDEX = ("metric", "store", "leaf_size", "levels", "leaders", "centroids", "seed", "force")
RESOURCES = ("threads", "memory", "temp_dir", "progress")


def split(options: Mapping[str, Any], *groups: tuple[str, ...]) -> list[dict[str, Any]]:
    """The options of each group. One that is in no group is an error."""
    known = [name for group in groups for name in group]
    for name in options:
        if name not in known:
            raise TypeError(f"unknown option {name!r}; use one of: {', '.join(known)}")
    return [{name: options[name] for name in group if name in options} for group in groups]


def job(resources: Mapping[str, Any]) -> _native.Job:
    """A job that, unless told otherwise, shows progress where someone is watching."""
    return _native.Job(**{"progress": "auto", **split(resources, RESOURCES)[0]})
