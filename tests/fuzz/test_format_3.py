import pytest

from tests.fuzz.format_3 import TARGETS, fuzzed_shop

CASES = 4


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    with fuzzed_shop(tmp_path_factory.mktemp("fuzz")) as own:
        yield own


@pytest.mark.parametrize("target", TARGETS)
def test_a_harmed_file_gives_an_answer_or_a_clear_error(shop, target):
    assert all(shop.run(target, case) for case in range(CASES))
