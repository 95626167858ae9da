"""Variants that only a checkpoint's own code tells apart are decided from evidence, or refused."""

import json

import gguf
import pytest
import torch
from families import BAICHUAN2_VOCABULARY, baichuan, chatglm
from family_tokenizers import baichuan as save_baichuan_tokenizer
from program import refusal, run, run_json
from reference import assert_matches, edit_json
from trained_tokenizers import VOCABULARY


def with_unit_head(model):
    model.lm_head.weight.data = torch.nn.functional.normalize(model.lm_head.weight.data)
    return model


def in_config(**keys):
    return lambda folder: edit_json(folder / "config.json", **keys)


def in_file(name, text):
    return lambda folder: (folder / name).write_text(text)


def mapped_to(name):
    return in_config(auto_map={"AutoModelForCausalLM": name})


BAICHUAN_EVIDENCE = {
    "tokenizer of 2": (True, lambda folder: save_baichuan_tokenizer(folder, user=106)),
    "tokenizer of 1": (False, save_baichuan_tokenizer),
    "code of 2": (True, in_file("modeling_baichuan.py", "self.lm_head = NormHead(hidden, size)")),
    "code of 1": (False, in_file("modeling_baichuan.py", "self.lm_head = nn.Linear(hidden, size)")),
    "class of 2": (True, mapped_to("modeling_baichuan.BaichuanForCausalLM")),
    "class of 1": (False, mapped_to("modeling_baichuan.BaiChuanForCausalLM")),
    "repository of 2": (True, mapped_to("baichuan-inc/Baichuan2-7B-Chat--modeling.Model")),
    "training key of 2": (True, in_config(z_loss_weight=0)),
}


@pytest.mark.parametrize("name", BAICHUAN_EVIDENCE)
def test_baichuans_version_does_not_depend_on_its_vocabularys_size(tmp_path, name):
    is_second, add_evidence = BAICHUAN_EVIDENCE[name]
    folder = tmp_path / "folder"
    model = baichuan(folder, vocab_size=VOCABULARY + 260)
    add_evidence(folder)
    model = with_unit_head(model) if is_second else model
    assert_matches(folder, model)
    run("convert", "-m", folder, "--quantization", "F32", "-o", tmp_path / "m.gguf")
    assert_matches(tmp_path / "m.gguf", model)


def test_baichuan_with_added_tokens_and_no_evidence_is_refused_with_the_flag(tmp_path):
    model = baichuan(tmp_path, vocab_size=BAICHUAN2_VOCABULARY + 8, hidden_size=24)
    edit_json(tmp_path / "config.json", _name_or_path="/models/baichuan2")
    assert """--hf-overrides '{"norm_head": true}'""" in refusal("inspect", "-m", tmp_path)
    assert_matches(tmp_path, model, "--hf-overrides", '{"norm_head": false}')
    assert_matches(tmp_path, with_unit_head(model), "--hf-overrides", '{"norm_head": true}')
    assert run_json("plan", "serve", "-m", tmp_path, "--device", "h100-sxm")


def test_a_gguf_of_llama_cpp_is_baichuan2_by_its_tokens(tmp_path):
    model = baichuan(tmp_path, vocab_size=VOCABULARY + 260)
    save_baichuan_tokenizer(tmp_path, user=106)
    # llama.cpp's converter leaves the head unscaled, and writes no key for it.
    flags = ("--quantization", "F32", "--hf-overrides", '{"norm_head": false}')
    run("convert", "-m", tmp_path, *flags, "-o", tmp_path / "m.gguf")
    assert_matches(tmp_path / "m.gguf", model)
    key = gguf.GGUFReader(tmp_path / "m.gguf", "r+").fields["chaski.norm_head"]
    key.parts[1][0] = ord("x")
    assert_matches(tmp_path / "m.gguf", with_unit_head(model))


DIVIDED = {"rope_type": "linear", "factor": 16.0}
MULTIPLIED = {"rope_theta": 16e4}
ROLES = json.dumps({"added_tokens_decoder": {"9": {"content": "<|user|>"}}})
CHATGLM_EVIDENCE = {
    "code of 2": (DIVIDED, in_file("modeling_chatglm.py", "torch.arange(n) / self.rope_ratio")),
    "code of 3": (MULTIPLIED, in_file("modeling_chatglm.py", "base = base * self.rope_ratio")),
    "repository of 2": (DIVIDED, mapped_to("THUDM/chatglm2-6b-32k--modeling_chatglm.Model")),
    "repository of 3": (MULTIPLIED, mapped_to("zai-org/chatglm3-6b--modeling_chatglm.Model")),
    "tokenizer of 3": (MULTIPLIED, in_file("tokenizer_config.json", ROLES)),
}


@pytest.mark.parametrize("name", CHATGLM_EVIDENCE)
def test_chatglms_rope_ratio_does_not_depend_on_the_folders_name(tmp_path, name):
    rope, add_evidence = CHATGLM_EVIDENCE[name]
    misleading = "/models/chatglm3" if rope is DIVIDED else "/models/chatglm2"
    model = chatglm(tmp_path, rope=rope, own={"rope_ratio": 16, "_name_or_path": misleading})
    add_evidence(tmp_path)
    assert_matches(tmp_path, model)


@pytest.mark.parametrize("rope", [DIVIDED, MULTIPLIED], ids=str)
def test_a_rope_ratio_with_no_evidence_is_refused_with_the_flag(tmp_path, rope):
    model = chatglm(tmp_path, rope=rope, own={"rope_ratio": 16, "_name_or_path": "out/chatglm2"})
    key = "rope_ratio_divides_positions"
    assert f"""--hf-overrides '{{"{key}": true}}'""" in refusal("inspect", "-m", tmp_path)
    assert_matches(tmp_path, model, "--hf-overrides", json.dumps({key: rope is DIVIDED}))
