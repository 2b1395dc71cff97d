import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from tests.places import ROOT
from tests.runs import cli

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:lightning", "ignore::FutureWarning")

EXAMPLES = ROOT / "examples"
# An entry of None makes the import fail.
AUDITOR = """
import sys
sys.modules.update(dict.fromkeys(["lightning", "transformers", "peft", "poul.hooks", "examples"]))
from poul.cli import main
main()
"""


def run_example(name, *arguments):
    runpy.run_path(str(EXAMPLES / name))["main"](Path("out"), *arguments)


def audit(*options):
    (receipt,) = Path("out/receipts").iterdir()
    command = [sys.executable, "-c", AUDITOR, "verify", "out/run/log.bin", "--receipt", receipt, "--json"]
    result = json.loads(subprocess.run([*command, *options], capture_output=True, check=True).stdout)
    return result["verdict"], result["assurance"], result["run"]["plan"]["arithmetic"]


@pytest.mark.parametrize(
    ("name", "needs"), [("plain_loop.py", "torch"), ("lightning_module.py", "lightning")]
)
def test_a_digits_example_learns_forgets_and_passes_an_audit(name, needs, capsys):
    pytest.importorskip(needs)
    run_example(name)
    assert float(capsys.readouterr().out.rpartition("held-out accuracy: ")[2]) > 0.8
    assert audit() == ("accept", "exact", "portable/1")


def test_the_text_example_passes_an_audit_on_a_tiny_random_base():
    transformers = pytest.importorskip("transformers")
    pytest.importorskip("peft")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    words += sorted(set(re.findall("[a-z]+", (EXAMPLES / "messages.csv").read_text().lower())))
    transformers.DistilBertTokenizer(vocab={word: n for n, word in enumerate(words)}).save_pretrained("base")
    config = transformers.DistilBertConfig(vocab_size=len(words), dim=8, hidden_dim=8, n_heads=2, n_layers=1)
    transformers.DistilBertForMaskedLM(config).save_pretrained("base")
    run_example("lora_text_classifier.py", "base")
    cli("convert", "out/run", "--to", "peft", "--out", "adapter")
    assert audit("--base", "base", "--model", "adapter") == ("accept", "exact", "portable/1")
