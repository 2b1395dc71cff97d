import pytest

from tests.lab.spoofs.judging import early_id


@pytest.fixture(scope="session")
def victim(recorded):
    """An id in the first slice of `recorded`, so that a whole shard is retrained."""
    return early_id(recorded)
