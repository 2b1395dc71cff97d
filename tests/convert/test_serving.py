"""onnxruntime and LightGBM give poul's predictions."""

import json
import subprocess
import sys
from pathlib import Path

import lightgbm
import numpy as np
import onnx
import onnxruntime
import pandas
import pyarrow
import pytest
from safetensors.numpy import load_file

import poul
from poul.convert.conversions import convert_to_file
from poul.convert.encoder_2 import Encoder
from poul.data import Options, Schema, from_arrays, read
from poul.engine.model import read_model
from poul.learners.table import family_of, predictor_of
from poul.protocol.layout import Field, Layout
from tests.convert.tables import TARGETS, TREES, predictions, rows, train
from tests.engine.network.support import TOKENS, Transformer
from tests.places import ROOT
from tests.runs import cli

UNSEEN = rows(1000, 200, towns=120)
NETWORK = {"shards": 3, "slices": 1, "epochs": 2, "batch_size": 32, "lr": 0.01}
WITHOUT_POUL = """
import json, sys
sys.modules.update(dict.fromkeys(["poul", "verifier", "torch", "sklearn", "pandas"]))
import lightgbm, onnxruntime
from poul_encoder import Encoder
rows = json.load(sys.stdin)
served = [onnxruntime.InferenceSession(f).run(None, Encoder(f)(rows))[0] for f in ("mlp.onnx", "trees.onnx")]
served.append(lightgbm.Booster(model_file="trees.txt").predict(Encoder("trees.txt")(rows)))
print(json.dumps([answers.tolist() for answers in served]))
"""


def written(run, target):
    model = read_model(run)
    conversion = family_of(model.plan).targets[target]
    path = Path(conversion.replace("/", "."))
    path.write_bytes(convert_to_file(model, conversion))
    return path


def by_onnx(run, table):
    path = written(run, "onnx")
    onnx.checker.check_model(path, full_check=True)
    return onnxruntime.InferenceSession(path).run(None, Encoder(path)(table))[0]


def booster_and_matrix(run, table):
    path = written(run, "lightgbm")
    return lightgbm.Booster(model_file=path), Encoder(path)(table)


def agree(served, expected):
    assert served.shape == expected.shape and np.ptp(expected, axis=0).max() > 1e-3
    np.testing.assert_allclose(served, expected, rtol=0, atol=1e-5)


def test_raw_columns_are_served_where_poul_cannot_be_imported():
    trees = train("trees", "multiclass", text=True, shards=2, averaging="scores", **TREES).path
    mlp = train("mlp", "multiclass", text=True, **NETWORK).path
    for run, target, out in (
        (mlp, "onnx", "mlp.onnx"),
        (trees, "onnx", "trees.onnx"),
        (trees, "lightgbm", "trees.txt"),
    ):
        cli("convert", run / "model.safetensors", "--to", target, "--out", f"served/{out}")
    command = [sys.executable, "-c", WITHOUT_POUL]
    done = subprocess.run(command, input=json.dumps(UNSEEN), cwd="served", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for run, served in zip((mlp, trees, trees), json.loads(done.stdout), strict=True):
        agree(np.array(served), predictions(run, UNSEEN))


@pytest.mark.parametrize("task", TARGETS)
def test_trees(task):
    settings = (
        {"shards": 3, "vote_weights": "size", "averaging": "scores"}
        if task in ("binary", "regression")
        else {}
    )
    run = train("run", task, **TREES | settings).path
    expected = predictions(run, UNSEEN)
    agree(by_onnx(run, UNSEEN), expected)
    booster, matrix = booster_and_matrix(run, UNSEEN)
    agree(booster.predict(matrix).reshape(len(UNSEEN), -1), expected[:, 1:] if task == "binary" else expected)


@pytest.mark.parametrize("task", ["binary", "multiclass", "multilabel", "waiting"])
def test_only_onnx_can_average_the_answers_of_shards(task):
    objective = {"objective": "tweedie"} if task == "waiting" else {}
    run = train("run", task, shards=3, vote_weights="size", **TREES | objective).path
    np.testing.assert_allclose(by_onnx(run, UNSEEN), predictions(run, UNSEEN), rtol=1e-5, atol=1e-5)
    assert (
        "convert it to ONNX" in cli("convert", run, "--to", "lightgbm", "--out", "model.txt", code=2).stderr
    )


def test_lightgbm_serves_an_objective_with_a_logarithmic_link():
    run = train("run", "waiting", objective="gamma", **TREES).path
    booster, matrix = booster_and_matrix(run, UNSEEN)
    np.testing.assert_allclose(booster.predict(matrix), predictions(run, UNSEEN)[:, 0], rtol=1e-5)


def test_true_and_false_are_served_as_1_and_0():
    frame = pandas.DataFrame({"member": np.arange(80) % 2 == 1, "y": np.arange(80) % 2 * 0.5})
    poul.Run.create("run", data=frame, targets="y", num_iterations=1, learning_rate=1).train()
    for table in (frame, frame.astype(float)):
        assert by_onnx(Path("run"), table)[:, 0] == pytest.approx(frame.y, abs=0.05)
        booster, matrix = booster_and_matrix(Path("run"), table)
        assert booster.predict(matrix) == pytest.approx(frame.y, abs=0.05)


def test_a_network_is_served_with_them_too():
    frame = pandas.DataFrame({"member": np.arange(80) % 2 == 1, "y": np.arange(80) % 2 * 0.5})
    poul.Run.create("run", data=frame, targets="y", epochs=20, lr=0.01).train()
    assert by_onnx(Path("run"), frame.astype(float))[:, 0] == pytest.approx(frame.y, abs=0.05)


def test_lightgbm_takes_no_raw_frame():
    run = train("run", "binary", **TREES).path
    booster, matrix = booster_and_matrix(run, UNSEEN)
    frame = pandas.DataFrame(matrix[:, 3::-1], columns=booster.feature_name()[3::-1])
    for raw in (frame, frame.to_numpy(), frame.assign(id=0), frame.astype({"colour": "category"})):
        with pytest.raises(lightgbm.basic.LightGBMError, match="number of features"):
            booster.predict(raw)


def test_onnx_takes_large_numbers_and_an_offset_which_lightgbm_cannot():
    random = np.random.default_rng(0)
    x, exposure = random.uniform(0, 100, 400), random.uniform(0, 2, 400)
    table = pandas.DataFrame(
        {"x": 1.7e9 + x, "years": exposure, "y": random.poisson(np.exp(exposure + x / 50))}
    )
    data = read(table, Options(label="y", task="regression", offset="years"))
    poul.Run.create("run", data=data, objective="poisson", shards=2, **TREES).train()
    expected = predictor_of(read_model(Path("run"))).predict(data.rows())
    np.testing.assert_allclose(by_onnx(Path("run"), table), expected, rtol=1e-5)
    assert np.corrcoef(np.log(expected[:, 0]), exposure + x / 50)[0, 1] > 0.95
    assert "ONNX" in cli("convert", "run", "--to", "lightgbm", "--out", "model.txt", code=2).stderr


def test_lightgbm_explains_a_prediction():
    run = train("run", "binary", **TREES).path
    booster, matrix = booster_and_matrix(run, rows(0, 300))
    shares = booster.predict(matrix, pred_contrib=True)
    np.testing.assert_allclose(shares.sum(axis=1), booster.predict(matrix, raw_score=True), atol=1e-9)
    assert booster.feature_name()[:4] == ["Age", "joined", "colour", "town_____import_os___"]
    assert abs(shares[:, 3]).mean() > 2 * abs(shares[:, 2]).mean()  # the colour does not matter
    root = booster.dump_model()["tree_info"][0]["tree_structure"]
    assert root["internal_count"] == pytest.approx(300, rel=0.15)


def test_trees_without_a_split():
    run = train("run", "multiclass", **TREES | {"min_data_in_leaf": 1000}).path
    booster, matrix = booster_and_matrix(run, UNSEEN)
    for served in (by_onnx(run, UNSEEN), booster.predict(matrix)):
        np.testing.assert_allclose(served, predictions(run, UNSEEN), atol=1e-6)


def test_an_infinity_goes_where_the_largest_number_does():
    layout = Layout((Field("x", "float32", (1,)), Field("y", "int64", role="target")), "classification", 2)
    arrays = {"x": np.array([[1.0], [2.0], [np.nan]] * 20, np.float32), "y": np.array([0, 0, 1] * 20)}
    poul.Run.create("run", data=from_arrays(arrays, Schema.for_arrays(layout)), **TREES).train()
    given = {"x": np.array([[np.inf], [-np.inf], [np.nan], [3e38]], np.float32), "y": np.zeros(4)}
    expected = predictor_of(read_model(Path("run"))).predict(layout.join(given))
    booster, matrix = booster_and_matrix(Path("run"), given)
    agree(by_onnx(Path("run"), given), expected)
    agree(booster.predict(matrix), expected[:, 1])


@pytest.mark.parametrize(
    ("task", "settings"),
    [
        ("binary", {"dp_noise": 1.0, "shards": 1}),
        ("multiclass", {"aggregation": "majority", "vote_weights": "size"}),
        ("multilabel", {"aggregation": "majority"}),
        ("regression", {"vote_weights": "size"}),
        ("regressions", {"aggregation": "majority", "shards": 4}),
    ],
)
def test_networks_on_a_table(task, settings):
    run = train("run", task, **NETWORK | settings).path
    agree(by_onnx(run, UNSEEN), predictions(run, UNSEEN))


def served_alike(run, table):
    model = read_model(run)
    for batch in (table[:1], table[:40]):
        fields = model.recipe.layout.split(batch)
        np.testing.assert_allclose(
            by_onnx(run, fields), predictor_of(model).predict(batch), rtol=0, atol=1e-5
        )


def test_a_residual_network_on_images():
    layout = Layout(
        (Field("x", "uint8", (2, 8, 8), encoding="channels"), TOKENS.fields[1]), "classification", 3
    )
    random = np.random.default_rng(0)
    arrays = {"x": random.integers(0, 256, (40, 2, 8, 8)).astype(np.uint8), "y": random.integers(0, 3, 40)}
    data = from_arrays(arrays, Schema.for_arrays(layout))
    poul.Run.create("run", data=data, model="resnet", **NETWORK | {"shards": 2, "batch_size": 8}).train()
    served_alike(Path("run"), data.rows())


def test_a_transformer_shares_its_frozen_base_among_shards():
    random, module = np.random.default_rng(0), Transformer((7,), 3, width=32)
    module.layer.requires_grad_(False)
    arrays = {"x": random.integers(0, 20, (60, 7)), "y": random.integers(0, 3, 60)}
    data = from_arrays(arrays, Schema.for_arrays(TOKENS))
    poul.Run.create("run", data=data, model=module, base=True, **NETWORK).train()
    served_alike(Path("run"), data.rows())
    frozen = module.layer.linear1.weight.detach().numpy().tobytes()
    assert written(Path("run"), "onnx").read_bytes().count(frozen) == 1


def test_a_release_of_format_1():
    run = ROOT / "fixtures/format-1/run"
    served_alike(run, load_file(run / "evidence/shard-0/records-0.safetensors")["rows"])


def test_categories_of_float32_keep_their_digits():
    sizes = np.float32([0.1, 0.2, 0.3] * 60)
    frame = pandas.DataFrame({"size": pandas.Series(sizes, dtype="category"), "y": 10.0 * (sizes > 0.25)})
    records = read(frame, Options(label="y", task="regression", types={"size": "category"}))
    poul.Run.create("run", data=records).train()
    own = [answer["prediction"] for answer in poul.load("run").predict(pyarrow.table(frame))]
    assert np.allclose(own, frame.y, atol=0.1) and np.allclose(
        by_onnx(Path("run"), frame)[:, 0], own, atol=1e-4
    )


def test_onnx_refuses_a_label_whose_differences_float32_would_lose():
    frame = pandas.DataFrame({"x": np.arange(100) / 7, "y": 1e9 + np.arange(100)})
    poul.Run.create("run", data=read(frame, Options(label="y", task="regression"))).train()
    assert "--to lightgbm" in cli("convert", "run", "--to", "onnx", "--out", "model.onnx", code=2).output
