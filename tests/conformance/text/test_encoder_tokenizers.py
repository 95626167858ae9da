"""WordPiece and Unigram, against `tokenizers`."""

import json
import random

import pytest
from huggingface_hub import hf_hub_download
from program import refusal, run
from reference import SAMPLES, edit_json, tiny_llama
from tokenizers import (
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)
from trained_tokenizers import TEXTS

PUBLISHED = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "google-bert/bert-base-multilingual-cased",
    "FacebookAI/xlm-roberta-base",
]
# Letters, marks and symbols that Unicode has had since its version 8, which `tokenizers` knows.
BLOCKS = [(0, 0x377), (0x400, 0x52F), (0x915, 0x94D), (0x1E00, 0x1EFF), (0x2000, 0x2064)]
BLOCKS += [(0x2460, 0x24FF), (0x3000, 0x3096), (0xAC00, 0xAC40), (0xFB00, 0xFB06), (0xFF01, 0xFF9F)]
CHARACTERS = [chr(code) for first, last in BLOCKS for code in range(first, last + 1)]
ODD = ["".join(random.Random(n).choices(CHARACTERS + [" ", "a"] * 200, k=200)) for n in range(100)]
ODD += [
    "İSTANBUL ΟΔΟΣ",
    "a [MASK] <mask> b [SEP]",
    "x" * 100,
    "x" * 101,
    " " * 100_000,
    "ab" * 50_000,
]


def published(name, folder):
    tokenizer = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
    (folder / "tokenizer.json").symlink_to(hf_hub_download(name, "tokenizer.json"))
    # The length of a text is for its model to judge.
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_tokenizers(tmp_path, assert_encodes, name):
    tokenizer = published(name, tmp_path)
    assert_encodes(tmp_path, lambda text: tokenizer.encode(text).ids, TEXTS + ODD)
    ids = tokenizer.encode("Unquestionably, it's Zorblandia! 驿站").ids
    assert run(
        "tokenize", "-m", tmp_path, "--decode", "--no-special", stdin=json.dumps(ids)
    ) == tokenizer.decode(ids)


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_tokenizers_on_long_texts(tmp_path, assert_encodes, reference_data, name):
    tokenizer = published(name, tmp_path)
    files = [reference_data / "data/wikitext-2/test.txt", *reference_data.glob("seeds/*.txt")]
    assert_encodes(
        tmp_path, lambda text: tokenizer.encode(text).ids, [file.read_text() for file in files]
    )


def small_unigram(**options):
    trained = Tokenizer(models.Unigram())
    trained.pre_tokenizer = pre_tokenizers.Metaspace()
    trainer = trainers.UnigramTrainer(vocab_size=500, unk_token="<unk>", special_tokens=["<unk>"])
    trained.train_from_iterator([SAMPLES["english"], SAMPLES["code"]], trainer)
    pieces = [tuple(piece) for piece in json.loads(trained.to_str())["model"]["vocab"]]
    tokenizer = Tokenizer(
        models.Unigram(pieces + [(f"<0x{b:02X}>", 0.0) for b in range(250)], 0, **options)
    )
    steps = [
        normalizers.Strip(),
        normalizers.NFKD(),
        normalizers.StripAccents(),
        normalizers.Lowercase(),
    ]
    tokenizer.normalizer = normalizers.Sequence(steps)
    tokenizer.pre_tokenizer, tokenizer.decoder = trained.pre_tokenizer, decoders.Metaspace()
    tokenizer.post_processor = processors.RobertaProcessing(("b", 2), ("a", 1))
    return tokenizer


@pytest.mark.parametrize("byte_fallback", [False, True])
def test_unigrams_other_options(tmp_path, assert_encodes, byte_fallback):
    tokenizer = small_unigram(byte_fallback=byte_fallback)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    assert_encodes(tmp_path, lambda text: tokenizer.encode(text).ids, TEXTS + ODD)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"model": {"type": "WordPiece", "vocab": {"a": 0}}}, "unk_token is not in"),
        ({"model": {"type": "Unigram", "vocab": [["a", 0]], "unk_id": 1}}, "(unk_id) is not in"),
        (
            {"model": {"type": "Unigram", "vocab": [["a" * 257, 0]], "unk_id": 0}},
            "more than 256 bytes",
        ),
        (
            {"normalizer": {"type": "Precompiled", "precompiled_charsmap": "/////w=="}},
            "is cut short",
        ),
    ],
)
def test_damaged_files_are_refused(tmp_path, keys, cause):
    small_unigram().save(str(tmp_path / "tokenizer.json"))
    edit_json(tmp_path / "tokenizer.json", **keys)
    assert cause in refusal("tokenize", "-m", tmp_path, "-p", "a")


def test_gguf_takes_only_bpe(tmp_path):
    tiny_llama(vocab_size=800).save_pretrained(tmp_path / "model")
    small_unigram().save(str(tmp_path / "model/tokenizer.json"))
    command = (
        "convert",
        "-m",
        tmp_path / "model",
        "--quantization",
        "F32",
        "-o",
        tmp_path / "a.gguf",
    )
    assert "only a BPE tokenizer" in refusal(*command)
