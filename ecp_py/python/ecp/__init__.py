"""Build and search on-disk indexes of embeddings.

    index = ecp.build(vectors, "emb.ecp", metric="cosine")
    hits = ecp.open("emb.ecp").search(queries, k=10)
    hits.ids, hits.distances

`ecp.distributed` spreads a build or a batch search over a cluster, and `ecp.langchain` has a vector store.
"""

# The `ecp` command imports this package, so nothing here imports numpy, or anything else slow, until it is used.
from __future__ import annotations

from typing import TYPE_CHECKING

from . import _native
from ._build import build, create, open
from ._faiss import from_faiss
from ._index import Index, Rows, verify
from ._native import CorruptError, Cursor, Duplicates, Filter, Hits, LockedError, RowBatch, Scan
from ._sync import sync
from ._writer import IndexWriter

__version__ = _native.VERSION
__all__ = [
    "CorruptError",
    "Cursor",
    "Duplicates",
    "Filter",
    "Hits",
    "Index",
    "IndexWriter",
    "LockedError",
    "RowBatch",
    "Rows",
    "Scan",
    "build",
    "create",
    "from_faiss",
    "open",
    "sync",
    "verify",
]

if TYPE_CHECKING:
    from . import distributed as distributed
    from . import langchain as langchain
else:

    def __getattr__(name: str) -> object:
        if name not in ("distributed", "langchain"):
            raise AttributeError(f"module 'ecp' has no attribute {name!r}")
        import importlib

        return importlib.import_module(f"ecp.{name}")
