"""What --dtype auto means on a card."""

import program
import pytest
import torch
from gguf_files import Type, write_llama
from packers import PACKABLE, save_gptq
from program import SIMULATED, launch, run_json
from reference import TOKENS, distance, edit_json, our_logprobs, reference_logprobs, tiny_llama


def planned(model, *flags):
    (plan,) = run_json("plan", "serve", "-m", model, "--device", "h100-sxm", *flags)
    return plan


def test_a_float32_config_is_planned_in_bfloat16(tmp_path):
    tiny_llama().config.save_pretrained(tmp_path)
    edit_json(tmp_path / "config.json", dtype="float32")
    narrowed = planned(tmp_path, "--dtype", "bfloat16")
    assert planned(tmp_path) | {"command": ""} == narrowed | {"command": ""}


def folder_of(dtype):
    return lambda path: tiny_llama().to(dtype).save_pretrained(path)


def gptq_of(dtype):
    def save(path):
        save_gptq(tiny_llama(**PACKABLE), path, bits=4, group_size=32)
        edit_json(path / "config.json", dtype=dtype)

    return save


def gguf_of(kind):
    return lambda path: write_llama(path / "m.gguf", [kind])


CASES = {
    "float32": (folder_of(torch.float32), (), "bfloat16"),
    "float16": (folder_of(torch.float16), (), "float16"),
    "GPTQ of float16": (gptq_of("float16"), (), "float16"),
    "GPTQ of no type": (gptq_of(None), (), "bfloat16"),
    "F16 GGUF": (gguf_of(Type.F16), (), "float16"),
    "Q8_0 GGUF": (gguf_of(Type.Q8_0), (), "bfloat16"),
    "by the flag": (gguf_of(Type.Q8_0), ("--dtype", "float16"), "float16"),
    "by the cache": (gguf_of(Type.Q8_0), ("--kv-cache-dtype", "float16"), "float16"),
}


@pytest.mark.parametrize("name", CASES)
def test_a_card_uses_float16_only_when_told_to(tmp_path, monkeypatch, name):
    save, flags, expected = CASES[name]
    save(tmp_path)
    monkeypatch.setattr(program, "PROGRAM", SIMULATED)
    command = ("generate", "-m", tmp_path, "--input-file", "/dev/stdin", "-n", 1, "--json", *flags)
    result = launch(*command, stdin='{"prompt_token_ids": [1]}')
    assert result.returncode == 0, result.stderr
    assert f"Simulated GPU, {expected}" in result.stderr


def test_values_past_float16s_range_are_right_on_a_card(tmp_path, monkeypatch):
    model = tiny_llama()
    attention = model.model.layers[0].self_attn
    attention.v_proj.weight.data *= 2**20
    attention.o_proj.weight.data /= 2**20
    model.save_pretrained(tmp_path)
    monkeypatch.setattr(program, "PROGRAM", SIMULATED)
    ours = our_logprobs(tmp_path, "--device", "cuda", tokens=TOKENS[:20])
    assert distance(ours, reference_logprobs(model, TOKENS[:20])) < 0.1
