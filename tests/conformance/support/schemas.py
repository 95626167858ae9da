"""Bounded JSON Schemas that between them use every keyword that chaski enforces."""


def text(most, **more):
    return {"type": "string", "maxLength": most, **more}


def record(**properties):
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def items(schema, most, **more):
    return {"type": "array", "items": schema, "maxItems": most, **more}


INTEGER = {"type": "integer"}
POINT = record(x={"type": "integer", "minimum": -15, "maximum": 230}, y={"type": "boolean"})
SCHEMAS = [
    record(name=text(12), age=INTEGER),
    record(名字=text(5, minLength=5), größe={"type": "number"}, **{"😀": {"type": "null"}}),
    record(
        **{'say "hi"': text(4), "back\\slash": INTEGER, "line\nbreak\t\x01": {"type": "boolean"}}
    ),
    {"enum": ["red", "grün", "蓝", 'a"b', 1, 12, 1.5, None, True, {"a": [1]}]},
    {"const": {"fixed": ["\\", "é", 2]}},
    {"type": "string", "enum": ["kept", 5]},
    {"anyOf": [text(3), INTEGER, items({"type": "null"}, 2)]},
    {
        "type": ["integer", "null", "string"],
        "maxLength": 2,
        "exclusiveMinimum": 7,
        "exclusiveMaximum": 1003,
    },
    {
        "type": "object",
        "properties": {"a": INTEGER, "b": text(2), "c": {"const": 1}},
        "additionalProperties": False,
    },
    {
        "properties": {"x": text(1), "y": {"type": "boolean"}, "z": text(1)},
        "required": ["y"],
        "minProperties": 1,
    },
    {"$defs": {"point": POINT}, **items({"$ref": "#/$defs/point"}, 3, minItems=2)},
    {
        "definitions": {"a/b": text(3)},
        **record(one={"allOf": [{"$ref": "#/definitions/a~1b"}], "minLength": 2}),
    },
    record(outer=record(middle=record(inner=items(text(3), 2)))),
    items(items({"enum": [0, 1]}, 2, minItems=1), 3),
    {
        "type": "array",
        "prefixItems": [text(2), INTEGER, {"const": "end"}],
        "items": False,
        "minItems": 2,
    },
    items({"type": "boolean"}, 4, prefixItems=[{"type": "null"}], minItems=3),
    record(none=items(INTEGER, 0), empty=text(0), bare=record()),
    items({"type": "number", "exclusiveMinimum": 0, "maximum": 0.35}, 3, minItems=1),
    record(
        cold={"type": "number", "minimum": -273.15, "exclusiveMaximum": -0.07},
        big={"type": "integer", "minimum": 99999},
    ),
    record(code={"type": "string", "pattern": r"^[A-Z]{2}-\d{3}(\.[^a-z\s]{1,3})?$"}),
    {"type": "string", "pattern": r'^["\\\n]{2,4}[一-龥]{1,2}\W.$', "maxLength": 8},
    record(**{name: {"type": "string", "format": name} for name in ("date", "ipv4", "uuid")}),
    {
        "oneOf": [
            record(kind={"const": "cat"}, lives=INTEGER),
            record(kind={"const": "dog"}, name=text(4)),
            {"type": "null"},
        ]
    },
    {
        "type": "object",
        "additionalProperties": False,
        "title": "Nothing",
        "description": "An empty object",
    },
    text(40, minLength=20),
    record(a={**INTEGER, "multipleOf": 7}, b={"multipleOf": 0.25, "minimum": -2, "maximum": 3}),
    items({"enum": ["a", "b", 3]}, 3, minItems=2, uniqueItems=True),
    {"propertyNames": {"enum": ["a", "b"]}, "additionalProperties": {"type": "boolean"}},
    {
        "allOf": [
            {"properties": {"a": text(3)}},
            {"properties": {"a": {"minLength": 2}, "b": POINT}},
        ]
    },
    {"type": "string", "pattern": "^[a-z]+-x$", "minLength": 5, "maxLength": 7},
    {"enum": [1, 5, "a", 12], "minimum": 4},
    record(**{name: {"type": "string", "format": name} for name in ("ipv6", "duration")}),
]
# No grammar holds a reply to these alone, so it is checked when it ends.
CHECKED_SCHEMAS = [
    items({**INTEGER, "minimum": 0, "maximum": 3}, 3, minItems=2, uniqueItems=True),
    {"oneOf": [{"enum": [1, 2]}, {"enum": [2, 3]}]},
    {"type": "string", "pattern": "^(?!a)[ab]{2}$"},
    {"type": "string", "pattern": r"^(.)\1?[a-m]", "maxLength": 2},
    {"enum": [1, 2, 3], "not": {"const": 2}},
    items({"type": "boolean"}, 2, contains={"const": True}),
    {
        **record(a={"type": "boolean"}, b={"type": "boolean"}),
        "if": {"properties": {"a": {"const": True}}},
        "then": {"properties": {"b": {"const": False}}},
    },
]
