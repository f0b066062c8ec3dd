"""The Python package's names are those of its reference, and its calls take paths and URLs alike."""

import re
from pathlib import Path

import numpy as np
import pytest
from package_support import REPO, clustered

import ecp

ROWS = clustered(60, 4)


def public_names(owner):
    return {name for name in getattr(owner, "_fields", dir(owner)) if not name.startswith("_")}


def test_the_reference_lists_exactly_the_public_names():
    section = (REPO / "docs/python.md").read_text().split("## Every public name\n")[1].split("\n## ")[0]
    listed = {}
    for owner, cell in re.findall(r"^\| `([\w.]+)` \|(.*)\|$", section, re.MULTILINE):
        listed[owner] = set(re.findall(r"`(\w+)`", cell))
    classes = [getattr(ecp, name) for name in ecp.__all__ if name[0].isupper() and not name.endswith("Error")]
    offered = {"ecp": set(ecp.__all__), "ecp.distributed": set(ecp.distributed.__all__)}
    offered |= {"ecp.langchain": set(ecp.langchain.__all__)}
    assert listed == offered | {owner.__name__: public_names(owner) for owner in classes}


@pytest.mark.parametrize("queries", ["q.npy", Path("q.npy"), ["q.npy"], ["what do bees make?"]])
def test_text_or_a_path_as_a_query_is_refused_with_the_way_forward(build, queries):
    index = build(ROWS)
    for search in (index.search, index.cursor):
        with pytest.raises(TypeError, match=r"embed text with your model, and load a file first"):
            search(queries)


def test_an_iterator_of_paths_is_refused_with_the_way_forward(build, tmp_path):
    np.save(tmp_path / "rows.npy", ROWS)
    with pytest.raises(TypeError, match=r"sorted\(paths\)"):
        build(tmp_path.glob("*.npy"))
    assert len(build(sorted(tmp_path.glob("*.npy")))) == 60


@pytest.fixture
def options(bucket, monkeypatch):
    """The only way into the bucket: the environment still leads to it, but with a wrong key."""
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    return bucket.options


def test_a_langchain_store_writes_with_its_own_storage_options(bucket, options):
    embedding = pytest.importorskip("langchain_core.embeddings").DeterministicFakeEmbedding(size=4)
    store = ecp.langchain.EcpVectorStore(bucket.url("notes.ecp"), embedding, storage_options=options)
    store.add_texts(["one", "two"], ids=["a", "b"])
    store.delete(["a"])
    assert [document.id for document in store.similarity_search("one")] == ["b"]


def test_centroids_and_queries_to_calibrate_on_are_read_with_the_storage_options(bucket, options):
    np.save("some.npy", ROWS[:5])
    bucket.put("some.npy", Path("some.npy").read_bytes())
    index = ecp.build(ROWS, "local.ecp", centroids=bucket.url("some.npy"), storage_options=options)
    assert index.info()["leaders"] == "given"
    with index.writer() as writer:
        writer.calibrate(bucket.url("some.npy"))
    assert index.info()["calibration"]["stored_queries"] == 5
