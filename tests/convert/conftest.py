import shutil
from types import SimpleNamespace

import pytest


@pytest.fixture(scope="session")
def adapted(tmp_path_factory):
    """LoRA on a GPT-2 that stays outside the run, in two shards of unequal size. Never change it."""
    from tests.convert.language import peft, publish_gpt2, record, transformers

    home = tmp_path_factory.mktemp("adapted")
    base = publish_gpt2(home / "base")
    lora = peft.LoraConfig(
        task_type="CAUSAL_LM",
        r=2,
        lora_alpha=5,
        use_rslora=True,
        target_modules=["c_attn", "c_proj", "wpe"],  # attention's c_proj is square
        rank_pattern={"c_attn": 3},
        alpha_pattern={"mlp.c_proj": 1},
        fan_in_fan_out=True,
    )
    model = peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(base), lora)
    run = record(home / "run", model, base=base, shards=2, vote_weights="size", ema=0.5)
    return SimpleNamespace(base=base, model=model, run=run.path)


@pytest.fixture
def moved(adapted, tmp_path):
    """Copies of that run and its base, to change."""
    import poul

    base, path = (shutil.copytree(source, tmp_path / source.name) for source in (adapted.base, adapted.run))
    return poul.Run.open(path, base=base)
