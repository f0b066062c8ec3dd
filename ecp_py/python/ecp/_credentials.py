"""Gives tasks the storage options of their call, and keeps the keys among those out of what is sent to a worker."""

from __future__ import annotations

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from . import _options
from ._types import RemoteOptions

# The storage options of the calls that are running in this process, as JSON, by their tokens.
_LENT: dict[str, str] = {}


@dataclass(frozen=True)
class Credentials:
    """What a task carries."""

    public: dict[str, Any]
    # The name under which this process, and those that it starts, find the keys. None if the call was given none.
    token: str | None

    def options(self) -> dict[str, Any]:
        whole = self.token and (_LENT.get(self.token) or os.environ.get(self.token))
        return {**self.public, "storage_options": json.loads(whole)} if whole else self.public


@contextmanager
def lent(remote: RemoteOptions) -> Iterator[tuple[Credentials, dict[str, str]]]:
    """The credentials for the tasks of a call, and the environment variables for the processes that it starts."""
    public, token = _options.public(remote), f"ECP_CALL_{uuid.uuid4().hex}"
    if public == remote:
        yield Credentials(dict(remote), None), {}
        return
    _LENT[token] = json.dumps(dict(remote["storage_options"] or {}), default=str)
    try:
        yield Credentials(public, token), {token: _LENT[token]}
    finally:
        del _LENT[token]
