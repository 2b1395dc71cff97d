import json
import shlex

from click.testing import CliRunner

from poul.cli import main
from poul.lab.demo import fresh_directory
from tests.runs import cli


def test_the_demo_tells_its_story_and_its_suggestions_work():
    result = CliRunner().invoke(main, ["demo", "my demo", "--json"])
    assert result.exit_code == 0, result.output
    facts = json.loads(result.stdout)
    assert min(facts["accuracy"], facts["accuracy_after"]) >= 0.93
    assert (facts["honest"]["verdict"], facts["honest"]["assurance"]) == ("accept", "exact")
    flagged = [finding["steps"] for finding in facts["forged"]["findings"]]
    assert flagged == [stage["steps"] for stage in facts["spoof"]["forged"]] != []
    assert "reject: schedule, shard " in result.stderr

    suggested = [shlex.split(line)[1:] for line in result.stderr.splitlines() if line.startswith("   poul ")]
    for arguments, code in zip(suggested, (0, 1, 0, 0), strict=True):
        cli(*arguments, code=code)


def test_a_directory_in_use_gets_a_new_one_inside(tmp_path):
    assert fresh_directory(tmp_path) == tmp_path
    (tmp_path / "demo-2").write_text("mine")
    assert fresh_directory(tmp_path) == tmp_path / "demo-3"
    assert (tmp_path / "demo-2").read_text() == "mine"
