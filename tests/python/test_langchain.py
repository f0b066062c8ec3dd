"""The LangChain vector store: LangChain's own suite, and the filters, scores and concurrency that it leaves out."""

import asyncio
import os
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import pytest_socket
from langchain_core.documents import Document
from langchain_core.embeddings import DeterministicFakeEmbedding, Embeddings
from langchain_core.indexing import InMemoryRecordManager, index
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_tests.integration_tests import VectorStoreIntegrationTests
from langsmith import tracing_context
from package_support import code_blocks, python

import ecp
from ecp.langchain import EcpVectorStore

FAKE = DeterministicFakeEmbedding(size=8)
METRICS = ["cosine", "l2", "ip"]


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    """Turns tracing off, here and in child processes, and allows no socket but those of asyncio's own loop."""
    for name in [name for name in os.environ if name.startswith(("LANGCHAIN_", "LANGSMITH_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    pytest_socket.disable_socket(allow_unix_socket=True)
    with tracing_context(enabled=False):
        yield
    pytest_socket.enable_socket()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store.ecp"


class Angles(Embeddings):
    """Embeds a number of degrees as the point at that angle on a circle."""

    def __init__(self, radius=1):
        self.radius = radius

    def embed_query(self, text):
        angle = np.radians(float(text))
        return [self.radius * np.cos(angle), self.radius * np.sin(angle)]

    def embed_documents(self, texts):
        return list(map(self.embed_query, texts))


def passing(store, filter):
    return sorted(document.id for document in store.similarity_search("0", k=1000, filter=filter))


class TestStandardSuite(VectorStoreIntegrationTests):
    @pytest.fixture
    def vectorstore(self, path):
        return EcpVectorStore(path, self.get_embeddings())


VALUES = [
    1,
    1.5,
    "1",
    True,
    None,
    "",
    "NA",
    "2024-01-05",
    2**53 + 1,
    2**70,
    [],
    ["a", 1, 2.5, None],
    {"b": {"c": [{}]}},
]
KEYS = ["x", "x:text", "x:float", "", "metadata", "page_content", "id", "*", "a, b", "é\n"]


@pytest.mark.parametrize("batch", [1, len(VALUES)])
def test_any_json_comes_back_as_it_was(path, batch):
    documents = [
        Document(repr(value), id=str(n), metadata=dict.fromkeys(KEYS, value)) for n, value in enumerate(VALUES)
    ]
    for start in range(0, len(documents), batch):
        EcpVectorStore(path, FAKE).add_documents(documents[start : start + batch])
    store = EcpVectorStore(path, FAKE)
    assert repr(store.get_by_ids([document.id for document in documents])) == repr(documents)
    assert (ecp.open(path).dim, store.similarity_search("1.5", k=1)) == (8, [documents[1]])
    for key in KEYS:
        for value, ids in [
            (1, ["0", "11"]),
            ("1", ["2"]),
            (True, ["3"]),
            ("NA", ["6"]),
            (2**53 + 1, ["8"]),
            (2**53, []),
        ]:
            assert passing(store, {key: value}) == ids, (key, value)


def test_filters_pass_what_python_would(path):
    rng = random.Random(1)
    choices = [1, 2, 2.5, 3, "a", "b", True, None, ["a", "c"], [2, 5], []]
    metadatas = [{"v": rng.choice(choices), "o": {"n": n % 3}} if n % 7 else {} for n in range(80)]
    store = EcpVectorStore.from_texts(list(map(str, range(80))), FAKE, metadatas, ids=list(range(80)), path=path)

    def is_number(value):
        return type(value) in (int, float)

    for filter, test in [
        ({}, lambda v, n: True),
        ({"v": "a"}, lambda v, n: v in ("a", ["a", "c"])),
        ({"v": {"$ne": 2}}, lambda v, n: v not in (2, [2, 5])),
        ({"v": {"$in": ["b", 2.5, None]}}, lambda v, n: v in ("b", 2.5, None)),
        ({"v": {"$nin": []}, "o.n": 1}, lambda v, n: n == 1),
        ({"v": {"$gt": 1, "$lte": 2.5}}, lambda v, n: is_number(v) and 1 < v <= 2.5),
        ({"v": {"$gte": "b"}}, lambda v, n: v == "b"),
        ({"v": {"$contains": "a"}}, lambda v, n: v == ["a", "c"]),
        ({"v": {"$exists": False}, "o": {"$exists": True}}, lambda v, n: v is None and n is not None),
        ({"$or": [{"v": True}, {"$not": {"o.n": {"$lt": 2}}}]}, lambda v, n: v is True or n not in (0, 1)),
        ({"unknown": 1}, lambda v, n: False),
        ("o.n=2", lambda v, n: n == 2),
        (ecp.Filter.le("o.n", 1), lambda v, n: n in (0, 1)),
    ]:
        rows = [
            row for row, metadata in enumerate(metadatas) if test(metadata.get("v"), metadata.get("o", {}).get("n"))
        ]
        assert passing(store, filter) == sorted(map(str, rows)), filter
    for filter in [{"v": {"$like": "a"}}, {"v": ["a"]}, {"v": {"$in": "ab"}}, {"$nor": []}, {"o": {}}, lambda _: True]:
        with pytest.raises((TypeError, ValueError)):
            store.delete(filter=filter)
    store.delete(filter={"o.n": {"$exists": True}})
    assert passing(store, None) == sorted(map(str, range(0, 80, 7)))


def test_a_replaced_document_loses_its_old_keys(path):
    path.mkdir()
    store = EcpVectorStore.from_texts(["old"], FAKE, [{"secret": True}], ids=["a"], path=path)
    store.add_texts(["first", "last"], ids=["a", "a"])
    assert (passing(store, {"secret": True}), store.get_by_ids(["a"])) == ([], [Document("last", id="a")])


@pytest.mark.parametrize("radius", [1, 7])
@pytest.mark.parametrize("metric", METRICS)
async def test_relevance_is_the_cosine_under_every_metric(path, metric, radius):
    texts = ["0", "30", "60", "90", "180"]
    store = EcpVectorStore.from_texts(texts, Angles(radius), path=path, metric=metric)
    for found in (
        store.similarity_search_with_relevance_scores("0", k=5),
        await EcpVectorStore(path, Angles(radius)).asimilarity_search_with_relevance_scores("0", k=5),
    ):
        assert [document.page_content for document, _ in found] == texts
        assert [score for _, score in found] == pytest.approx([1, 0.75**0.5, 0.5, 0, 0], abs=1e-5)
    retriever = store.as_retriever(search_type="similarity_score_threshold", search_kwargs={"score_threshold": 0.6})
    assert [document.page_content for document in retriever.invoke("0")] == ["0", "30"]


@pytest.mark.parametrize("metric", METRICS)
async def test_mmr_chooses_as_langchain_s_own_store_does(path, metric):
    texts = [str(angle) for angle in (1, 2, 3, 5, -41, 47, 80, -100, 170)]
    documents = [Document(text, id=text, metadata={"odd": int(text) % 2}) for text in texts]
    ours = EcpVectorStore.from_documents(documents, Angles(), path=path, metric=metric)
    theirs = InMemoryVectorStore.from_documents(documents, Angles())
    for weight in (0.1, 0.4, 1):
        options = {"k": 3, "fetch_k": 7, "lambda_mult": weight}
        assert ours.max_marginal_relevance_search("0", **options) == theirs.max_marginal_relevance_search(
            "0", **options
        )
    found = await ours.amax_marginal_relevance_search("0", k=2, fetch_k=5, lambda_mult=0.3, filter={"odd": 1})
    assert [document.id for document in found] == ["1", "47"]


async def test_concurrent_first_adds_all_land(path):
    shared = EcpVectorStore(path, FAKE)

    def add(n):
        store = shared if n % 2 else EcpVectorStore(path, FAKE)
        store.add_texts([str(n)], [{"n": str(n) if n % 3 else n}], ids=[str(n)])
        assert passing(store, {"n": {"$in": [n, str(n)]}}) == [str(n)]

    with ThreadPoolExecutor(12) as pool:
        list(pool.map(add, range(12)))
    await asyncio.gather(*(shared.aadd_texts([str(n)], ids=[str(n)]) for n in range(12, 20)))
    assert passing(shared, None) == sorted(map(str, range(20)))


def test_langchain_s_indexing_replaces_a_changed_source(path):
    store, records = EcpVectorStore(path, FAKE), InMemoryRecordManager("test")
    for text in ("old", "new"):
        documents = [Document(text, metadata={"source": "a"})]
        index(documents, records, store, cleanup="incremental", source_id_key="source", key_encoder="sha256")
    assert [document.page_content for document in store.similarity_search("old")] == ["new"]


def test_mistakes_are_refused_and_change_nothing(path, build):
    store = EcpVectorStore.from_texts(["a"], FAKE, ids=["a"], path=path)
    for mistake, message in [
        (lambda: store.add_texts(["b"], [{"at": object()}]), "must be JSON"),
        (lambda: store.add_texts(["b"], ids=["b", "c"]), "1 texts, but 2 ids"),
        (store.delete, "give ids or a filter"),
        (lambda: EcpVectorStore(path, Angles()).add_texts(["1"], ids=["a"]), "dimensions"),
        (lambda: EcpVectorStore(path, FAKE, metric="l2"), "has the metric cosine"),
        (lambda: EcpVectorStore(build(np.eye(8)).path, FAKE), "not made by EcpVectorStore"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            mistake()
    store.delete([])
    assert store.similarity_search("a") == [Document("a", id="a")]


def test_the_page_runs(tmp_path):
    python("\n".join(code_blocks("langchain.md", "python")), cwd=tmp_path)
    assert len(ecp.open(tmp_path / "notes.ecp")) == 1
