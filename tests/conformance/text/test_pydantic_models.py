"""Schemas as Pydantic and zod write them."""

import datetime as dt
import decimal
import enum
import ipaddress
import json
import pathlib
import uuid
from typing import Annotated, Any, Literal, NamedTuple

import jsonschema
import pydantic
import pytest
from judge import judged
from pydantic import BaseModel, ConfigDict, Field
from scripted_model import write_indifferent_model
from serving import Server
from typing_extensions import TypedDict


class Colour(enum.StrEnum):
    RED = "red"
    GREEN = "green"
    BLUE = "blue"


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 2


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = Field(ge=1, le=9)


class Dog(BaseModel):
    model_config = ConfigDict(extra="forbid")
    kind: Literal["dog"]
    name: str | None = None


class Tree(BaseModel):
    value: int
    children: list["Tree"] = Field(max_length=1)


class Loose(BaseModel):
    model_config = ConfigDict(extra="allow")
    zip_code: str = Field(alias="zip-code", pattern=r"^\d{5}$", examples=["12345"])


class Point(NamedTuple):
    x: float
    y: float


class Film(TypedDict, total=False):
    title: str
    year: int


def where(kind, **rules):
    return Annotated[kind, Field(**rules)]


TYPES = [
    *(str, int, float, bool, bytes, Any, None, Colour, Level, Cat, Tree, Loose, Point, Film),
    *(dt.date, dt.datetime, dt.time, dt.timedelta, pydantic.AwareDatetime),
    *(uuid.UUID, pydantic.UUID1, pydantic.UUID4, pathlib.Path, pydantic.SecretStr),
    *(pydantic.HttpUrl, pydantic.AnyUrl, pydantic.Base64Bytes, pydantic.PositiveInt),
    *(ipaddress.IPv4Address, ipaddress.IPv6Address, pydantic.IPvAnyAddress, pydantic.NegativeFloat),
    *(list[Cat], set[Colour], frozenset[Level], tuple[int, str], tuple[float, ...]),
    *(dict[str, int], dict[Colour, int], dict[Literal["a", "b"], Cat], dict[str, list[bool]]),
    dict[where(str, pattern="^[a-z]{2}$"), int],
    dict[where(str, max_length=3), bool],
    *(int | str | None, Cat | Dog, where(Cat | Dog, discriminator="kind"), Literal[1, "a", None]),
    *(where(int, multiple_of=5), where(int, multiple_of=3, gt=0, lt=100)),
    *(where(float, multiple_of=0.5), where(float, gt=0, le=1), where(int, ge=0, multiple_of=15)),
    where(str, pattern="^[a-z]+$", max_length=6),
    where(str, pattern=r"^[A-Z][a-z]*$", min_length=3, max_length=8),
    where(str, min_length=2, max_length=4),
    where(list[int], min_length=2, max_length=3),
    decimal.Decimal,
    # No grammar holds these three.
    set[str],
    where(str, pattern=r"^(?=.*\d)[a-z\d]{3}$"),
    where(int, multiple_of=1234),
]
MODELS = [
    pydantic.create_model("M", __config__=ConfigDict(regex_engine="python-re"), field=(kind, ...))
    for kind in TYPES
]
SAFE = {"minimum": -(2**53) + 1, "maximum": 2**53 - 1}
ZOD_EMAIL = r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"  # noqa: E501
ZOD = [
    ({"type": "integer", "multipleOf": 2, **SAFE}, 14, 15),
    ({"type": "string", "format": "email", "pattern": ZOD_EMAIL}, "ada@acme.com", "a..b@acme.com"),
    ({"type": "string", "format": "starts_with", "pattern": "^ab.*"}, "abc", "cab"),
    ({"type": "array", "items": [{"type": "string"}], "additionalItems": False}, ["a"], ["a", 1]),
    ({"anyOf": [{"not": {}}, {"type": "number", "nullable": True}]}, 1.5, "a"),
    ({"type": "number", "minimum": 1, "exclusiveMinimum": True}, 2, 1),
    (
        {"propertyNames": {"type": "string"}, "additionalProperties": {"const": 1}},
        {"a": 1},
        {"a": 2},
    ),
    ({"allOf": [{"required": ["a"]}, {"required": ["b"]}]}, {"a": 1, "b": 2}, {"a": 1}),
    ({"type": "string", "pattern": r"^\p{Lu}\w*$"}, "Éa", "éa"),
]


@pytest.fixture(scope="module")
def indifferent(tmp_path_factory):
    folder = tmp_path_factory.mktemp("indifferent")
    tokens = write_indifferent_model(folder)
    with Server(folder) as server:
        # The bias ends strings and lists soon.
        server.bias = {tokens[character]: 3 for character in '"]}'}
        yield server


def test_the_grammar_alone_holds_nearly_all():
    verdicts = judged((model.model_json_schema(), []) for model in MODELS)
    assert [verdict.get("is_exact") for verdict in verdicts] == [True] * 57 + [False] * 3


@pytest.mark.parametrize("model", MODELS, ids=[str(kind)[:60] for kind in TYPES])
def test_a_finished_reply_validates_or_is_an_error(indifferent, model):
    schema = model.model_json_schema()
    asked = {"prompt": [1], "guided_json": schema, "temperature": 1.5, "max_tokens": 1500}
    finished = 0
    for seed in range(20):
        body = asked | {"seed": seed, "logit_bias": indifferent.bias}
        reply = json.loads(indifferent.request("POST", "/v1/completions", body).text)
        if "error" in reply:
            assert model in MODELS[-3:]
            assert "does not pass its schema" in reply["error"]["message"]
        elif reply["choices"][0]["finish_reason"] == "stop":
            # The schema of a Decimal allows any string, which Pydantic then refuses.
            if model is not MODELS[TYPES.index(decimal.Decimal)]:
                model.model_validate_json(reply["choices"][0]["text"])
            jsonschema.validate(json.loads(reply["choices"][0]["text"]), schema)
            finished += 1
    assert finished > 10 or model in MODELS[-3:]


def test_zods_spellings():
    verdicts = judged((schema, values) for schema, *values in ZOD)
    assert [verdict.get("given") for verdict in verdicts] == [[True, False]] * len(ZOD)
