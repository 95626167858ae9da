"""A converted model keeps its source's ids, end tokens and defaults."""

import json
import shutil
import subprocess

import pytest
from family_tokenizers import MESSAGES, save_config, save_family
from program import refusal, run, run_json
from reference import edit_json, tiny_llama
from serving import Server
from tokenizers import AddedToken, normalizers, processors
from trained_tokenizers import (
    TEKKEN_PATTERN,
    TEXTS,
    VOCABULARY,
    like_llama2,
    like_llama3,
    save_sentencepiece,
)
from vocabulary_files import read_keys, rewrite, write_keys


def with_added_tokens():
    tokenizer = like_llama3(normalizers.NFC())
    stripping = AddedToken("12345", lstrip=True, rstrip=True)
    tokenizer.add_tokens(["ab", "é", AddedToken("the", single_word=True), stripping, "<|im_end|>"])
    return tokenizer


def with_affixes():
    tokenizer = like_llama3()
    special = [("<unk>", 0), ("<s>", 1)]
    tokenizer.post_processor = processors.TemplateProcessing(
        "<s> <unk> $A <unk>", special_tokens=special
    )
    return tokenizer


def with_every_merge():
    tokenizer = like_llama3(pattern=TEKKEN_PATTERN)
    tokenizer.model.ignore_merges = False
    return tokenizer


KINDS = {
    "NFC": lambda: like_llama3(normalizers.NFC()),
    "NFKD and a replacement": lambda: like_llama3(
        normalizers.Sequence([normalizers.NFKD(), normalizers.Replace("!?", "?")])
    ),
    "added tokens": with_added_tokens,
    "affixes": with_affixes,
    "tekken": with_every_merge,
    "legacy spaces": lambda: like_llama2(legacy=True),
    "first space only": lambda: like_llama2(legacy=False),
}


def to_gguf(folder, *flags):
    path = folder.with_suffix(".gguf")
    run("convert", "-m", folder, "--quantization", "F32", "-o", path, *flags)
    return path


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weights")
    tiny_llama(vocab_size=VOCABULARY + 260).save_pretrained(folder)
    return folder


@pytest.fixture
def folder(weights, tmp_path):
    return shutil.copytree(weights, tmp_path / "folder")


@pytest.mark.parametrize("kind", KINDS)
def test_a_gguf_gives_the_ids_of_tokenizers(folder, assert_encodes, kind):
    tokenizer = KINDS[kind]()
    tokenizer.save(str(folder / "tokenizer.json"))
    copy = to_gguf(folder)
    assert_encodes(copy, lambda text: tokenizer.encode(text).ids, TEXTS)
    again = copy.with_name("again.gguf")
    run("convert", "-m", copy, "--quantization", "F16", "-o", again)
    assert_encodes(again, lambda text: tokenizer.encode(text).ids, TEXTS)


def test_llama_cpp_loads_a_file_with_keys_of_our_own(llama_cpp_programs, folder):
    tokenizer = with_every_merge()
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.save(str(folder / "tokenizer.json"))
    defaults = {"eos_token_id": [2, 5, 6, 7], "top_k": 20, "stop_strings": ["END"]}
    (folder / "generation_config.json").write_text(json.dumps(defaults))
    copy = to_gguf(folder)
    assert read_keys(copy)["tokenizer.ggml.pre"] == "tekken"
    command = ["llama-tokenize", "-m", copy, "-p", "inPeru 123", "--ids"]
    theirs = subprocess.run(command, capture_output=True, check=True).stdout
    assert json.loads(theirs) == tokenizer.encode("inPeru 123").ids


def test_the_standard_keys_alone_give_the_ids_of_composed_text(folder, assert_encodes):
    like_llama3(normalizers.NFC()).save(str(folder / "tokenizer.json"))
    standard = rewrite(to_gguf(folder), folder / "standard.gguf", {})
    assert_encodes(standard, lambda text: like_llama3().encode(text).ids, TEXTS[:8])


@pytest.mark.parametrize(
    ("key", "value", "named"),
    [
        ("future", "1", "chaski.tokenizer.future"),
        ("normalizer", '[{"type": "Nmt"}]', "Nmt"),
        ("prefix", "[99999]", "99999"),
        ("tokens", "[{}]", "damaged"),
        ("pre_tokenizer", "[", "not valid JSON"),
    ],
)
def test_a_key_of_our_own_that_cannot_be_read_is_refused(tmp_path, key, value, named):
    keys = {"tokenizer.ggml.model": "llama", "tokenizer.ggml.tokens": ["a", "b", "c"]}
    path = write_keys(tmp_path / "v.gguf", keys | {f"chaski.tokenizer.{key}": value})
    assert named in refusal("tokenize", "-m", path, "-p", "a")


def reply(model, *flags):
    (only,) = run_json("generate", "-m", model, "-p", "The", "-n", 12, "--dtype", "float32", *flags)
    return only["token_ids"], only["finish_reason"]


def test_every_end_token_is_kept(folder):
    like_llama3().save(str(folder / "tokenizer.json"))
    tokens, _ = reply(folder)
    (folder / "generation_config.json").write_text(
        json.dumps({"eos_token_id": [2, 3, 4, 5, tokens[3]]})
    )
    ended = reply(folder)
    assert ended[1] == "stop"
    assert reply(to_gguf(folder)) == ended


@pytest.mark.parametrize(
    "defaults",
    [
        {"do_sample": True, "temperature": 0.7, "top_k": 20, "top_p": 0.8, "min_p": 0.05},
        {"do_sample": True},
        {"temperature": 0.7, "repetition_penalty": 0.1},
        {"suppress_tokens": list(range(3, 600))},
    ],
    ids=["shaped", "plain", "greedy", "suppressed"],
)
def test_sampling_defaults_are_kept(folder, defaults):
    like_llama3().save(str(folder / "tokenizer.json"))
    greedy = reply(folder)
    (folder / "generation_config.json").write_text(json.dumps(defaults))
    copy = to_gguf(folder)
    assert reply(copy, "--seed", 1) == reply(folder, "--seed", 1) != greedy
    assert read_keys(copy).get("general.sampling.temp", 1) == pytest.approx(
        defaults.get("temperature", 1)
    )


def test_a_weight_that_float16_cannot_hold_is_refused(tmp_path):
    model = tiny_llama()
    model.model.layers[0].mlp.up_proj.weight.data[0, 0] = 1e5
    model.save_pretrained(tmp_path / "folder")
    command = ("convert", "-m", tmp_path / "folder", "-o", tmp_path / "m.gguf", "--quantization")
    assert "--quantization BF16" in refusal(*command, "F16")
    run(*command, "BF16")


def test_a_template_keeps_its_special_tokens(folder):
    like_llama3().save(str(folder / "tokenizer.json"))
    save_config(
        folder, unk_token="<unk>", pad_token="</s>", chat_template="{{ unk_token + pad_token }}"
    )
    (only,) = run_json("generate", "-m", to_gguf(folder), "--chat", "-p", "a", "-n", 1)
    assert only["prompt_token_ids"] == [0, 2]


def test_a_folder_gets_the_files_of_the_tokenizer_that_is_named(folder, tmp_path):
    other, copy = tmp_path / "other", tmp_path / "copy"
    (other / "additional_chat_templates").mkdir(parents=True)
    save_sentencepiece(other)
    for name in ("tokenization_x.py", "additional_chat_templates/rag.jinja", "chat_template.jinja"):
        (other / name).write_text(name)
    like_llama3().save(str(folder / "tokenizer.json"))
    run("convert", "-m", folder, "--tokenizer", other, "--quantization", "fp8", "-o", copy)
    for path in [*other.rglob("*.*"), folder / "generation_config.json"]:
        assert (
            copy / path.relative_to(other if other in path.parents else folder)
        ).read_bytes() == path.read_bytes()
    assert not (copy / "tokenizer.json").exists()


CODE = 'special_tokens = ["[MASK]", "[gMASK]", "[sMASK]", "sop", "eop"]'
AUTO_MAP = {"AutoTokenizer": ["THUDM/chatglm2-6b-32k--tokenization_chatglm.ChatGLMTokenizer", None]}


@pytest.mark.parametrize(
    ("name", "code", "config"),
    [
        ("chatglm2", CODE, {"name_or_path": "runs/like-chatglm3"}),
        ("chatglm2", None, {"auto_map": AUTO_MAP}),
        ("chatglm3", CODE + ' + ["<|user|>"]', {"name_or_path": "THUDM/chatglm2-6b"}),
    ],
    ids=["code of 2", "auto_map", "code of 3"],
)
def test_a_renamed_chatglm_keeps_its_tokens(tmp_path, name, code, config):
    _, chat = save_family(name, tmp_path)
    edit_json(tmp_path / "tokenizer_config.json", "name_or_path")
    assert "--tokenizer" in refusal("tokenize", "-m", tmp_path, "-p", "a")
    edit_json(tmp_path / "tokenizer_config.json", **config)
    if code:
        (tmp_path / "tokenization_chatglm.py").write_text(code)
    with Server(tmp_path) as server:
        assert server.post("/tokenize", messages=MESSAGES)["tokens"] == chat
