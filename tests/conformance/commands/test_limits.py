"""Input just past each limit of docs/limits.md, under a cap on memory and processor time."""

import json
import struct

import pytest
from program import refusal
from reference import tiny_llama
from serving import Server

CAPS = ("prlimit", f"--data={2 << 30}", "--cpu=60")
COMPLETIONS = "/v1/completions"


@pytest.fixture(scope="module")
def capped(scripted_model):
    flags = ("-c", 4096, "-t", 2, "--trust-request-chat-template")
    with Server(scripted_model, *flags, launcher=CAPS) as server:
        yield server


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


def chain_of_references(length):
    links = {str(i): {"$ref": f"#/$defs/{i + 1}"} for i in range(length)}
    return {"$ref": "#/$defs/0", "$defs": links | {str(length): {"type": "null"}}}


REQUESTS = [
    ({"prompt": "a" * (30 << 20)}, "bytes"),
    ({"prompt": [5] * 10**6}, "4096"),
    ({"prompt": ["a"] * 1025}, "1024"),
    ({"prompt": ["a"] * 33, "n": 32}, "1024"),
    ({"use_beam_search": True, "n": 65}, "64"),
    ({"stop": ["a"] * 257}, "256"),
    ({"bad_words": ["a" * 1025]}, "1024"),
    ({"cache_salt": "a" * 1025}, "1024"),
    ({"stop_token_ids": [5] * 8193}, "8192"),
    ({"logprobs": 21}, "20"),
    ({"user": nested(101)}, "100"),
    ({"guided_regex": "a" * (129 << 10)}, "131072"),
    ({"guided_regex": "(" * 101 + "a" + ")" * 101}, "100"),
    ({"guided_regex": "((.?){9999}){9999}"}, "ambiguous"),
    ({"guided_json": {"anyOf": [{}] * 20001}}, "20000"),
    ({"guided_json": chain_of_references(201)}, "200"),
    ({"guided_json": {"anyOf": [{"minimum": 1234567.2345678}] * 4000}}, "200000"),
]


@pytest.mark.parametrize(("fields", "named"), REQUESTS, ids=range(len(REQUESTS)))
def test_requests(capped, fields, named):
    assert named in capped.post(COMPLETIONS, 400, **{"prompt": "a"} | fields)["error"]["message"]


@pytest.mark.parametrize(
    ("template", "named"),
    [
        ("{{ 1 }}" + " " * (1 << 20), "1.00 MiB"),
        ("{{" + "(" * 101 + "1" + ")" * 101 + "}}", "deep"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "deep"),
        ("{{ range(100001) }}", "100000"),
        ("{{ 'a' * 2 ** 28 }}", "128"),
        ("{% for i in range(9999) %}{% for j in range(9999) %}{% endfor %}{% endfor %}", "steps"),
    ],
    ids=lambda text: text[:20],
)
def test_templates(capped, template, named):
    messages = [{"role": "user", "content": "a"}]
    reply = capped.post("/v1/chat/completions", 400, messages=messages, chat_template=template)
    assert named in reply["error"]["message"]


@pytest.mark.parametrize(
    ("key", "value", "named"),
    [
        ("num_hidden_layers", 4097, "4096"),
        ("head_dim", 1026, "1026"),
        ("vocab_size", 1 << 25, "16777216"),
    ],
)
def test_configs(tmp_path, key, value, named):
    (tmp_path / "config.json").write_text(json.dumps(tiny_llama().config.to_dict() | {key: value}))
    assert named in refusal("inspect", "-m", tmp_path, "--load-format", "dummy", launcher=CAPS)


def gguf_with(value):
    return b"GGUF" + struct.pack("<IQQQ", 3, 0, 1, 1) + b"k" + value


@pytest.mark.parametrize(
    ("name", "start", "named"),
    [
        ("model.safetensors", struct.pack("<Q", 10**8 + 1) + b"{", "not a safetensors"),
        ("model.gguf", gguf_with(struct.pack("<IQ", 8, 1 << 28)), "header"),
        ("model.gguf", gguf_with(struct.pack("<IIQ", 9, 0, 1 << 24)), "damaged"),
        ("model.gguf", gguf_with(struct.pack("<I", 9) + struct.pack("<IQ", 9, 1) * 10), "deep"),
        ("pytorch_model.bin", b"\x80\x02" + b"N" * (1 << 21), "pickle"),
    ],
    ids=range(5),
)
def test_files(tmp_path, name, start, named):
    tiny_llama().config.save_pretrained(tmp_path)
    with (tmp_path / name).open("wb") as file:
        file.write(start)
        file.truncate(1 << 30)
    assert named in refusal("inspect", "-m", tmp_path / name, launcher=CAPS)


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (("--max-num-seqs", 65537), "65536"),
        (("--max-num-batched-tokens", 65537), "65536"),
        (("--block-size", 4097), "4096"),
        (("--threads", 1025), "1024"),
        (("--tp", 257), "256"),
        (("--enable-lora", "--max-loras", 257), "256"),
        (("--speculative-model", "ngram", "--num-speculative-tokens", 65), "64"),
        (("--num-prompts", 10**7), "too large"),
    ],
)
def test_flags(scripted_model, flags, named):
    command = ("bench", "-m", scripted_model, "--input-len", 9, "--output-len", 9)
    assert named in refusal(*command, *flags, launcher=CAPS)
