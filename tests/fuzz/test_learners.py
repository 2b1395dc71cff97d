import pytest

from tests.fuzz.learners import KINDS, TARGETS, Case


@pytest.mark.parametrize("target", TARGETS)
def test_a_harmed_file_is_used_or_refused(tmp_path, target):
    outcomes = {Case(tmp_path, target, number).run() for number in range(2 * len(KINDS))}
    assert outcomes - {"refused"}, "no case got past the parser"
