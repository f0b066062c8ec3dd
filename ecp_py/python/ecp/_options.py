"""Sorts keyword options into the groups that `_types` declares."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from . import _native
from ._types import Resources


def split(options: Mapping[str, Any], *groups: type) -> list[Any]:
    """A dict of the options of each group. One that is in no group is an error."""
    known = [name for group in groups for name in group.__annotations__]
    for name in options:
        if name not in known:
            raise TypeError(f"unknown option {name!r}; use one of: {', '.join(known)}")
    return [{name: options[name] for name in group.__annotations__ if name in options} for group in groups]


def job(resources: Mapping[str, Any]) -> _native.JobOptions:
    """A job that, unless told otherwise, shows progress where someone is watching."""
    return _native.JobOptions(**{"progress": "auto", **split(resources, Resources)[0]})
