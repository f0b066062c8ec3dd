"""Sorts keyword options into the groups that `_types` declares."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any, cast
from urllib.parse import urlsplit

from . import _native
from ._types import Path, RemoteOptions, Resources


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


def remote(options: Mapping[str, Any]) -> RemoteOptions:
    """Those of the options that say how to reach a URL."""
    chosen: Any = {name: options[name] for name in RemoteOptions.__annotations__ if options.get(name) is not None}
    return cast(RemoteOptions, chosen)


def public(options: Mapping[str, Any]) -> dict[str, Any]:
    """The same options without the storage options that are keys or tokens, for a pickle."""
    if not options.get("storage_options"):
        return dict(options)
    secret = re.compile("(aws_)?(access_key_id|key|secret_access_key|secret|session_token|token)", re.IGNORECASE)
    kept = {name: value for name, value in options["storage_options"].items() if not secret.fullmatch(name)}
    return {**options, "storage_options": kept}


def is_url(path: Path) -> bool:
    return re.match("[A-Za-z0-9]{2,}://", os.fsdecode(path)) is not None


def public_url(path: Path) -> Path:
    """A web server's URL without its user, password and query. Any other path stays as it is."""
    if not re.match("https?://", os.fsdecode(path), re.IGNORECASE):
        return path
    url = urlsplit(os.fsdecode(path))
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"
