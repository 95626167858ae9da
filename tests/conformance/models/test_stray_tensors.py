"""Each tensor of a checkpoint is used, known to be harmless, or refused by name."""

import json

import numpy as np
import pytest
import torch
from families import FAMILIES, save_as
from gguf_files import Type, write_llama
from packers import tensors_in
from program import launch, refusal, run, run_json
from reference import assert_matches, edit_json, tiny_llama
from transformers import AutoModelForCausalLM


def add_tensors(folder, tensors):
    save_as(folder, json.loads((folder / "config.json").read_text()), tensors_in(folder) | tensors)


@pytest.mark.parametrize("family", ["qwen2", "bloom", "falcon 7B"])
def test_a_head_that_differs_from_its_tied_embedding_is_used(tmp_path, family):
    folder = tmp_path / "folder"
    head = FAMILIES[family](folder).lm_head.weight.detach().clone()
    add_tensors(folder, {"lm_head.weight": head})
    assert run_json("inspect", "-m", folder)[0]["tied_embeddings"]
    add_tensors(folder, {"lm_head.weight": head.flip(0)})
    model = AutoModelForCausalLM.from_pretrained(folder)
    assert torch.equal(model.lm_head.weight, head.flip(0))
    assert_matches(folder, model)
    run("convert", "-m", folder, "--quantization", "F32", "-o", tmp_path / "m.gguf")
    assert_matches(tmp_path / "m.gguf", model)


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("lm_head.bias", 211),
        ("model.norm.bias", 72),
        ("model.embed_positions.weight", 72),
        ("model.layers.2.input_layernorm.weight", 72),
        ("model.mm_projector.weight", 72),
    ],
)
def test_a_tensor_with_no_use_is_refused_by_name(tmp_path, name, size):
    tiny_llama().save_pretrained(tmp_path)
    add_tensors(tmp_path, {name: torch.ones(size)})
    assert name in refusal("inspect", "-m", tmp_path)


def test_layers_past_the_configs_count_are_refused(tmp_path):
    tiny_llama().save_pretrained(tmp_path)
    edit_json(tmp_path / "config.json", num_hidden_layers=1)
    assert "model.layers.1." in refusal("inspect", "-m", tmp_path)


@pytest.mark.parametrize("name", ["output.bias", "blk.2.attn_norm.weight", "output.scale"])
def test_a_gguf_tensor_with_no_use_is_refused_by_name(tmp_path, name):
    tensor = np.ones(211, np.float32)
    write_llama(tmp_path / "m.gguf", [Type.F32], more=lambda w: w.add_tensor(name, tensor))
    assert name in refusal("inspect", "-m", tmp_path / "m.gguf")


def test_harmless_tensors_are_passed_over_in_silence(tmp_path):
    model = tiny_llama()
    model.save_pretrained(tmp_path)
    harmless = {
        "lm_head.bias": torch.zeros(211),
        "model.layers.0.self_attn.rotary_emb.inv_freq": torch.ones(6),
        "v_head.summary.weight": torch.ones(1, 72),
    }
    add_tensors(tmp_path, harmless)
    assert_matches(tmp_path, model)
    assert launch("inspect", "-m", tmp_path).stderr == ""
