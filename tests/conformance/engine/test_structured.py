"""Replies in a required form, checked by jsonschema, re and Pydantic."""

import enum
import json
import os
import re
import shutil

import jsonschema
import pydantic
import pytest
from program import refusal, run_json
from reference import tiny_llama
from schemas import CHECKED_SCHEMAS, SCHEMAS, record, text
from serving import Server

HI = [{"role": "user", "content": "Tell me about Ada, who is 36, in JSON."}]


@pytest.fixture(scope="module")
def wild(tmp_path_factory, real_model):
    """Random weights try far stranger tokens than a trained model does, and faster."""
    folder = tmp_path_factory.mktemp("wild")
    tiny_llama(vocab_size=49152, max_position_embeddings=2048, hidden_size=24).save_pretrained(
        folder
    )
    for file in real_model.glob("tokenizer*"):
        shutil.copy(file, folder)
    with Server(
        real_model if os.environ.get("CHASKI_REAL_SCHEMAS") else folder, "-c", 2048
    ) as server:
        yield server


def replies(server, n=20, **fields):
    choices = server.post(
        "/v1/chat/completions", messages=HI, n=n, temperature=1.5, seed=1, **fields
    )["choices"]
    assert {choice["finish_reason"] for choice in choices} <= {"stop", "tool_calls"}
    return [choice["message"] for choice in choices]


@pytest.mark.parametrize("schema", SCHEMAS)
def test_every_reply_passes_its_schema(wild, schema):
    for reply in replies(
        wild,
        response_format={"type": "json_schema", "json_schema": {"name": "a", "schema": schema}},
    ):
        jsonschema.validate(
            json.loads(reply["content"]), schema, format_checker=jsonschema.FormatChecker()
        )


@pytest.mark.parametrize(
    "pattern",
    [r"(yes|no|é+ü)?!{1,3}", r"[^\d\s]{3}\.\S\D\x41\u4e2d", r"(?P<a>[]a-c-]){2}(?:\w|[😀-🙏]){,4}"],
)
def test_a_regex_matches_whole(wild, pattern):
    for reply in replies(wild, structured_outputs={"regex": pattern}):
        assert re.fullmatch(pattern, reply["content"])


@pytest.mark.parametrize("schema", CHECKED_SCHEMAS)
def test_what_no_grammar_holds_is_checked_at_the_end(wild, schema):
    statuses = set()
    for seed in range(40):
        asked = {"prompt": "a", "guided_json": schema, "temperature": 1.5, "seed": seed}
        response = wild.request("POST", "/v1/completions", asked | {"max_tokens": 200})
        statuses.add(response.status)
        reply = json.loads(response.text)
        if response.status == 200:
            jsonschema.validate(json.loads(reply["choices"][0]["text"]), schema)
        else:
            assert "does not pass its schema" in reply["error"]["message"]
    assert statuses == {200, 400}


def test_choices_keys_in_order_and_triton(wild):
    assert {reply["content"] for reply in replies(wild, 60, guided_choice=["a", "ab", "是"])} == {
        "a",
        "ab",
        "是",
    }
    schema = record(z=text(1), a=text(1))
    assert list(json.loads(replies(wild, 1, guided_json=schema)[0]["content"])) == ["z", "a"]
    guide = {
        "guided_decoding_guide_type": "json_schema",
        "guided_decoding_guide": json.dumps(schema),
    }
    reply = wild.post(
        "/v2/models/ensemble/generate",
        text_input="a",
        max_tokens=200,
        exclude_input_in_output=True,
        **guide,
    )
    jsonschema.validate(json.loads(reply["text_output"]), schema)


def test_required_and_named_tools(wild):
    parameters = {
        "find": SCHEMAS[0],
        "draw": {"$defs": SCHEMAS[10]["$defs"], **record(at={"$ref": "#/$defs/point"})},
        "rest": {},
    }
    tools = [
        {"type": "function", "function": {"name": name, "parameters": schema}}
        for name, schema in parameters.items()
    ]
    for choice, names in (
        ("required", set(parameters)),
        ({"type": "function", "function": {"name": "draw"}}, {"draw"}),
    ):
        calls = [
            call["function"]
            for reply in replies(wild, tools=tools, tool_choice=choice)
            for call in reply["tool_calls"]
        ]
        assert {call["name"] for call in calls} == names
        for call in calls:
            jsonschema.validate(json.loads(call["arguments"]), parameters[call["name"]])


class Mood(enum.Enum):
    GLAD = "glad"
    SAD = "sad"


class Pet(pydantic.BaseModel):
    name: str = pydantic.Field(max_length=20)


class Person(pydantic.BaseModel):
    name: str = pydantic.Field(max_length=20)
    age: int = pydantic.Field(ge=0, le=130)
    mood: Mood
    pets: list[Pet] = pydantic.Field(max_length=1)
    city: str | None = pydantic.Field(max_length=20)


def test_openais_parse_and_json_object(real):
    asked = {"model": "m", "messages": HI, "temperature": 0, "max_tokens": 400}
    assert (
        real.client.chat.completions.parse(**asked, response_format=Person)
        .choices[0]
        .message.parsed.age
        == 36
    )
    reply = real.client.chat.completions.create(**asked, response_format={"type": "json_object"})
    assert "Ada" in json.loads(reply.choices[0].message.content).values()


def test_the_program_takes_a_file_and_beams(real_model, tmp_path):
    (tmp_path / "schema").write_text(
        json.dumps(SCHEMAS[1], ensure_ascii=False, indent=1), encoding="utf-8-sig", newline="\r\n"
    )
    command = ("generate", "-m", real_model, "-p", "JSON: ")
    for reply in run_json(
        *command, "--json-schema-file", tmp_path / "schema", "--beam-width", 2, "--n", 2
    ):
        jsonschema.validate(json.loads(reply["text"]), SCHEMAS[1])
    assert "more than one" in refusal(*command, "--regex", "a", "--choice", "b")


@pytest.mark.parametrize(
    ("schema", "named"),
    [
        (record(a={"type": "integer", "multipleOf": 0}), '"multipleOf" at #/properties/a'),
        ({"type": "text"}, "unknown value"),
        ({"type": "string", "pattern": "(a"}, "not valid"),
        ({"$ref": "other.json"}, "$ref"),
        ({"$ref": "#"}, "no text"),
        ({"type": "integer", "minimum": 5, "maximum": 4}, "no text"),
        ({"enum": ["a" * 200_000]}, "131072 bytes"),
        ({"type": "string", "pattern": "((a?){9999}){9999}"}, "too ambiguous"),
    ],
)
def test_what_cannot_be_enforced_is_refused(wild, schema, named):
    assert (
        named
        in wild.post("/v1/completions", 400, prompt="a", guided_json=schema)["error"]["message"]
    )
