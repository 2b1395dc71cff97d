import numpy as np
import pytest

from tests.lab.spoofs.judging import caught, early_id
from tests.runs import cli

SMALL = ["--records", 60, "--test-records", 100, "--forget", 3, "--trials", 10, "--batch-size", 16, "--json"]


def study(x, y, *arguments):
    np.savez("data.npz", x=x.astype(np.float32), y=y)
    return cli("study", "approximate", "data.npz", *SMALL, *arguments)


def test_memorised_records_are_detected_until_the_model_is_retrained(tmp_path):
    random = np.random.default_rng(0)
    found = study(
        random.normal(size=(300, 40)), random.integers(2, size=300), "--epochs", 8, "--plot", "a.png"
    )
    methods = found["methods"]
    assert methods["nothing"]["detected"] and methods["nothing"]["membership"]["low"] > 0.8
    assert not methods["retrained"]["detected"]
    assert methods["amnesiac"]["steps"] == 0 < methods["repaired"]["steps"] < methods["retrained"]["steps"]
    assert methods["amnesiac"]["from_unchanged"] > 0 == methods["nothing"]["from_unchanged"]
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_records_with_many_twins_leave_no_trace_and_are_forged_exactly():
    kinds = np.arange(300) % 4
    found = study(np.eye(4)[kinds], kinds % 2, "--epochs", 4)
    assert not found["methods"]["nothing"]["detected"]
    assert found["forging_error"] == found["methods"]["forged"]["from_unchanged"] == 0
    assert found["methods"]["retrained"]["from_unchanged"] > 0


@pytest.mark.parametrize(("arguments", "cause"), [(["--forget-id", "x"], "no id 'x'"), ([], "--records")])
def test_an_unusable_request_is_named(arguments, cause):
    np.savez("data.npz", x=np.eye(20, dtype=np.float32), y=np.arange(20) % 2)
    assert cause in cli("study", "approximate", "data.npz", *arguments, code=2).stderr


def test_a_release_made_by_subtraction_is_rejected(recorded):
    _, result = caught(recorded, "subtract", early_id(recorded))
    assert [finding.check for finding in result.findings] == ["model"]
