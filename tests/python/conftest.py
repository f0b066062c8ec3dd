import itertools
import os

import bucket_server
import pytest


@pytest.fixture
def build(tmp_path):
    """`ecp.build`, into a new folder each time."""
    import ecp

    numbers = itertools.count()
    return lambda vectors, **options: ecp.build(vectors, tmp_path / f"{next(numbers)}.ecp", **options)


@pytest.fixture(scope="session", autouse=True)
def starting_weed(request):
    """SeaweedFS, if any test needs it. It starts while the earlier tests run."""
    is_needed = any("weed" in test.fixturenames for test in request.session.items)
    program = bucket_server.find_weed() if is_needed else None
    server = program and bucket_server.Weed(program)
    yield server
    if server:
        server.stop()


@pytest.fixture(scope="session")
def weed(starting_weed):
    if starting_weed is None:
        missing = pytest.fail if os.environ.get("ECP_REQUIRE_S3") else pytest.skip
        missing("SeaweedFS is missing: `micromamba create -p ~/.cache/ecp-seaweedfs -c conda-forge seaweedfs`")
    starting_weed.await_writes()
    return starting_weed


@pytest.fixture
def bucket(weed, monkeypatch, tmp_path):
    """An empty `bucket_server.Bucket`. The environment leads to it and nowhere else, and work spills to `tmp_path`."""
    for variable in list(filter(bucket_server.is_ambient, os.environ)):
        monkeypatch.delenv(variable)
    monkeypatch.chdir(tmp_path)
    with bucket_server.Bucket(weed) as served:
        for variable, value in served.env.items():
            monkeypatch.setenv(variable, value)
        yield served
