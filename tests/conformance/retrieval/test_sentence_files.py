"""The modules, prompts and settings that sentence-transformers saves, against that library."""

import json

import numpy as np
import pytest
import torch
import transformers
from pooling_models import (
    FLOAT32,
    MINILM,
    QUERY,
    TEXTS,
    add_pooling,
    copy_files,
    embed,
    save_bert,
    save_qwen3,
    score,
    write_json,
)
from program import launch, refusal, run_json
from reference import SAMPLES, edit_json
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.base.modules import Dense, Normalize, Transformer
from sentence_transformers.sentence_transformer.modules import Pooling

PROMPTS = {"query": "query: ", "document": "passage: "}
ROLES = """{% for m in messages %}<|im_start|>{{ m.role }}: {{ m.content }}<|im_end|>{% endfor %}"""


def saved(tmp_path, *modules, **settings):
    save_bert(tmp_path / "base")
    torch.manual_seed(1)
    first = Transformer(str(tmp_path / "base"), max_seq_length=48)
    SentenceTransformer(modules=[first, *modules], **settings).save(str(tmp_path / "saved"))
    return tmp_path / "saved", SentenceTransformer(str(tmp_path / "saved"))


def assert_close(ours, theirs):
    assert ours.shape == theirs.shape
    assert abs(ours - theirs).max() < 1e-4


HEADS = {
    "dense": lambda: [Pooling(60, "cls"), Dense(60, 70), Normalize()],
    "last": lambda: [Pooling(60, "lasttoken")],
    "three_layers": lambda: [
        Pooling(60),
        Dense(60, 60, bias=False, activation_function=torch.nn.Identity()),
        Normalize(),
        Dense(60, 60, activation_function=torch.nn.GELU()),
        Dense(60, 9),
    ],
}


@pytest.mark.parametrize("head", HEADS)
def test_modules(tmp_path, head):
    folder, reference = saved(tmp_path, *HEADS[head]())
    assert_close(embed(folder, TEXTS, "--truncate", *FLOAT32), reference.encode(TEXTS))
    assert abs(embed(folder, TEXTS, "--truncate") - reference.encode(TEXTS)).max() < 0.02


@pytest.mark.parametrize("mode", ["mean", "cls"])
@pytest.mark.parametrize("includes", [True, False])
def test_named_prompts(tmp_path, mode, includes):
    pooling = Pooling(60, mode, include_prompt=includes)
    folder, reference = saved(tmp_path, pooling, prompts=PROMPTS, default_prompt_name="document")
    for flags, settings in [
        ((), {}),
        (("--prompt-name", "query"), {"prompt_name": "query"}),
        (("--instruction", "Find: "), {"prompt": "Find: "}),
    ]:
        ours = embed(folder, TEXTS, "--truncate", *FLOAT32, *flags)
        assert_close(ours, reference.encode(TEXTS, **settings))
    expected = reference.similarity(reference.encode_query(QUERY), reference.encode_document(TEXTS))
    assert_close(score(folder, QUERY, TEXTS, "--truncate", *FLOAT32), expected[0].numpy())
    message = refusal("embed", folder, "-p", "a", "--prompt-name", "q")
    assert "--prompt-name should be one of document, query" in message


def test_dimensions_and_normalising(tmp_path):
    folder, reference = saved(tmp_path, Pooling(60), Normalize())
    flags = ("--truncate", *FLOAT32)
    expected = reference.encode(TEXTS, truncate_dim=7, normalize_embeddings=True)
    assert_close(embed(folder, TEXTS, *flags, "--dimensions", 7), expected)
    del reference[2]
    assert_close(embed(folder, TEXTS, *flags, "--raw"), reference.encode(TEXTS))
    assert "between 1 and 60, not 61" in refusal("embed", folder, "-p", "a", "--dimensions", 61)


def test_a_decoder_that_embeds_through_its_chat_template(tmp_path):
    save_qwen3(tmp_path / "base", transformers.Qwen3Model)
    (tmp_path / "base/chat_template.jinja").write_text(ROLES)
    modules = [Transformer(str(tmp_path / "base")), Pooling(64, "lasttoken")]
    SentenceTransformer(modules=modules, prompts=PROMPTS).save(str(tmp_path / "saved"))
    reference = SentenceTransformer(str(tmp_path / "saved"))
    assert "message" in (tmp_path / "saved/sentence_bert_config.json").read_text()
    assert_close(embed(tmp_path / "saved", TEXTS, *FLOAT32), reference.encode(TEXTS))
    ours = embed(tmp_path / "saved", TEXTS, *FLOAT32, "--prompt-name", "query")
    assert_close(ours, reference.encode_query(TEXTS))


def test_a_decoder_that_reranks_through_its_chat_template(tmp_path):
    save_qwen3(tmp_path / "base")
    (tmp_path / "base/chat_template.jinja").write_text(ROLES)
    folder = tmp_path / "saved"
    settings = {"prompts": {"query": "Judge."}, "default_prompt_name": "query"}
    CrossEncoder(str(tmp_path / "base"), **settings).save(str(folder))
    expected = CrossEncoder(str(folder)).predict([(QUERY, text) for text in TEXTS])
    assert_close(score(folder, QUERY, TEXTS, *FLOAT32), expected)
    (folder / "chat_template.jinja").write_text("{{ messages[0].content }}")
    assert "leaves out the document" in refusal("embed", folder, "--query", "a", "-p", "b")


def test_an_encoder_without_those_files_takes_the_mean_and_says_so(tmp_path):
    save_bert(tmp_path, transformers.BertForPreTraining)
    assert_close(embed(tmp_path, TEXTS, *FLOAT32), SentenceTransformer(str(tmp_path)).encode(TEXTS))
    assert "does not say how it pools" in launch("embed", tmp_path, "-p", "a").stderr
    assert "does not say" not in launch("embed", tmp_path, "-p", "a", "--pooling", "cls").stderr


def test_a_folder_with_only_a_word_list_and_a_setting_to_lowercase(tmp_path):
    save_bert(tmp_path)
    add_pooling(tmp_path, "mean_tokens")
    (tmp_path / "tokenizer.json").unlink()
    copy_files(MINILM, tmp_path, "vocab.txt")
    expected = SentenceTransformer(str(tmp_path)).encode(TEXTS)
    assert_close(embed(tmp_path, TEXTS, *FLOAT32), expected)
    words = (tmp_path / "vocab.txt").read_bytes()
    (tmp_path / "vocab.txt").write_bytes(b"\xef\xbb\xbf" + words.replace(b"\n", b"\r\n"))
    assert_close(embed(tmp_path, TEXTS, *FLOAT32), expected)

    edit_json(tmp_path / "tokenizer_config.json", do_lower_case=False)
    assert not np.array_equal(*embed(tmp_path, ["Llamas", "llamas"]))
    write_json(tmp_path / "sentence_bert_config.json", {"do_lower_case": True})
    assert np.array_equal(*embed(tmp_path, ["Llamas", "llamas"]))


def test_the_length_is_the_one_that_was_trained_unless_a_flag_raises_it(tmp_path):
    folder, _ = saved(tmp_path, Pooling(60))
    text = SAMPLES["english"][:600]
    assert run_json("inspect", "-m", folder)[0]["context"] == 48
    assert "maximum length is 48 tokens" in refusal("embed", folder, "-p", text)
    assert embed(folder, [text], "--max-model-len", 600).shape == (1, 60)
    assert "600 positions" in refusal("embed", folder, "-p", text, "--max-model-len", 601)


@pytest.mark.parametrize(
    ("file", "change", "cause"),
    [
        ("1_Pooling/config.json", {"pooling_mode": "max"}, "pooling by max"),
        ("1_Pooling/config.json", {"pooling_mode": ["mean", "cls"]}, "by mean and cls"),
        ("2_Dense/config.json", {"use_residual": True}, "use_residual"),
        ("2_Dense/config.json", {"in_features": 61}, "should be 60"),
        ("2_Dense/config.json", {"out_features": 5}, "has the shape"),
        ("2_Dense/config.json", {"activation_function": "torch.nn.ReLU"}, "ReLU"),
        ("sentence_bert_config.json", {"processing_kwargs": {"text": {"a": 1}}}, "text"),
        ("config_sentence_transformers.json", {"default_prompt_name": "x"}, "default_prompt_name"),
        ("modules.json", {"type": "pylate.models.Dense.Dense"}, "pylate.models.Dense.Dense"),
        ("modules.json", {"path": "../base"}, "inside the model's"),
    ],
)
def test_what_would_give_other_vectors_is_refused(tmp_path, file, change, cause):
    folder, _ = saved(tmp_path, Pooling(60), Dense(60, 8))
    content = json.loads((folder / file).read_text())
    (content[-1] if file == "modules.json" else content).update(change)
    write_json(folder / file, content)
    assert cause in refusal("embed", folder, "-p", "a")
