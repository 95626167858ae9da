"""Each key of adapter_config.json gives what it gives in PEFT, or is refused by name."""

import json
import shutil

import peft
import pytest
import transformers
from adapters import adapted
from program import refusal
from reference import assert_matches, edit_json, tiny_llama


@pytest.fixture
def flags(tmp_path):
    tiny_llama().save_pretrained(tmp_path / "base")
    adapted(tiny_llama(), tmp_path / "lora", target_modules=["q_proj", "up_proj"])
    return tmp_path / "base", "--lora", tmp_path / "lora"


@pytest.mark.parametrize(
    "change",
    [
        {"alpha_pattern": {r"layers\.\d\.mlp\..*": 30}},
        {"alpha_pattern": {"up_proj": 30, "layers.1.mlp.up_proj": 2}},
        {"target_modules": r".*\.(q|up)_proj"},
        {"lora_dropout": 0.1, "task_type": "CAUSAL_LM", "auto_mapping": {"unsloth_fixed": True}},
    ],
    ids=str,
)
def test_an_edited_key_matches_peft(tmp_path, flags, change):
    edit_json(tmp_path / "lora/adapter_config.json", **change)
    model = peft.PeftModel.from_pretrained(tiny_llama(), tmp_path / "lora").eval()
    assert_matches(flags[0], model, *flags[1:])


def test_keys_that_are_not_followed_are_refused_by_name(tmp_path, flags):
    path = tmp_path / "lora/adapter_config.json"
    original = json.loads(path.read_text())
    variants = [
        name
        for name, field in peft.LoraConfig.__dataclass_fields__.items()
        if field.metadata.get("is_lora_variant")
    ]
    assert "kasa_config" in variants
    changes = {name: {"on": True} for name in [*variants, "a_later_variant"]}
    changes |= {
        "target_modules": ["q_proj"],
        "exclude_modules": ".*up_proj",
        "layers_to_transform": [0],
    }
    for key, value in changes.items():
        path.write_text(json.dumps(original | {key: value}))
        assert key in refusal("generate", "-m", *flags, "-p", "a")


def test_an_adapter_beside_the_weights_is_applied_as_in_transformers(tmp_path, flags):
    base = shutil.copytree(tmp_path / "lora", flags[0], dirs_exist_ok=True)
    assert_matches(base, transformers.AutoModelForCausalLM.from_pretrained(base).eval())
    convert = ("convert", "-m", base, "--quantization", "q8_0", "-o", tmp_path / "out.gguf")
    assert "--lora" in refusal(*convert)
