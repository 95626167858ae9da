"""Other converters' GGUF vocabularies, against llama.cpp and the models' own tokenizers."""

import json
import random
import re
import subprocess

import pytest
from program import refusal, run, run_json
from tokenizers import Regex, Tokenizer, models, pre_tokenizers, trainers
from trained_tokenizers import TEKKEN_PATTERN, like_llama3
from vocabulary_files import read_keys, rewrite, write_keys

NORMAL, CONTROL, USER_DEFINED, UNUSED = 1, 3, 4, 5

# Falcon's own tokenizer also parts a number from the space before it; see test_family_tokenizers.
NAMES = """
    llama-bpe llama3 llama-v3 falcon3 falcon-h1 pixtral midm-2.0 lfm2 jina-v5-nano glm4 chatglm-bpe
    dbrx smaug-bpe qwen2 deepseek-r1-qwen stablelm2 megrez kormo f2llmv2 hunyuan solar-open grok-2
    bailingmoe bailingmoe2 llada-moe qwen35 gpt-2 phi-2 mpt olmo jais trillion granite-docling
    gigachat a.x-4.0 mellum exaone4 jina-es jina-de jina-v2-es jina-v2-de jina-v1-en jina-v2-code
    roberta-bpe modern-bert starcoder refact command-r smollm codeshell exaone minerva-7b mellum2
    bloom poro-chat gpt3-finnish viking tekken gpt-4o llama4 kanana2 talkie minimax-m2
    deepseek-coder deepseek-llm deepseek-v3 hunyuan-dense joyai-llm seed-coder minicpm5 default
""".split()  # noqa: SIM905
# Only architectures that chaski does not run have these.
OTHER_NAMES = """
    afmoe chameleon cohere2moe exaone-moe gemma4 granite-embed-multi-311m granite-embed-multi-97m
    jais-2 kimi-k2 laguna sarvam-moe superbpe tiny_aya whitespace youtu
""".split()  # noqa: SIM905

BITS = [" ", " ", "  ", "\n", "\r\n", "\t", "the", "The", "CAT", "'s", "'LL", "1", "12345", "é"]
BITS += ["мир", "驿站", "かな", "한글", "。", "，", ".", "!?", "/", "(", "$", "+=", "`", "_", "🦩"]
# llama.cpp only approximates Mistral's and OpenAI's patterns on these, and on a capital that
# follows a letter outside ASCII.
CASED_BITS = ["É", "Мир", "e\u0301", "हिन्दी"]


def salad(bits, count=3000):
    return "".join(random.Random(0).choices(bits, k=count))


TEXT = re.sub(r"(?<=[éр站な글])(?=[A-Z])", " ", salad(BITS))
CASED_TEXT = salad(BITS + CASED_BITS)


@pytest.fixture(scope="module")
def bpe():
    """Its merges cross every border between words, so that a wrong cut changes the ids."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    trainer = trainers.BpeTrainer(
        vocab_size=1800,
        special_tokens=["<s>", "</s>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
    )
    bits = BITS + CASED_BITS
    tokenizer.train_from_iterator([one + other for one in bits for other in bits], trainer)
    model = json.loads(tokenizer.to_str())["model"]
    # No merge makes this word, so it shows whether merges are ignored.
    model["merges"] = [tuple(pair) for pair in model["merges"] if "".join(pair) != "the"]
    return model


@pytest.fixture(scope="module")
def keys(bpe):
    tokens = [*sorted(bpe["vocab"], key=bpe["vocab"].get), "<mask>"]
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": [CONTROL] * 2 + [NORMAL] * (len(tokens) - 2),
        "tokenizer.ggml.merges": [" ".join(pair) for pair in bpe["merges"]],
        "tokenizer.ggml.bos_token_id": 0,
        "tokenizer.ggml.eos_token_id": 1,
    }


def our_ids(model, text, *flags):
    return json.loads(run("tokenize", "-m", model, f"--prompt={text}", *flags))


def llama_cpp_ids(model, text):
    """None if this build does not know the pre-tokenizer."""
    command = ["llama-tokenize", "-m", model, "--stdin", "--ids", "--no-escape"]
    result = subprocess.run(command, input=text.encode(), capture_output=True, check=False)
    if b"unknown pre-tokenizer" in result.stderr:
        return None
    assert result.returncode == 0, result.stderr[-2000:]
    return json.loads(result.stdout)


@pytest.mark.parametrize("name", NAMES)
def test_each_pre_tokenizer_gives_llama_cpps_ids(llama_cpp_programs, tmp_path, keys, name):
    path = write_keys(tmp_path / "v.gguf", keys | {"tokenizer.ggml.pre": name})
    approximated = name in ("tekken", "gpt-4o", "llama4", "kanana2", "talkie", "minimax-m2")
    text = TEXT if approximated else CASED_TEXT
    ours, theirs = our_ids(path, text), llama_cpp_ids(path, text)
    if theirs is None:
        pytest.skip("this build of llama.cpp is older than the name")
    assert ours == theirs


def test_tekken_gives_mistrals_own_ids(tmp_path, bpe, keys):
    tokenizer = Tokenizer(models.BPE(bpe["vocab"], bpe["merges"], ignore_merges=True))
    words = pre_tokenizers.Split(Regex(TEKKEN_PATTERN), "isolated")
    spelling = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([words, spelling])
    path = write_keys(tmp_path / "v.gguf", keys | {"tokenizer.ggml.pre": "tekken"})
    assert our_ids(path, CASED_TEXT) == [0, *tokenizer.encode(CASED_TEXT).ids]


@pytest.mark.parametrize("name", OTHER_NAMES)
def test_another_pre_tokenizer_is_refused_by_name(tmp_path, keys, name):
    path = write_keys(tmp_path / "v.gguf", keys | {"tokenizer.ggml.pre": name})
    assert re.search(f"{name}.*--tokenizer", refusal("tokenize", "-m", path, "-p", "a"))


def test_every_name_and_key_of_llama_cpp_is_accounted_for(llama_cpp_source):
    vocabulary = (llama_cpp_source / "src/llama-vocab.cpp").read_text()
    names = set(re.findall(r'tokenizer_pre == "(.+?)"', vocabulary))
    assert names == {"falcon", *NAMES, *OTHER_NAMES}
    used = """
        model pre tokens token_type scores merges add_bos_token add_eos_token add_space_prefix
        bos_token_id eos_token_id eot_token_id eom_token_id unknown_token_id padding_token_id
        fim_pad_token_id fim_rep_token_id fim_sep_token_id suppress_tokens
    """
    listed = re.findall(
        r'"tokenizer\.ggml\.(.+?)"', (llama_cpp_source / "src/llama-arch.cpp").read_text()
    )
    assert set(listed) == {*used.split(), *HARMLESS_KEYS, "precompiled_charsmap"}


HARMLESS_KEYS = {
    "token_type_count": 2,
    "add_sep_token": True,
    "remove_extra_whitespaces": True,
    "normalizer.lowercase": True,
    "normalizer.strip_accents": True,
} | {
    f"{name}_token_id": 5
    for name in (
        "seperator",
        "cls",
        "mask",
        "fim_pre",
        "fim_suf",
        "fim_mid",
        "prefix",
        "suffix",
        "middle",
    )
}


@pytest.mark.parametrize(
    "changes",
    [HARMLESS_KEYS, {"add_bos_token": False, "add_eos_token": True}, {"add_space_prefix": True}],
    ids=["harmless", "affixes", "space"],
)
def test_other_keys_do_what_they_do_in_llama_cpp(llama_cpp_programs, tmp_path, keys, changes):
    changes = {f"tokenizer.ggml.{key}": value for key, value in changes.items()}
    path = write_keys(tmp_path / "v.gguf", keys | {"tokenizer.ggml.pre": "llama3"} | changes)
    ours, theirs = our_ids(path, CASED_TEXT), llama_cpp_ids(path, CASED_TEXT)
    # Its program adds the end token only where it adds BOS.
    assert ours == theirs + ([1] if "tokenizer.ggml.add_eos_token" in changes else [])


def test_a_file_that_names_no_pre_tokenizer_is_refused(tmp_path, keys):
    path = write_keys(tmp_path / "v.gguf", keys)
    assert "--tokenizer" in refusal("tokenize", "-m", path, "-p", "a")
    like_llama3().save(str(tmp_path / "tokenizer.json"))
    flags = ("--tokenizer", tmp_path / "tokenizer.json")
    assert our_ids(path, TEXT, *flags) == like_llama3().encode(TEXT).ids


def test_llama_3s_vocabulary_tells_its_pre_tokenizer(tmp_path, keys):
    tokens = keys["tokenizer.ggml.tokens"]
    tokens = [*tokens, *(f"<{n}>" for n in range(len(tokens), 128000)), "<|begin_of_text|>"]
    changes = {"tokenizer.ggml.tokens": tokens, "tokenizer.ggml.token_type": None}
    named = write_keys(tmp_path / "named.gguf", keys | {"tokenizer.ggml.pre": "llama-bpe"})
    assert our_ids(write_keys(tmp_path / "v.gguf", keys | changes), TEXT) == our_ids(named, TEXT)


@pytest.mark.parametrize("name", ["falcon", "gpt-2"])
def test_a_published_vocabulary_tells_its_pre_tokenizer(reference_data, tmp_path, name):
    named = reference_data / f"data/vocab/ggml-vocab-{name}.gguf"
    unnamed = tmp_path / "v.gguf"
    unnamed.write_bytes(named.read_bytes().replace(b"tokenizer.ggml.pre", b"general.unread.key", 1))
    assert our_ids(unnamed, TEXT) == our_ids(named, TEXT)


@pytest.fixture(scope="module")
def scripted_gguf(scripted_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("scripted") / "model.gguf"
    run("convert", "-m", scripted_model, "--quantization", "F32", "-o", path)
    return path


def with_marker(source, path, spelling, kind, **changes):
    """The third word of the reply to "[count]" gets this spelling and type. Returns its id."""
    keys = read_keys(source)
    tokens, kinds = keys["tokenizer.ggml.tokens"], keys["tokenizer.ggml.token_type"]
    token = tokens.index("Ġthree")
    tokens[1], tokens[token], kinds[token] = "<last>", spelling, kind
    tokens[tokens.index("Yes.")] = "on"  # a file must have a merge
    changes = {f"tokenizer.ggml.{key}": value or token for key, value in changes.items()}
    changes |= {"tokenizer.ggml.tokens": tokens, "tokenizer.ggml.token_type": kinds}
    rewrite(source, path, changes | {"tokenizer.ggml.merges": ["o n"]})
    return token


def reply_of(path):
    (reply,) = run_json("generate", "-m", path, "-p", "[count]", "-n", 4)
    return reply["text"], reply["finish_reason"]


@pytest.mark.parametrize(
    ("spelling", "kind"),
    [
        *(("<|im_end|>", kind) for kind in (NORMAL, CONTROL, USER_DEFINED, UNUSED)),
        ("<|eot_id|>", NORMAL),
        ("<|file_sep|>", USER_DEFINED),
        ("</s>", CONTROL),
    ],
)
def test_a_reply_ends_at_a_marker_of_any_type(scripted_gguf, tmp_path, spelling, kind):
    token = with_marker(scripted_gguf, tmp_path / "m.gguf", spelling, kind)
    assert reply_of(tmp_path / "m.gguf") == ("one two", "stop")
    assert our_ids(tmp_path / "m.gguf", spelling)[-1] == token


def test_a_reply_ends_at_a_token_that_a_key_names(scripted_gguf, tmp_path):
    with_marker(scripted_gguf, tmp_path / "m.gguf", "<next>", CONTROL, fim_sep_token_id=None)
    assert reply_of(tmp_path / "m.gguf") == ("one two", "stop")


def test_the_html_tag_in_a_byte_level_vocabulary_is_text(scripted_gguf, tmp_path):
    with_marker(scripted_gguf, tmp_path / "m.gguf", "</s>", NORMAL)
    assert reply_of(tmp_path / "m.gguf") == ("one two</s> report", "length")
