"""Trees through the commands and `Run`."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import poul
import verifier
from poul.data import Options, Schema, from_arrays, read
from poul.engine.model import read_model
from poul.learners.trees.settings import make_tree_plan
from poul.learners.trees.vocabulary import metric_for, objective_for
from poul.planning.forecast import forecast
from poul.planning.planner import Planner
from poul.protocol.errors import InputError
from poul.store.paths import Paths
from poul.store.state import RunState
from tests.engine.trees.support import SMALL, arrays_of, layout_of
from tests.runs import cli, files_of

COLUMNS = ["--label", "y", "--id", "id"]
# The commands, in a process in which importing the packages named first fails.
WITHOUT = """
import sys
sys.modules.update(dict.fromkeys(sys.argv[1].split()))
from poul.cli import main
for command in sys.argv[2:]:
    try:
        main(command.split())
    except SystemExit as end:
        assert not end.code, command
"""


def write_table(name="table.csv", first=0, count=200, more=""):
    arrays = arrays_of(count, first)
    rows = zip(arrays["numbers"][:, 0], arrays["categories"][:, 0], arrays["y"], strict=True)
    lines = [
        f"p{first + i},{x:.2f},town{town},{'yes' if y else 'no'}\n" for i, (x, town, y) in enumerate(rows)
    ]
    Path(name).write_text("id,x,town,y\n" + "".join(lines) + more)
    return name


def create(path="run", **settings):
    data = read(write_table(), Options(label="y", id="id"))
    return poul.Run.create(path, data=data, model="trees", seed=1, **settings)


def test_a_life_of_trees_needs_no_torch_and_the_reference_no_numba():
    write_table(), write_table("more.csv", 1000, 50)
    life = [
        "record table.csv --label y --id id --model trees --num-iterations 6 --shards 2 --slices 2 --out run",
        "forget run --id p7",
        "add run more.csv",
        "status run",
        "verify run/log.bin",
        "evaluate run more.csv",
        "predict run more.csv --out answers.csv",
        "plan table.csv --label y --id id --model trees",
        "export run --out audit.zip",
    ]
    for barred, commands in {"torch": life, "torch numba": ["verify audit.zip --reference"]}.items():
        done = subprocess.run(
            [sys.executable, "-c", WITHOUT, barred, *commands], capture_output=True, text=True
        )
        assert done.returncode == 0 and "accept" in done.stdout, done.stdout + done.stderr
        assert "cannot be used" not in done.stderr
    assert len(Path("answers.csv").read_text().splitlines()) == 51


def test_a_category_leaves_the_model_with_the_fifth_last_person_who_has_it():
    more = "".join(f"local{i},0.5,Nowhere,no\n" for i in range(5))
    more += "".join(f"twin{i},0.5,town1,yes\n" for i in range(30))
    data = read(write_table(more=more), Options(label="y", id="id"))
    category = data.layout.split(data.rows())["categories"][200, 0].tobytes()
    settings = SMALL | {"num_iterations": 10, "max_cat_to_onehot": 50, "num_leaves": 30}
    run = poul.Run.create("run", data=data, model="trees", seed=1, segment=5, **settings)
    run.train()

    def holders():
        return [
            name for name, held in files_of(run.path).items() if category in held and "records" not in name
        ]

    assert "model.safetensors" in holders() and len(holders()) > 2
    run.forget(ids=["local0"])
    assert holders() == [] and verifier.verify(run.path).verdict == "accept"


def test_forgetting_a_held_out_owner_retrains_and_the_stop_replays():
    run = create(
        num_iterations=200, early_stopping_round=3, validation_fraction=0.3, learning_rate=0.5, segment=4
    )
    run.train()
    assert 0 < len(read_model(run.path).shards[0]["splits"]) < 30
    book = RunState(Paths(run.path)).book
    held_out = book.live[0][0].schedule.held_out
    assert 0.2 < held_out.mean() < 0.4
    assert run.forget(ids=[f"p{n}" for n in range(12)]).steps == 200
    assert RunState(Paths(run.path)).book.live[0][0].schedule.held_out.sum() < held_out.sum()
    assert {verifier.verify(run.path, reference=own).verdict for own in (False, True)} == {"accept"}


def test_large_shards_are_calibrated_by_default_and_that_replays():
    data = from_arrays(arrays_of(44_000), Schema.for_arrays(layout_of()))
    for shards, calibrated in ((1, False), (2, True)):
        run = poul.Run.create(f"run{shards}", data=data, model="trees", shards=shards, num_iterations=2)
        assert forecast(run.path).steps == run.train().steps
        recipe = read_model(run.path).recipe
        assert (recipe.program.calibrate, recipe.plan.holdout) == (calibrated, 0.1 * calibrated)
    assert verifier.verify(run.path, reference=True).verdict == "accept"


def test_a_negative_count_is_refused_at_the_seal_and_in_an_addition():
    def counts(first, lowest):
        arrays = arrays_of(50) | {"y": lowest + np.arange(50)[:, None]}
        return from_arrays(
            arrays, Schema.for_arrays(layout_of("regression", 1)), ids=range(first, first + 50)
        )

    with pytest.raises(InputError, match="negative"):
        poul.Run.create("run", data=counts(0, -1), model="trees", objective="poisson")
    run = poul.Run.create("run", data=counts(0, 0), model="trees", objective="poisson", **SMALL)
    run.train()
    with pytest.raises(InputError, match="negative"):
        run.add(counts(50, -1))
    assert run.add(counts(50, 0)).records == 100


def test_workers_do_not_change_a_bit():
    runs = {n: create(f"run{n}", **SMALL, shards=2, slices=2, bagging_fraction=0.8) for n in (1, 2)}
    assert len({run.train(workers=workers).model_digest for workers, run in runs.items()}) == 1


@pytest.mark.parametrize("keep", ["segments", "stages"])
def test_a_challenge_of_a_middle_segment_is_answered(keep):
    run = create(**SMALL, segment=1, slices=2, keep=keep)
    run.train()
    cli("challenge", run.path / "log.bin", "--sample", 1, "--out", "challenge.json")
    run.export("answer.zip", challenge="challenge.json")
    assert verifier.verify("answer.zip", challenge="challenge.json").verdict == "accept"


def test_settings_arrive_from_flags_a_file_and_other_names():
    Path("trees.toml").write_text('model = "trees"\nn_estimators = 3\nreg_lambda = 2\ncat_l2 = 1\n')
    flags = ["--num-leaves", 4, "--class-weight", "yes=3", "--config", "trees.toml"]
    assert "Warning" not in cli("record", write_table(), *COLUMNS, *flags, "--out", "run").stderr
    model = read_model(Path("run"))
    boosting = model.recipe.program.boosting
    assert (boosting.num_leaves, boosting.lambda_l2, boosting.cat_l2) == (4, 2, 1)
    assert model.recipe.program.class_weights == (1, 3) and len(model.shards[0]["splits"]) == 3


def test_an_objective_and_a_metric_may_be_in_capitals():
    layout = layout_of("regression")
    assert objective_for("Poisson", layout) == "poisson" and metric_for("MAE", "l2", layout) == "l1"


@pytest.mark.parametrize(("cells", "shards"), [(10, 1), (50_000_000, 1), (10**8, 1), (10**8 + 1, 2)])
def test_the_default_shards_follow_the_size(cells, shards):
    plan = make_tree_plan({}, cells)
    assert (plan.shards, plan.slices) == (shards, 1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"epochs": 3}, "they have num_iterations"),
        ({"dp_noise": 1.0}, "no private training"),
        ({"arithmetic": "native"}, "no native arithmetic"),
        ({"num_laeves": 3}, "did you mean 'num_leaves'"),
        ({"num_leaves": 1}, "num_leaves"),
        ({"num_leaves": 5000}, "above the limit"),
        ({"num_iterations": 0}, "num_iterations"),
        ({"num_iterations": 2, "slices": 3}, "more than the 2 rounds"),
        ({"reg_alpha": 1, "lambda_l1": 2}, "twice"),
        ({"boosting_type": "dart"}, "no boosting_type='dart'"),
        ({"extra_trees": True}, "no extra_trees=True"),
        ({"objective": "lambdarank"}, "no objective='lambdarank'"),
        ({"objective": "poisson"}, "--task regression"),
        ({"early_stopping_round": 5, "metric": "ndcg"}, "no metric='ndcg'"),
        ({"validation_fraction": 1}, "between 0 and 1"),
        ({"monotone_constraints": {"town": 1}}, "'town', which is no column of numbers"),
        ({"monotone_constraints": [1, 0]}, "by name"),
        ({"monotone_constraints": {"x": 2}}, "1, -1 or 0"),
        ({"num_leaves": 2.5}, "num_leaves is a whole number"),
        ({"class_weights": {"yes": 1e9}}, "class weight"),
    ],
)
def test_a_setting_that_trees_cannot_use_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        create(**settings)
    assert not Path("run").exists()


def test_a_run_is_created_from_a_frame_and_takes_another():
    pandas = pytest.importorskip("pandas")
    table = pandas.read_csv(write_table())
    run = poul.Run.create("frame", data=table, targets="y", ids="id", model="trees", seed=1, **SMALL)
    assert run.train().model_digest == create(**SMALL).train().model_digest
    assert run.add(pandas.read_csv(write_table("more.csv", 1000, 50))).records == 250
    with pytest.raises(InputError, match="names of columns"):
        run.add(table, ids=list(table["id"]))


def test_the_planner_counts_a_round_by_its_records_and_knows_the_storage():
    data = from_arrays(arrays_of(2000), Schema.for_arrays(layout_of()))
    settings = {"model": "trees", "num_iterations": 60, "num_leaves": 20}
    whole, sliced, sharded, _ = Planner(data, 1, settings).table([1, 4], [1, 2]).settings
    assert [s.expected_steps for s in (whole, sliced, sharded)] == pytest.approx([60, 37.5, 15], rel=0.02)
    assert [s.thin for s in (whole, sliced, sharded)] == [False, True, True]
    run = poul.Run.create("run", data=data, **settings)
    assert run.train().steps == whole.train_steps
    assert whole.storage_bytes == pytest.approx(sum(map(len, files_of(run.path).values())), rel=0.2)


def test_plan_measures_trees():
    flags = ["--model", "trees", "--num-iterations", 10, "--shards", "1,2", "--slices", 1]
    table = cli("plan", write_table(), *COLUMNS, *flags, "--measure", write_table("test.csv", 500), "--json")
    whole, halves = (setting["measured"] for setting in table["settings"])
    assert whole["score"] > 0.65 and halves["retrain_seconds"] == pytest.approx(
        halves["train_seconds"] / 2, rel=0.1
    )
