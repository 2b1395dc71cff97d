import numpy as np
import pytest

from poul.data import Options
from poul.data.tables.attribute import read_attribute
from tests.runs import cli

COUNT, WIDTH = 2400, 300


def write_data(planted):
    """The label is a group XOR a sign. The attribute is that group, or else unrelated to the inputs."""
    random = np.random.default_rng(0)
    group, sign, unrelated = random.integers(2, size=(3, COUNT))
    x = random.normal(size=(COUNT, WIDTH))
    x[:, :4] += 4 * group[:, None]
    x[:, 4:8] += 4 * sign[:, None]
    np.savez("data.npz", x=x.astype(np.float32), y=group ^ sign, group=group if planted else unrelated)


@pytest.mark.parametrize("planted", [True, False])
def test_the_study_finds_overlearning_only_where_it_is(planted, tmp_path):
    write_data(planted)
    found = cli("study", "overlearning", "data.npz", "--sensitive", "group", "--plot", "o.svg", "--json")
    rows = {row["name"]: row for row in found["rows"]}
    assert found["learnt"] == rows["uncensored"]["leaks"] == rows["raw inputs"]["leaks"] == planted
    assert not rows["true label alone"]["leaks"] and rows["uncensored"]["task"]["low"] > 0.7
    assert planted or not any(row["leaks"] for row in found["rows"])
    assert (
        rows["information-theoretic"]["attribute"]["value"] < rows["uncensored"]["attribute"]["value"]
        or not planted
    )
    assert "<svg" in (tmp_path / "o.svg").read_text()


@pytest.mark.parametrize("planted", [True, False])
def test_the_probe_finds_it_only_where_it_is(planted, tmp_path):
    write_data(planted)
    (tmp_path / "narrow.py").write_text(
        "from torch import nn\n"
        "def net(shape, outputs):\n"
        "    return nn.Sequential(nn.Linear(shape[0], 16), nn.ReLU(), nn.Linear(16, outputs))\n"
    )
    cli(
        "record",
        "data.npz",
        "--out",
        "run",
        "--model",
        "narrow:net",
        "--shards",
        1,
        "--slices",
        1,
        "--lr",
        0.01,
    )
    found = cli("probe", "run", "data.npz", "--sensitive", "group", "--plot", "p.png", "--json")
    assert [layer["name"] for layer in found["layers"]] == ["0", "1", "2"]
    assert found["layers"][1]["learnt"] == any(layer["leaks"] for layer in found["layers"]) == planted
    assert (found["inputs"]["low"] > 0.9) == planted and found["guess"]["value"] < 0.55
    assert "no array 'age'" in cli("probe", "run", "data.npz", "--sensitive", "age", code=2).stderr


def test_an_attribute_is_read_as_people_type_it(tmp_path):
    (tmp_path / "t.csv").write_text(
        "\ufeffx;Sex\r\n1; Male\r\n2;female\r\n\r\n3;NA\r\n4;male\r\n", newline=""
    )
    assert read_attribute(tmp_path / "t.csv", "sex", Options()).codes.tolist() == [1, 0, -1, 1]
