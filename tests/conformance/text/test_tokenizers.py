import json

import pytest
from program import refusal, run
from reference import edit_json
from tokenizers import AddedToken, Tokenizer, normalizers
from trained_tokenizers import TEXTS, like_llama2, like_llama3, save_sentencepiece
from transformers import LlamaTokenizer

LONG_RUNS = ["\n" * 200_000, " " * 200_000, "a" * 200_000]


def ids_of(tokenizer):
    return lambda text: tokenizer.encode(text).ids


def with_added_tokens():
    tokenizer = like_llama3()
    stripping = AddedToken("12345", lstrip=True, rstrip=True)
    tokenizer.add_tokens(["ab", "bcd", AddedToken("the", single_word=True), stripping])
    return tokenizer


KINDS = {
    "byte level": like_llama3,
    "NFC": lambda: like_llama3(normalizers.NFC()),
    "added tokens": with_added_tokens,
    "legacy spaces": lambda: like_llama2(legacy=True),
    "first space only": lambda: like_llama2(legacy=False),
}


@pytest.mark.parametrize("kind", KINDS)
def test_agrees_with_tokenizers(tmp_path, assert_encodes, kind):
    tokenizer = KINDS[kind]()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    assert_encodes(tmp_path, ids_of(tokenizer), TEXTS + LONG_RUNS)
    ids = tokenizer.encode("one two\n🦩 饕餮").ids
    decoded = run("tokenize", "-m", tmp_path, "--decode", "--no-special", stdin=json.dumps(ids))
    assert decoded == tokenizer.decode(ids) == "one two\n🦩 饕餮"


def test_an_unknown_normaliser_is_refused(tmp_path):
    like_llama3().save(str(tmp_path / "tokenizer.json"))
    edit_json(tmp_path / "tokenizer.json", normalizer={"type": "Nmt"})
    assert "Nmt" in refusal("tokenize", "-m", tmp_path, "-p", "a")


@pytest.fixture
def pieces(tmp_path):
    return save_sentencepiece(tmp_path)


def test_agrees_with_sentencepiece(tmp_path, assert_encodes, pieces):
    assert_encodes(tmp_path, pieces.encode, TEXTS + LONG_RUNS, "--no-special")


@pytest.mark.parametrize("legacy", [True, False])
def test_the_space_after_a_special_token(tmp_path, assert_encodes, pieces, legacy):
    config = {"legacy": legacy, "add_bos_token": True, "bos_token": "<s>", "eos_token": "</s>"}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))

    def each_part_by_itself(text):
        return [1, 2, *pieces.encode(text.removeprefix("</s>"))]

    reference = each_part_by_itself if legacy else LlamaTokenizer.from_pretrained(tmp_path).encode
    assert_encodes(tmp_path, reference, ["</s>Hello", "</s> Hello"])


def test_the_real_tokenizer(real_model, assert_encodes):
    tokenizer = Tokenizer.from_file(str(real_model / "tokenizer.json"))
    assert_encodes(real_model, ids_of(tokenizer), TEXTS + LONG_RUNS)


def test_the_real_tokenizer_on_long_documents(real_model, assert_encodes, reference_data):
    paths = [reference_data / "data/wikitext-2/test.txt", *reference_data.glob("*/*.txt")]
    tokenizer = Tokenizer.from_file(str(real_model / "tokenizer.json"))
    assert_encodes(real_model, ids_of(tokenizer), [path.read_bytes().decode() for path in paths])


@pytest.mark.parametrize("name", ["falcon", "gpt-2", "llama-spm"])
def test_gguf_vocabularies_give_the_published_ids(assert_encodes, reference_data, name):
    model = reference_data / f"data/vocab/ggml-vocab-{name}.gguf"
    texts = (
        model.with_suffix(".gguf.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    )
    lines = model.with_suffix(".gguf.out").read_text().splitlines()
    published = {text: list(map(int, ids.split())) for text, ids in zip(texts, lines, strict=True)}
    assert_encodes(model, published.get, texts, "--no-special")
