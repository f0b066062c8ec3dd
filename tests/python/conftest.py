import itertools

import pytest


@pytest.fixture
def build(tmp_path):
    """`ecp.build`, into a new folder each time."""
    import ecp

    numbers = itertools.count()
    return lambda vectors, **options: ecp.build(vectors, tmp_path / f"{next(numbers)}.ecp", **options)
