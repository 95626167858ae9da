"""`chaski embed`'s inputs, and what the other commands say of a model that writes no text."""

import json

import numpy as np
import pytest
import transformers
from pooling_models import MINILM, add_pooling, embed, save_bert, save_qwen3
from program import SIMULATED, launch, refusal, run, run_json

LINES = ["Llamas carry loads.", "驿站", "[1] is no JSON"]


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder")
    save_bert(folder, max_position_embeddings=32)
    add_pooling(folder, "mean_tokens")
    return folder


def vectors_in(printed):
    return np.array([json.loads(line)["embedding"] for line in printed.splitlines()], np.float32)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "\n".join(LINES)),
        ("a.txt", "\ufeff" + "\r\n\r\n".join(LINES) + "\r\n \r\n"),
        ("a.jsonl", "\ufeff" + "".join(json.dumps({"text": text}) + "\r\n\r\n" for text in LINES)),
        ("a.JSON", json.dumps([{"input": text} for text in LINES], indent=1)),
        ("a.txt", "\n".join(json.dumps({"prompt": text}) for text in LINES)),
    ],
)
def test_a_file_as_users_save_it(tmp_path, encoder, name, content):
    (tmp_path / name).write_bytes(content.encode())
    from_file = run("embed", "-m", encoder, "--input-file", tmp_path / name)
    assert from_file == run("embed", encoder, *(f"--prompt={line}" for line in LINES))
    assert len(vectors_in(from_file)) == len(LINES)


def test_ids_come_back_and_unused_fields_are_named(encoder):
    lines = '{"_id": "a\\"1", "title": "T", "text": "a"}\n{"id": 7, "text": "b"}\n{"text": "c"}'
    result = launch("embed", encoder, stdin=lines)
    assert [json.loads(line).get("id") for line in result.stdout.splitlines()] == ['a"1', 7, None]
    assert "not used: title" in result.stderr


def test_more_texts_than_wait_at_once_keep_their_order(encoder):
    vectors = embed(encoder, [str(number % 7) for number in range(2100)])
    assert np.array_equal(vectors, np.tile(vectors[:7], (300, 1)))
    assert len(np.unique(vectors[:7], axis=0)) == 7


def test_bad_texts_are_refused_before_any_is_printed(tmp_path, encoder):
    message = refusal("embed", encoder, stdin="a\n\n" + "b " * 40)
    assert "line 3 has 42 tokens, but the model's maximum length is 32 tokens" in message
    assert "--truncate" in message
    assert "has 9000 bytes" in refusal("embed", encoder, "-p", "b " * 4500)
    assert "has no texts" in refusal("embed", encoder, stdin="\n")
    assert "line 2 needs a string" in refusal("embed", encoder, stdin='{"text": "a"}\n{"text": 1}')
    assert "should be above 2" in refusal("embed", encoder, "-p", "a b c", "--truncate", 2)
    assert "the model's 32, not 33" in refusal("embed", encoder, "-p", "a", "--truncate", 33)
    assert "UTF-8" in refusal("embed", encoder, "-p", "\udcff")
    (tmp_path / "a.csv").write_text("id,text\n1,a\n")
    assert "is a table" in refusal("embed", encoder, "--input-file", tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--kv-cache-dtype", "int8"), "has no KV cache"),
        (("--speculative-model", "ngram"), "no use for drafts"),
        (("--tensor-parallel-size", 3), "on one rank"),
        (("--max-num-batched-tokens", 16), "up to 32 tokens in one step"),
        (("--device", "cuda"), "only on the CPU"),
        (("--pooling", "max"), "--pooling"),
        (("--gpu-memory-utilization", 1e-6), "of weights"),
    ],
)
def test_flags_that_an_encoder_cannot_follow(encoder, flags, cause):
    assert cause in refusal("embed", encoder, "-p", "a", *flags)


def test_beside_a_card_it_runs_on_the_cpu_and_says_why(encoder, monkeypatch):
    expected = run("embed", encoder, "-p", "a")
    monkeypatch.setattr("program.PROGRAM", SIMULATED)
    result = launch("embed", encoder, "-p", "a")
    assert result.stdout == expected
    assert "running on the CPU" in result.stderr


def test_each_kind_of_model_names_the_right_command(tmp_path, encoder):
    for command in (
        ("generate", "-p", "a"),
        ("chat",),
        ("bench", "--input-len", 4, "--output-len", 1),
        ("plan", "serve"),
    ):
        assert "chaski embed" in refusal(*command, "-m", encoder)
    assert "embedding model" in refusal(
        "convert", "-m", encoder, "--quantization", "Q8_0", "-o", tmp_path / "a.gguf"
    )

    save_bert(tmp_path / "reranker", transformers.BertForSequenceClassification, num_labels=1)
    assert "chaski embed --query" in refusal("embed", tmp_path / "reranker", "-p", "a")
    save_bert(tmp_path / "classifier", transformers.BertForSequenceClassification, num_labels=3)
    assert "with 3 labels" in refusal("embed", tmp_path / "classifier", "-p", "a")

    decoder = tmp_path / "decoder"
    save_qwen3(decoder)
    assert "chaski chat" in refusal("embed", decoder, "-p", "a")
    reply = run("generate", "-m", decoder, "-p", "a", "-n", 3)
    add_pooling(decoder, "lasttoken")
    assert "--task generate" in refusal("generate", "-m", decoder, "-p", "a")
    assert run("generate", "-m", decoder, "-p", "a", "-n", 3, "--task", "generate") == reply


def test_inspect_describes_the_head():
    (facts,) = run_json("inspect", "-m", MINILM)
    assert (facts["task"], facts["context"], facts["kv_bytes_per_token"]) == ("embed", 256, 0)
    assert facts["pooling"]["mode"] == "mean"
    assert facts["pooling"]["dimensions"] == 384
    model = transformers.AutoModel.from_pretrained(MINILM, add_pooling_layer=False)
    assert facts["parameters"] == model.num_parameters()
