"""Grammars mean what their schemas and regexes do, both ways: by jsonschema and re."""

import json
import random
import re
from pathlib import Path

import jsonschema
import pytest
import torch
from judge import judged
from reference import tiny_llama
from scripted_model import byte_spellings
from serving import Server
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

EOS = 0
INTEGER = {"type": "integer"}


def pattern(text, **more):
    return {"type": "string", "pattern": text, **more}


def closed(**properties):
    return {"properties": properties, "additionalProperties": False}


WORDS = ["", "a", "b", "ab", "ba", "aab", "abb", "bab", "cac", "cabc", "b,a", "a\nb", 'é"a', "ccab"]
NUMBERS = [0, 1, -1, 7, 10, 0.5, -0.25, 0.30000000000000004, 2**31, 2**53 + 1, 2**63 - 1, 2**64 - 1]
# Each value can be generated if it is valid, and only then.
CASES = [
    (pattern("^https://"), ["https://acme.com", "https://", "see https://a", "http://a"]),
    (pattern(r"\.com$"), ["https://acme.com", ".com", "a.com/b", "acme"]),
    (pattern("^https://", maxLength=16), ["https://acme.com", "https://acme.com/"]),
    (pattern(r"\.com$", maxLength=8), ["acme.com", "acmes.com", "日本語字.com"]),
    (pattern("ab", maxLength=4), [*WORDS, "abcc", "abccc", "cccab", "ccabc"]),
    *(
        (pattern(text), WORDS)
        for text in ["", "^", "$", "^$", "a", "^a|b$", "^(a|b)$", "(^a)|(b$)", "(^|,)a($|b)"]
    ),
    (pattern(r"^\D+$"), ["größe", "日本", "a1", "a٣"]),
    (pattern(r"^\W+$"), ["—。", "😀 !", "é", "_"]),
    (pattern(r"^[\d\D]+$"), ["é1\n"]),
    (INTEGER, NUMBERS),
    ({**INTEGER, "exclusiveMinimum": 2**53, "exclusiveMaximum": 2**64 - 1}, [*NUMBERS, 2**53]),
    ({"type": "number", "minimum": 0}, [*NUMBERS, 6.02e23, 6.6e-34, -6.6e-34]),
    ({"type": "number", "exclusiveMinimum": -0.25, "maximum": 7}, [*NUMBERS, 7.5, -0.2499]),
    ({"type": "number", "minimum": 1e-3, "exclusiveMaximum": 1e18}, [2e-5, 2e16, 1e18, 0.001]),
    ({"format": "date"}, ["2024-02-29", "2000-02-29", "1900-02-29", "2023-02-29", "0800-12-25"]),
    ({"format": "email"}, ["Ada@My-Company.com", "o'neil@a.ie", "nobody"]),
    ({"format": "uuid"}, ["123E4567-E89B-12D3-A456-426614174000", "123"]),
    ({"const": None, "anyOf": [INTEGER, {"type": "null"}]}, [None, 1]),
    ({"const": {"a": 1, "b": 2}, "enum": [{"b": 2.0, "a": 1}]}, [{"a": 1, "b": 2}, {"a": 1}]),
    (
        {"properties": {"ab": {"type": "null"}}, "additionalProperties": INTEGER},
        [{"ab": None, "a": 1, "abc": 2, "": 3}, {"é": 1}, {"ab": 1}, {"b": None}],
    ),
    (
        {"required": ["a"], "maxProperties": 2},
        [{"a": 1, "b": 2}, {"b": 2}, {"a": 1, "b": 2, "c": 3}],
    ),
]


def random_pattern(draw, depth=0):
    def atom():
        if depth < 2 and draw.random() < 0.25:
            return f"({random_pattern(draw, depth + 1)})"
        return draw.choice(["a", "b", "c", ".", "[ab]", "[^a]"])

    def branch():
        counts = ["", "", "", "?", "*", "+", "{2}", "{1,2}"]
        body = "".join(atom() + draw.choice(counts) for _ in range(draw.randint(1, 2)))
        return body if depth else draw.choice(["", "^"]) + body + draw.choice(["", "$"])

    return "|".join(branch() for _ in range(draw.randint(1, 2)))


def random_range(draw):
    low, high = sorted(round(draw.uniform(-200, 200), draw.randint(0, 3)) for _ in range(2))
    names = draw.choice([("minimum", "exclusiveMaximum"), ("exclusiveMinimum", "maximum")])
    near = [round(end + step, 4) for end in (low, high) for step in (0, 1e-3, -1e-3, 1, -1)]
    return dict(zip(names, (low, high), strict=True)), [value + 0.0 for value in near]


DRAW = random.Random(1)
CASES += [(pattern(random_pattern(DRAW)), WORDS) for _ in range(20)]
CASES += [random_range(DRAW) for _ in range(10)]
TINY = "0.000000000005"


def text_of(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


class Prober:
    """A model with no opinion, whose vocabulary has each example as one token."""

    def __init__(self, folder: Path):
        letters = byte_spellings()
        texts = [TINY, *(text_of(value) for _, values in CASES for value in values)]
        vocabulary = {word: token for token, word in enumerate(["</s>", *letters.values()])}
        self.tokens = {
            text: vocabulary.setdefault("".join(map(letters.get, text.encode())), len(vocabulary))
            for text in [*texts, '"', "}"]
        }
        model = tiny_llama(vocab_size=len(vocabulary), eos_token_id=EOS, num_hidden_layers=1)
        with torch.no_grad():
            model.lm_head.weight.zero_()
        model.save_pretrained(folder)
        tokenizer = Tokenizer(models.BPE(vocabulary, []))
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
        tokenizer.add_special_tokens(["</s>"])
        tokenizer.save(str(folder / "tokenizer.json"))
        self.server = Server(folder)

    def complete(self, schema, **fields):
        reply = self.server.post("/v1/completions", prompt=[1], guided_json=schema, **fields)
        return [choice["text"] for choice in reply["choices"] if choice["finish_reason"] == "stop"]

    def can_say(self, schema, text):
        # The penalty lets the end token win once the example has been said.
        bias = {self.tokens[text]: 100, EOS: 99}
        asked = {"logit_bias": bias, "presence_penalty": 2, "temperature": 0, "max_tokens": 2}
        return self.complete(schema, **asked) == [text]

    def samples(self, schema):
        bias = {self.tokens['"']: 4, self.tokens["}"]: 4, EOS: 1}
        return self.complete(schema, logit_bias=bias, n=8, seed=1, max_tokens=60)


@pytest.fixture(scope="module")
def prober(tmp_path_factory):
    prober = Prober(tmp_path_factory.mktemp("prober"))
    with prober.server:
        yield prober


@pytest.mark.parametrize(("schema", "values"), CASES, ids=[text_of(case[0]) for case in CASES])
def test_just_the_valid_values_can_be_generated(prober, schema, values):
    validator = jsonschema.Draft202012Validator(schema, format_checker=jsonschema.FormatChecker())
    said = [value for value in values if prober.can_say(schema, text_of(value))]
    assert said == [value for value in values if validator.is_valid(value)]
    for text in prober.samples(schema):
        validator.validate(json.loads(text))


def test_a_pattern_that_backtracks_without_end_is_a_miss():
    (verdict,) = judged([(pattern(r"^(a+)+(?=b)\1"), ["a" * 60, "aba", "a" * 5000 + "c"])])
    assert verdict["checked"] == [False] * 3


def test_a_tiny_range_is_more_than_zero(prober):
    assert prober.can_say({"minimum": 0, "maximum": 1e-11}, TINY)
    assert not prober.can_say({"minimum": 0, "maximum": 4e-12}, TINY)


def test_the_formats_of_integers_bound_them(prober):
    for name, largest in (("int32", 2**31 - 1), ("int64", 2**63 - 1)):
        for value in filter(lambda value: isinstance(value, int), NUMBERS):
            assert prober.can_say({**INTEGER, "format": name}, str(value)) == (value <= largest)


def test_a_regex_of_its_own_still_matches_whole(prober):
    asked = {"prompt": [1], "guided_regex": "(^a|b$)c?|d", "n": 20, "seed": 1}
    assert "anchor" in prober.server.post("/v1/completions", 400, **asked)["error"]["message"]
    asked["guided_regex"] = "(^a|b)c?$|d"
    texts = {choice["text"] for choice in prober.server.post("/v1/completions", **asked)["choices"]}
    assert len(texts) > 2
    assert all(re.fullmatch(asked["guided_regex"], text) for text in texts)


@pytest.mark.parametrize(
    ("schema", "invalid"),
    [
        ({"additionalProperties": False, "allOf": [closed(a=INTEGER)]}, {"a": 1}),
        ({"items": INTEGER, "allOf": [{"prefixItems": [True], "items": INTEGER}]}, ["a"]),
        ({"oneOf": [{"const": {"a": 1, "b": 2}}, {"const": {"b": 2, "a": 1}}]}, {"a": 1, "b": 2}),
        (pattern("^[[:alpha:]]+$"), "a]"),
        (pattern("(^a)+"), "ba"),
    ],
)
def test_what_a_grammar_would_misread_is_checked(schema, invalid):
    (verdict,) = judged([(schema, [invalid])])
    assert verdict == {"is_exact": False, "given": [False], "checked": [False]}
