import io
import json
import random

import pytest
import sentencepiece
from program import refusal, run
from reference import SAMPLES, edit_json
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)
from transformers import LlamaTokenizer

LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
BITS = [
    " ",
    "  ",
    "\n",
    "\r\n",
    "\t",
    "\u00a0",
    "\u3000",
    "the",
    "The",
    "'S",
    "12345",
    "。",
    "驿站",
]
BITS += ["🦩", "é", "e\u0301", "\ufeff", "\0", "</s>", "<s>", "<|im_end|>", "!?", "▁", "ab", "cd"]
SALAD = ["".join(random.Random(n).choices(BITS, k=1 + n % 12)) for n in range(300)]
TEXTS = [
    *SAMPLES.values(),
    *SALAD,
    "",
    "</s>Hello",
    "</s> Hello",
    "abcd",
    "résumé",
    "re\u0301sume\u0301",
]
LONG_RUNS = ["\n" * 200_000, " " * 200_000, "a" * 200_000]


@pytest.fixture
def assert_encodes(tmp_path_factory):
    def check(model, reference, texts, *flags):
        folder = tmp_path_factory.mktemp("texts")
        for index, text in enumerate(texts):
            (folder / str(index)).write_bytes(text.encode())
        files = [f"--file={folder / str(index)}" for index in range(len(texts))]
        lines = run("tokenize", "-m", model, *files, *flags).splitlines()
        for text, line in zip(texts, lines, strict=True):
            assert json.loads(line) == reference(text), repr(text[:80])

    return check


def ids_of(tokenizer):
    return lambda text: tokenizer.encode(text).ids


def trained(tokenizer, **options):
    special = ["<unk>", "<s>", "</s>"]
    trainer = trainers.BpeTrainer(vocab_size=900, special_tokens=special, **options)
    tokenizer.train_from_iterator([*SAMPLES.values(), "a" * 40, " " * 40], trainer)
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return tokenizer


def like_llama3(normalizer=None):
    tokenizer = Tokenizer(models.BPE(ignore_merges=True))
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(LLAMA3_PATTERN), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    return trained(tokenizer, initial_alphabet=pre_tokenizers.ByteLevel.alphabet())


def like_llama2(legacy):
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", byte_fallback=True, fuse_unk=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    described = json.loads(trained(tokenizer).to_str())
    vocabulary = described["model"]["vocab"]
    vocabulary |= {f"<0x{byte:02X}>": len(vocabulary) + byte for byte in range(256)}
    tokenizer = Tokenizer.from_str(json.dumps(described))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    if legacy:
        tokenizer.pre_tokenizer = None
        marking = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        tokenizer.normalizer = normalizers.Sequence(marking)
    tokenizer.decoder = decoders.Sequence(
        [
            decoders.Replace("▁", " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", 1),
        ]
    )
    return tokenizer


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
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter("\n".join(SAMPLES.values()).splitlines()),
        model_writer=model,
        model_type="bpe",
        vocab_size=900,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        minloglevel=2,
    )
    (tmp_path / "tokenizer.model").write_bytes(model.getvalue())
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())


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
