"""No command writes over its input, or two outputs to one file."""

import json
import os

import pytest
from program import launch, refusal, run
from reference import tiny_llama
from trained_tokenizers import VOCABULARY, like_llama3

TURNS = [
    {"from": "human", "value": "What is the capital of Peru?"},
    {"from": "gpt", "value": "The capital of Peru is Lima."},
]
BENCH = ("bench", "-m", "model", "--dataset", "data.json", "--output-len", 4)
LOAD_TEST = (*BENCH, "--scenario", "offline")
MMLU = ("eval", "mmlu", "-m", "model", "--data", "mmlu", "--shots", 0)
TRAIN = ("plan", "train", "job.yaml", "--device", "card.json")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("outputs")
    tiny_llama(vocab_size=VOCABULARY).save_pretrained(home / "model")
    like_llama3().save(str(home / "model/tokenizer.json"))
    run("convert", "-m", home / "model", "--quantization", "F16", "-o", home / "model.gguf")
    for name, content in {
        "data.json": json.dumps([{"conversations": TURNS}]),
        "chat.jinja": "{{ messages[-1].content }}",
        "scales.json": "{}",
        "adapter/adapter_config.json": "{}",
        "card.json": '{"card": {"memory_gib": 48}}',
        "job.yaml": "model_name_or_path: model\ndeepspeed: zero.json\ncutoff_len: 64\n",
        "zero.json": '{"zero_optimization": {"stage": 2}}',
        "mmlu/test/anatomy_test.csv": "Which?,a,b,c,d,A\n",
        "mmlu/dev/anatomy_dev.csv": "",
        "cache/models--owner--name/refs/main": "a" * 40,
        "cache/models--owner--name/blobs/1234": (home / "model/config.json").read_text(),
    }.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(content)
    snapshot = home / "cache/models--owner--name/snapshots" / ("a" * 40)
    snapshot.mkdir(parents=True)
    (snapshot / "config.json").symlink_to("../../blobs/1234")
    (home / "soft.json").symlink_to("data.json")
    (home / "dangling.csv").symlink_to("new.csv")
    (home / "here").symlink_to(".")
    os.link(home / "data.json", home / "hard.json")
    return home


def contents(home):
    return {path: path.read_bytes() for path in home.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        *(
            (*BENCH, "--save-output", name)
            for name in (
                "data.json",
                "./model/../data.json",
                "here/data.json",
                "soft.json",
                "hard.json",
            )
        ),
        (*BENCH, "--csv", "data.json"),
        (*BENCH, "--template", "chat.jinja", "--csv", "chat.jinja"),
        (*BENCH, "--csv", "model/model.safetensors"),
        (*BENCH, "--save-output", "model/config.json"),
        (*BENCH, "--save-output", "model/tokenizer_config.json"),
        (*BENCH, "-m", "model/model.safetensors", "--csv", "model/tokenizer.json"),
        (*BENCH, "-m", "model.gguf", "--csv", "model.gguf"),
        (*BENCH, "-m", "owner/name", "--csv", "cache/models--owner--name/blobs/1234"),
        (*BENCH, "--tokenizer", "model.gguf", "--csv", "model.gguf"),
        (*BENCH, "--speculative-model", "model.gguf", "--csv", "model.gguf"),
        (*BENCH, "--lora", "adapter", "--csv", "adapter/adapter_config.json"),
        (*BENCH, "--quantization-param-path", "scales.json", "--csv", "scales.json"),
        ("bench", "-m", "model", "--dataset-for-perf", "data.json", "--csv", "data.json"),
        (*LOAD_TEST, "--report", "data.json"),
        (*BENCH, "--save-output", "new.csv", "--csv", "here/new.csv"),
        (*LOAD_TEST, "--csv", "dangling.csv", "--report", "new.csv"),
        (*MMLU, "--output", "mmlu/dev/anatomy_dev.csv"),
        (*MMLU, "--output", "model/config.json"),
        *(
            (*TRAIN, "--report", name)
            for name in ("job.yaml", "zero.json", "card.json", "model/config.json")
        ),
        ("plan", "serve", "-m", "model.gguf", "--device", "h200", "--report", "model.gguf"),
    ],
    ids=lambda command: " ".join(map(str, (command[0], *command[-4:]))),
)
def test_an_output_that_is_an_input_or_another_output_is_refused(home, command):
    before = contents(home)
    message = refusal(*command, cwd=home, env={"HF_HUB_CACHE": str(home / "cache")})
    assert command[-2] in message
    assert "would overwrite" in message or "would both write" in message
    assert contents(home) == before


@pytest.mark.parametrize("output", ["model", "model.gguf", "soft.json", "dangling.csv"])
def test_convert_replaces_nothing(home, output):
    before = contents(home)
    command = ("convert", "-m", "model", "--quantization", "F16", "-o", output)
    assert "exists already" in refusal(*command, cwd=home)
    assert contents(home) == before


def test_an_earlier_result_beside_the_model_is_replaced(home):
    (home / "model/plan.html").write_text("earlier")
    run(*TRAIN, "--report", "model/plan.html", cwd=home)
    assert "<html" in (home / "model/plan.html").read_text()


def test_a_device_may_be_named_twice(home):
    result = launch(*LOAD_TEST, "--csv", "/dev/null", "--report", "/dev/null", cwd=home)
    assert result.returncode == 0, result.stderr
