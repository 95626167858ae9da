"""OpenAI's Responses API and Anthropic's Messages API, beyond the loops of real clients."""

import json

import anthropic
import openai
import pydantic
import pytest
from agent_model import ANSWER, WEATHER
from chat_models import user
from schemas import record
from serving import Server

RESPONSES, MESSAGES = "/v1/responses", "/v1/messages"
TOOL = {"name": "weather", "input_schema": WEATHER}
THINKING = {"type": "enabled", "budget_tokens": 1024}


class Place(pydantic.BaseModel):
    city: str


@pytest.fixture(scope="module")
def claude(agent):
    with anthropic.Anthropic(
        base_url=f"http://{agent.address}", api_key="x", max_retries=0
    ) as client:
        yield client


def events_of(server, path, **body):
    events = []
    for lines in server.request("POST", path, body | {"stream": True}).text.split("\n\n")[:-1]:
        name, data = lines.split("\n")
        events.append(json.loads(data.removeprefix("data: ")))
        assert name == "event: " + events[-1]["type"]
    return events


def test_every_api_makes_the_same_prompt(agent):
    function = {"name": "weather", "description": "", "parameters": WEATHER}
    call = {"name": "weather", "arguments": '{"days": 1, "city": "Lima"}'}
    said = {"role": "assistant", "reasoning": "Hm.", "content": "So."}
    said["tool_calls"] = [{"id": "a", "type": "function", "function": call}]
    chat = [{"role": "system", "content": "Be\nkind"}, *user("Hi"), said]
    chat += [{"role": "tool", "tool_call_id": "a", "content": "sun"}]
    first = agent.post(
        "/v1/chat/completions", messages=chat, tools=[{"type": "function", "function": function}]
    )
    size = first["usage"]["prompt_tokens"]

    items = [*user([{"type": "input_text", "text": "Hi"}])]
    items += [
        {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "Hm."}]}
    ]
    items += [
        {"role": "assistant", "content": "So."},
        {"type": "function_call", "call_id": "a"} | call,
    ]
    items += [{"type": "function_call_output", "call_id": "a", "output": "sun"}]
    usage = agent.post(
        RESPONSES, instructions="Be\nkind", input=items, tools=[{"type": "function", **function}]
    )["usage"]
    assert usage["input_tokens"] == size < usage["input_tokens_details"]["cached_tokens"] + 17

    cached = {"cache_control": {"type": "ephemeral"}}
    system = [
        {"type": "text", "text": t} | cached
        for t in ("x-anthropic-billing-header: 1", "Be", "kind")
    ]
    blocks = [
        {"type": "thinking", "thinking": "Hm.", "signature": ""},
        {"type": "text", "text": "So."},
    ]
    blocks += [
        {"type": "tool_use", "id": "a", "name": "weather", "input": json.loads(call["arguments"])}
    ]
    result = {
        "type": "tool_result",
        "tool_use_id": "a",
        "content": [{"type": "text", "text": "sun"}],
    }
    messages = [*user("Hi"), {"role": "assistant", "content": blocks}, *user([result | cached])]
    asked = {"system": system, "messages": messages, "tools": [TOOL | cached]}
    assert agent.post(MESSAGES + "/count_tokens?beta=true", **asked) == {"input_tokens": size}
    usage = agent.post(MESSAGES + "?beta=true", max_tokens=32000, **asked)["usage"]
    assert usage["input_tokens"] + usage["cache_read_input_tokens"] == size
    assert usage["input_tokens"] < 17


def test_a_stream_of_responses_is_numbered_and_ends_with_the_whole(agent):
    asked = {
        "input": "Hi",
        "tools": [{"type": "function", "name": "weather", "parameters": WEATHER}],
    }
    events = events_of(agent, RESPONSES, temperature=0, **asked)
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    whole = events[-1]["response"]
    assert whole["output"] == [
        e["item"] for e in events if e["type"] == "response.output_item.done"
    ]
    assert (
        0
        < whole["usage"]["output_tokens_details"]["reasoning_tokens"]
        <= whole["usage"]["output_tokens"]
    )
    cut = events_of(agent, RESPONSES, max_output_tokens=8, temperature=0, **asked)[-1]
    assert (cut["type"], cut["response"]["output"][-1]["status"]) == (
        "response.incomplete",
        "incomplete",
    )


def test_formats(agent, claude):
    parsed = agent.client.responses.parse(model="m", input="[json]", text_format=Place)
    assert parsed.output_parsed == Place(city="Cusco")
    message = claude.messages.parse(
        model="m", max_tokens=99, messages=user("[json]"), output_format=Place
    )
    assert message.parsed_output == Place(city="Cusco")


def test_a_miss_is_an_error_in_each_apis_shape(agent, claude):
    schema = record(city={"type": "string", "not": {"const": "Cusco"}})
    form = {"format": {"type": "json_schema", "name": "a", "schema": schema}}
    for stream in (False, True):
        with pytest.raises(openai.APIError, match='#/city fails "not"'):
            list(agent.client.responses.create(model="m", input="[json]", text=form, stream=stream))
        asked = {"model": "m", "max_tokens": 99, "messages": user("[json]"), "output_config": form}
        with pytest.raises(anthropic.APIStatusError, match="does not pass its schema"):
            list(claude.messages.create(**asked, stream=stream))


def test_stored_responses_are_kept_apart_by_key(agent_model):
    with Server(agent_model, "--api-key", "x", "--api-key", "y") as server:
        mine, other = server.client.responses, server.client.with_options(api_key="y").responses
        first = mine.create(model="m", input="Hi", instructions="Only once")
        assert mine.retrieve(first.id) == first
        second = mine.create(model="m", input="More", previous_response_id=first.id)
        named = [*user("Hi"), {"type": "item_reference", "id": first.output[0].id}, *user("More")]
        spelled = [*user("Hi"), {"role": "assistant", "content": ANSWER}, *user("More")]
        for items in (named, spelled):
            assert (
                mine.create(model="m", input=items).usage.input_tokens == second.usage.input_tokens
            )

        unstored = mine.create(model="m", input="Hi", store=False)
        mine.delete(second.id)
        for client, gone in ((other, first), (mine, unstored), (mine, second)):
            with pytest.raises(openai.NotFoundError):
                client.create(model="m", input="More", previous_response_id=gone.id)
            with pytest.raises(openai.NotFoundError):
                client.delete(gone.id)


def test_the_store_is_bounded(agent_model):
    with Server(agent_model, "--request-memory", 64) as server:
        ids = [
            server.post(RESPONSES, input="Hi", metadata={"a": "b" * 100_000})["id"]
            for _ in range(100)
        ]
        statuses = [server.request("GET", f"{RESPONSES}/{name}").status for name in ids]
    assert statuses == sorted(statuses, reverse=True)
    assert 10 < statuses.count(200) < 64 * 2**20 / 8 / 100_000


def test_how_a_message_ends_and_what_it_shows(claude):
    def message(*messages, **more):
        return claude.messages.create(
            **{"model": "m", "max_tokens": 99, "messages": messages} | more
        )

    stopped = message(*user("Hi"), stop_sequences=["sun"])
    assert (stopped.stop_reason, stopped.stop_sequence, stopped.content[0].text) == (
        "stop_sequence",
        "sun",
        "It is ",
    )
    cut = message(*user("[long]"), tools=[TOOL], max_tokens=5)
    assert (cut.stop_reason, cut.content[0].input) == ("max_tokens", {})
    assert [block.type for block in message(*user("[json]")).content] == ["text"]
    assert [b.type for b in message(*user("[json]"), thinking=THINKING).content] == [
        "thinking",
        "text",
    ]
    assert (
        message(*user("[json]"), {"role": "assistant", "content": "[answer]"}).content[0].text
        == ANSWER
    )
    bare = {"name": "time", "input_schema": record()}
    forced = message(
        *user("[json]"), tools=[TOOL, bare], tool_choice={"type": "tool", "name": "time"}
    )
    assert [(block.name, block.input) for block in forced.content] == [("time", {})]
    assert (
        message(*user("Hi"), tools=[TOOL], tool_choice={"type": "none"}).stop_reason == "end_turn"
    )


def test_anthropics_key(agent_model):
    with Server(agent_model, "--api-key", "right") as server:
        for headers, status in (
            ({"X-Api-Key": "right", "Anthropic-Beta": "some-2030-01-01"}, 200),
            ({"X-Api-Key": "placeholder", "Authorization": "Bearer right"}, 200),
            ({"X-Api-Key": "right", "Authorization": "Bearer placeholder"}, 200),
            ({"X-Api-Key": "wrong"}, 401),
        ):
            response = server.request("POST", MESSAGES, {"messages": user("Hi")}, headers)
            assert response.status == status
        assert json.loads(response.text)["error"]["type"] == "authentication_error"


@pytest.mark.parametrize(
    ("path", "body", "named"),
    [
        (
            RESPONSES,
            {"input": "a", "tools": [{"type": "web_search"}]},
            'tools[0] has the type "web_search"',
        ),
        (RESPONSES, {"input": user([{"type": "input_image", "image_url": "a"}])}, "input_image"),
        (RESPONSES, {"input": user([{"type": "input_audio"}])}, "input[0].content[0]"),
        (RESPONSES, {"input": "a", "background": True}, "background"),
        (RESPONSES, {"input": 5}, "input"),
        (RESPONSES, {}, "input"),
        (RESPONSES, {"input": "a" * 5000}, "maximum context length"),
        (
            MESSAGES,
            {"messages": user("a"), "tools": [{"type": "web_search_20250305"}]},
            "web_search",
        ),
        (MESSAGES, {"messages": user([{"type": "image", "source": {}}])}, 'the type "image"'),
        (
            MESSAGES,
            {"messages": user([{"type": "document", "source": {"type": "base64"}}])},
            "base64",
        ),
        (MESSAGES, {"messages": [{"role": "robot", "content": "a"}]}, "messages[0].role"),
        (MESSAGES, {"messages": []}, "messages"),
        (MESSAGES, {"messages": user("a"), "thread": {"type": "create"}}, "thread"),
        (MESSAGES, {"messages": user("a" * 5000)}, "prompt is too long"),
    ],
)
def test_refusals_are_in_each_apis_shape(agent, path, body, named):
    refusal = agent.post(path, 400, **body)
    assert named in refusal["error"]["message"]
    shape = ("error", "invalid_request_error") if path == MESSAGES else (None, "BadRequestError")
    assert (refusal.get("type"), refusal["error"]["type"]) == shape
