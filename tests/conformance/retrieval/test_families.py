"""Random XLM-RoBERTa, BERT and Qwen3 checkpoints against transformers, from folders and GGUF."""

import subprocess
import sys

import gguf
import numpy as np
import pytest
import torch
import transformers
from adapters import adapted
from pooling_gguf import write_gguf
from pooling_models import (
    FLOAT32,
    QUERY,
    QWEN_INSTRUCTION,
    QWEN_PAIR,
    TEXTS,
    add_pooling,
    cosines,
    embed,
    outputs_of,
    save_bert,
    save_qwen3,
    save_xlm_roberta,
    score,
    tokenizer_of,
)
from program import refusal, run
from reference import SAMPLES, edit_json

# The last has several tiles of keys and of queries.
LONG_TEXTS = [*TEXTS, (SAMPLES["english"] * 2)[:2000]]
POOLING = gguf.PoolingType
# The converter knows a tokenizer by its ids for one text, which an appended end token changes.
CONVERTER = """
import convert_hf_to_gguf, conversion.qwen
conversion.qwen.Qwen3Model.get_vocab_base_pre = lambda *_: "smollm"
convert_hf_to_gguf.main()
"""
SOURCES = ["folder", "gguf", "converter"]


@pytest.fixture(params=SOURCES)
def stored(request, tmp_path):
    """Gives a saved model's folder as it is, or as a GGUF file."""

    def store(folder, model, pooling, more=None):
        file = tmp_path / "model.gguf"
        if request.param == "gguf":
            return write_gguf(file, folder, model, pooling, more=more)
        if request.param == "folder":
            return folder
        source = request.getfixturevalue("llama_cpp_source")
        command = [sys.executable, "-c", CONVERTER, folder, "--outtype", "f32", "--outfile", file]
        result = subprocess.run(command, capture_output=True, text=True, check=False, cwd=source)
        assert result.returncode == 0, result.stderr
        return file

    return store


def unit(vectors):
    return torch.nn.functional.normalize(torch.stack(vectors), dim=1).numpy()


def assert_vectors(path, texts, expected, *flags):
    largest = abs(embed(path, texts, *FLOAT32, *flags) - expected).max()
    print("largest difference:", largest)
    assert largest < 1e-3
    assert cosines(embed(path, texts, *flags), expected).min() > 0.9995


def assert_scores(path, expected, *flags):
    largest = abs(score(path, QUERY, TEXTS, *FLOAT32, *flags) - np.array(expected)).max()
    print("largest difference:", largest)
    assert largest < 1e-3
    assert np.ptp(expected) > 0.01


@pytest.mark.parametrize("save", [save_xlm_roberta, save_bert])
@pytest.mark.parametrize("mode", ["mean_tokens", "cls_token"])
def test_an_encoder_embeds(tmp_path, stored, save, mode):
    folder = tmp_path / "folder"
    model = save(folder)
    add_pooling(folder, mode)
    states = [outputs_of(model, folder, text).last_hidden_state[0] for text in LONG_TEXTS]
    assert len(states[-1]) > 300
    expected = unit([rows[0] if mode == "cls_token" else rows.mean(0) for rows in states])
    path = stored(folder, model, POOLING.CLS if mode == "cls_token" else POOLING.MEAN)
    assert_vectors(path, LONG_TEXTS, expected)


def test_xlm_roberta_reranks(tmp_path, stored):
    folder = tmp_path / "folder"
    model = save_xlm_roberta(folder, transformers.XLMRobertaForSequenceClassification, num_labels=1)
    logits = [outputs_of(model, folder, QUERY, text).logits[0, 0] for text in TEXTS]
    path = stored(folder, model, None)
    assert_scores(path, logits, "--raw")
    assert np.allclose(
        score(path, QUERY, TEXTS, *FLOAT32), torch.stack(logits).sigmoid(), atol=1e-4
    )


def test_bert_reranks_unless_gguf_has_dropped_its_pooler(tmp_path, stored):
    folder = tmp_path / "folder"
    model = save_bert(folder, transformers.BertForSequenceClassification, num_labels=1)
    path = stored(folder, model, None)
    if path == folder:
        logits = [outputs_of(model, folder, QUERY, text).logits[0, 0] for text in TEXTS]
        assert_scores(path, logits, "--raw")
    else:
        assert "lacks the layer before its classifier" in refusal("embed", path, "-p", "a")


@pytest.mark.parametrize("is_tied", [True, False])
def test_qwen3_embeds(tmp_path, stored, is_tied):
    folder = tmp_path / "folder"
    model = save_qwen3(
        folder, transformers.Qwen3Model, appends_end=True, tie_word_embeddings=is_tied
    )
    edit_json(folder / "config.json", architectures=["Qwen3ForCausalLM"])
    add_pooling(folder, "lasttoken")
    states = [outputs_of(model, folder, text).last_hidden_state[0, -1] for text in LONG_TEXTS]
    path = stored(folder, model, POOLING.LAST)
    assert run("tokenize", "-m", path, "-p", "a") == "[81, 0]\n"
    assert_vectors(path, LONG_TEXTS, unit(states))
    in_chunks = embed(path, LONG_TEXTS, "--max-num-batched-tokens", 7)
    assert np.array_equal(in_chunks, embed(path, LONG_TEXTS, "--no-enable-prefix-caching"))


def qwen_text(document, instruction=QWEN_INSTRUCTION):
    return QWEN_PAIR.format(instruction=instruction, query=QUERY, document=document)


def yes_and_no(folder):
    return tokenizer_of(folder).convert_tokens_to_ids(["yes", "no"])


def chance_of_yes(model, folder, text):
    """As Qwen3-Reranker's model card computes it."""
    return outputs_of(model, folder, text).logits[0, -1, yes_and_no(folder)].softmax(0)[0]


@pytest.mark.parametrize("is_tied", [True, False])
def test_qwen3_reranks(tmp_path, stored, is_tied):
    folder = tmp_path / "Qwen3-Reranker-tiny"
    model = save_qwen3(folder, tie_word_embeddings=is_tied)

    def add_classifier(writer):
        writer.add_classifier_output_labels(["yes", "no"])
        writer.add_tensor("cls.output.weight", model.lm_head.weight[yes_and_no(folder)].numpy())

    with torch.no_grad():
        path = stored(folder, model, POOLING.RANK, add_classifier)
    assert_scores(path, [chance_of_yes(model, folder, qwen_text(text)) for text in TEXTS])
    own = [chance_of_yes(model, folder, qwen_text(text, "Find {query}")) for text in TEXTS]
    assert_scores(path, own, "--instruction", "Find {query}")


def test_the_ways_to_make_a_qwen3_a_reranker(tmp_path):
    folder = tmp_path / "plain"
    model = save_qwen3(folder)
    expected = [chance_of_yes(model, folder, qwen_text(text)) for text in TEXTS]
    assert "--task score" in refusal("embed", folder, "--query", "a", "-p", "b")
    vllms = (
        '{"architectures": ["Qwen3ForSequenceClassification"], "is_original_qwen3_reranker": true'
    )
    vllms += ', "classifier_from_token": ["no", "yes"]}'
    for flags in (("--task", "score"), ("--reranking",), ("--hf-overrides", vllms)):
        assert_scores(folder, expected, *flags)

    folder = tmp_path / "classifier"
    model = save_qwen3(folder, transformers.Qwen3ForSequenceClassification, num_labels=1)
    logits = [outputs_of(model, folder, qwen_text(text)).logits[0, 0] for text in TEXTS]
    assert_scores(folder, logits, "--raw")


def test_a_long_document_is_cut_inside_qwens_template(tmp_path):
    model = save_qwen3(tmp_path)
    tokenizer = tokenizer_of(tmp_path)
    body, _, end = qwen_text(SAMPLES["english"]).rpartition("<|im_end|>")
    end = tokenizer.encode("<|im_end|>" + end)
    ids = tokenizer.encode(body)[: 120 - len(end)] + end
    with torch.no_grad():
        expected = model(torch.tensor([ids])).logits[0, -1, yes_and_no(tmp_path)].softmax(0)[0]
    flags = ("--task", "score", "--truncate", 120, *FLOAT32)
    assert score(tmp_path, QUERY, [SAMPLES["english"]], *flags)[0] == pytest.approx(
        float(expected), abs=1e-4
    )
    message = refusal("embed", tmp_path, *flags, "--query", SAMPLES["english"], "-p", "a")
    assert "leaves no room for a document among the 120" in message
    message = refusal("embed", tmp_path, *flags, "--query", qwen_text("")[:200], "-p", "a")
    assert "starts like the model's own template" in message


@pytest.mark.parametrize(("mode", "row"), [("mean", None), ("cls", 0), ("last", -1)])
def test_a_chat_model_embeds_when_it_is_told_how(tmp_path, mode, row):
    model = save_qwen3(tmp_path)
    states = [outputs_of(model.model, tmp_path, text).last_hidden_state[0] for text in LONG_TEXTS]
    expected = unit([rows.mean(0) if row is None else rows[row] for rows in states])
    assert_vectors(tmp_path, LONG_TEXTS * 2, np.tile(expected, (2, 1)), "--pooling", mode)


def test_an_adapter_changes_an_encoders_vectors(tmp_path):
    model = save_bert(tmp_path)
    add_pooling(tmp_path, "mean_tokens")
    tuned = adapted(model, tmp_path / "lora", target_modules=["query", "value", "output.dense"])
    expected = unit([outputs_of(tuned, tmp_path, t).last_hidden_state[0].mean(0) for t in TEXTS])
    assert abs(embed(tmp_path, TEXTS) - expected).max() > 0.01
    assert_vectors(tmp_path, TEXTS, expected, "--lora", tmp_path / "lora")


@pytest.mark.parametrize(
    "change",
    [
        {"is_decoder": True},
        {"position_embedding_type": "alibi"},
        {"hidden_act": "relu"},
        {"add_cross_attention": True},
    ],
    ids=str,
)
def test_an_encoder_that_would_compute_something_else_is_refused(tmp_path, change):
    save_bert(tmp_path)
    edit_json(tmp_path / "config.json", **change)
    assert next(iter(change)) in refusal("embed", tmp_path, "-p", "a")
