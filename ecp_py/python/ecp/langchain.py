"""A LangChain vector store that keeps its documents in an ecp index."""

from __future__ import annotations

import asyncio
import json
import os
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Literal, Self, TypeAlias

import numpy as np

try:
    from langchain_core.documents import Document
    from langchain_core.embeddings import Embeddings
    from langchain_core.vectorstores import VectorStore
    from langchain_core.vectorstores.utils import maximal_marginal_relevance
except ModuleNotFoundError:
    raise ModuleNotFoundError("ecp.langchain needs LangChain; run pip install 'ecp-index[langchain]'") from None

from ._build import create
from ._index import Index, Rows
from ._metadata import METADATA, TEXT, Schema
from ._native import Filter, LockedError
from ._options import is_url, public, public_url
from ._types import Path, Size
from ._writer import LOCK_PAUSE, IndexWriter

__all__ = ["EcpVectorStore"]

_Filter: TypeAlias = Mapping[str, Any] | str | Filter | None


def _document(id: str, text: str, metadata: str) -> Document:
    return Document(id=id, page_content=text, metadata=json.loads(metadata))


def _schema(index: Index) -> Schema:
    return Schema(dict(index._attributes()))


def _as_json(metadata: dict[str, Any]) -> str:
    try:
        return json.dumps(metadata, ensure_ascii=False, separators=(",", ":"))
    except TypeError as error:
        raise TypeError(f"metadata must be JSON: {error}; convert it to text or a number") from None


def _relevance(metric: str, distance: float, square: float = 1) -> float:
    """The cosine, held within 0 and 1, if the row is as long as the query, whose squared length is `square`."""
    similarity = {"cosine": 1 - distance, "l2": 1 - distance / (2 * square), "ip": -distance / square}[metric]
    return min(1.0, max(0.0, similarity))


class EcpVectorStore(VectorStore):
    """Documents, their metadata and their vectors, in the index at `path`. The first add makes the index.

    Threads and processes can share a path: each change is one commit, and each read sees the newest.

    Args:
        metric: "cosine", "l2" or "ip". The default is the index's own, and "cosine" for a new one.
        memory: a cap for reading, and one for each change.
        timeout: the seconds for which a change waits for other writers.
        storage_options: how to reach a `path` that is an `s3://` URL.
    """

    def __init__(
        self,
        path: Path,
        embedding: Embeddings,
        *,
        metric: Literal["l2", "ip", "cosine"] | None = None,
        memory: Size | None = None,
        timeout: float = 600,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        if metric not in (None, "l2", "ip", "cosine"):
            raise ValueError(f"unknown metric {metric!r}; use one of: l2, ip, cosine")
        self._path, self._embedding, self._metric = path if is_url(path) else os.path.abspath(path), embedding, metric
        self._storage_options = storage_options
        self._memory, self._timeout = memory, timeout
        self._index: Index | None = None
        self._newest()

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds no key, and no query of a URL."""
        options = public({"storage_options": self._storage_options})["storage_options"]
        return {**vars(self), "_path": public_url(self._path), "_storage_options": options}

    @classmethod
    def from_texts(
        cls,
        texts: list[str],
        embedding: Embeddings,
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: list[str] | None = None,
        **options: Any,
    ) -> Self:
        """Opens the store at `path=`, with any other options of the constructor, and adds the texts."""
        store = cls(embedding=embedding, **options)
        store.add_texts(texts, metadatas, ids=ids)
        return store

    @property
    def embeddings(self) -> Embeddings:
        return self._embedding

    def _newest(self) -> Index | None:
        """The index at its newest commit, if there is one yet."""
        if self._index is not None:
            self._index.refresh()
            return self._index
        try:
            if not is_url(self._path) and not os.listdir(self._path):
                return None
            index = Index(self._path, memory=self._memory, storage_options=self._storage_options)
        except FileNotFoundError:
            return None
        if any(_schema(index).types.get(name) != "text" for name in (TEXT, METADATA)):
            raise ValueError(f"{index.path}: the index was not made by EcpVectorStore; choose another path")
        if self._metric not in (None, index.metric):
            raise ValueError(
                f"{index.path}: the index has the metric {index.metric}; leave out metric={self._metric!r}"
            )
        self._index = index
        return index

    def _created(self, dim: int) -> Index:
        """The index, which is made if there is none. Another writer may be making it too."""
        deadline = time.monotonic() + self._timeout
        while (index := self._newest()) is None:
            try:
                attrs = {TEXT: "text", METADATA: "text"}
                create(
                    self._path, dim, metric=self._metric or "cosine", attrs=attrs, storage_options=self._storage_options
                )
            except LockedError:
                if time.monotonic() >= deadline:
                    raise
                time.sleep(LOCK_PAUSE)
            except (ValueError, OSError):
                if self._newest() is None:
                    raise
        return index

    @contextmanager
    def _changing(self, index: Index) -> Iterator[tuple[IndexWriter, Schema]]:
        with index._one_commit({"memory": self._memory, "timeout": self._timeout}) as writer:
            # With the lock held, no other writer can give a new key's name to another type.
            index.refresh()
            yield writer, _schema(index)

    def add_texts(
        self,
        texts: Iterable[str],
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: Sequence[str | None] | None = None,
        **_: Any,
    ) -> list[str]:
        """Adds the texts in one commit. A document whose id is already stored is replaced whole."""
        texts = list(texts)
        for name, given in (("metadatas", metadatas), ("ids", ids)):
            if given and len(given) != len(texts):
                raise ValueError(f"there are {len(texts)} texts, but {len(given)} {name}; give one for each")
        if not texts:
            return []
        keys = [str(uuid.uuid4() if id is None else id) for id in ids or [None] * len(texts)]
        stored = [_as_json(metadata or {}) for metadata in metadatas or [{}] * len(texts)]
        vectors = np.asarray(self._embedding.embed_documents(texts), np.float32)
        with self._changing(self._created(vectors.shape[-1])) as (writer, schema):
            columns = schema.columns([json.loads(metadata) for metadata in stored])
            # A replaced row would keep the attributes of keys that its document has lost.
            writer.delete(keys)
            writer.add(vectors, ids=keys, attrs={TEXT: texts, METADATA: stored, **columns}, on_duplicate="last")
        return keys

    def delete(self, ids: list[str] | None = None, *, filter: _Filter = None) -> bool:  # type: ignore[override]
        """Deletes the documents that have these ids and pass the filter. Ids that the store lacks are ignored."""
        if ids is None and filter is None:
            raise ValueError("give ids or a filter; filter={} deletes every document")
        if (index := self._newest()) is not None:
            with self._changing(index) as (writer, schema):
                writer.delete(ids, where=self._where(schema, filter))
        return True

    @staticmethod
    def _where(schema: Schema, filter: _Filter) -> str | Filter | None:
        if filter is None or isinstance(filter, str | Filter):
            return filter
        if not isinstance(filter, Mapping):
            raise TypeError(f"filter must be a dict such as {{'lang': 'en'}}, a condition or a Filter, not {filter!r}")
        return schema.filter(filter)

    def _rows(self, ids: Iterable[str]) -> dict[str, Rows]:
        rows = {}
        if (index := self._newest()) is not None:
            for id in ids:
                with suppress(KeyError):
                    rows[id] = index.get(id)
        return rows

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        """The documents with these ids, leaving out any that the store lacks."""
        return [_document(row.ids, row.attrs[TEXT], row.attrs[METADATA]) for row in self._rows(ids).values()]

    def similarity_search_with_score_by_vector(
        self, embedding: list[float], k: int = 4, *, filter: _Filter = None, **options: Any
    ) -> list[tuple[Document, float]]:
        """The nearest documents and their distances. It takes the options of `Index.search`, such as `recall`."""
        index = self._newest()
        if index is None or k == 0 or len(index) == 0:
            return []
        while True:
            schema = _schema(index)
            hits = index.search(embedding, k, where=self._where(schema, filter), fields=[TEXT, METADATA], **options)
            # Another thread may have brought an attribute that the filter should have tested.
            if schema == _schema(index):
                documents = map(_document, hits.ids, hits.fields[TEXT], hits.fields[METADATA])
                return list(zip(documents, hits.distances.tolist(), strict=True))

    def similarity_search_with_score(self, query: str, k: int = 4, **options: Any) -> list[tuple[Document, float]]:
        """The nearest documents and their distances. Smaller is nearer, for every metric."""
        return self.similarity_search_with_score_by_vector(self._embedding.embed_query(query), k, **options)

    def similarity_search_by_vector(self, embedding: list[float], k: int = 4, **options: Any) -> list[Document]:
        return [document for document, _ in self.similarity_search_with_score_by_vector(embedding, k, **options)]

    def similarity_search(self, query: str, k: int = 4, **options: Any) -> list[Document]:
        return self.similarity_search_by_vector(self._embedding.embed_query(query), k, **options)

    def _select_relevance_score_fn(self) -> Callable[..., float]:
        index = self._newest()
        metric = (self._metric or "cosine") if index is None else index.metric
        return lambda *measures: _relevance(metric, *measures)

    def _similarity_search_with_relevance_scores(
        self, query: str, k: int = 4, **options: Any
    ) -> list[tuple[Document, float]]:
        embedding = self._embedding.embed_query(query)
        found = self.similarity_search_with_score_by_vector(embedding, k, **options)
        relevance, square = self._select_relevance_score_fn(), float(np.dot(embedding, embedding)) or 1.0
        return [(document, relevance(distance, square)) for document, distance in found]

    async def _asimilarity_search_with_relevance_scores(
        self, query: str, k: int = 4, **options: Any
    ) -> list[tuple[Document, float]]:
        return await asyncio.to_thread(self._similarity_search_with_relevance_scores, query, k, **options)

    def max_marginal_relevance_search_by_vector(
        self, embedding: list[float], k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **options: Any
    ) -> list[Document]:
        """`k` of the `fetch_k` nearest documents, chosen to be near the query but unlike one another."""
        near = self.similarity_search_by_vector(embedding, max(k, fetch_k), **options)
        rows = self._rows(str(document.id) for document in near)
        near = [document for document in near if document.id in rows]
        vectors = [row.vectors.tolist() for row in rows.values()]
        return [near[place] for place in maximal_marginal_relevance(np.asarray(embedding), vectors, lambda_mult, k)]

    def max_marginal_relevance_search(
        self, query: str, k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **options: Any
    ) -> list[Document]:
        embedding = self._embedding.embed_query(query)
        return self.max_marginal_relevance_search_by_vector(embedding, k, fetch_k, lambda_mult, **options)
