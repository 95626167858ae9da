"""What agents and editors send to chat completions and completions."""

import json
import re

import pytest
from agent_model import LONG, WEATHER
from chat_models import tool, user
from schemas import record, text
from scripted_model import write_scripted_model
from serving import Server

CHAT = "/v1/chat/completions"
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": WEATHER}}]
FORM = {"type": "json_schema", "json_schema": {"name": "a", "schema": record(city=text(9))}}


def choice(server, said, **fields):
    return server.post(CHAT, messages=user(said), temperature=0, **fields)["choices"][0]


def called(message):
    return [
        (c["function"]["name"], json.loads(c["function"]["arguments"]))
        for c in message["tool_calls"]
    ]


def test_a_marker_that_is_a_special_token_opens_a_call(reference_data, tmp_path):
    template = (
        reference_data / "data/chat-templates/mistralai-Mistral-Nemo-Instruct-2407.jinja"
    ).read_text()
    said = ["<pad>", "[TOOL_CALLS]", '[{"name": "weather", ', '"arguments": {"city": "Lima"}}]']
    write_scripted_model(tmp_path, {"[/INST]": said}, template, ["[TOOL_CALLS]", "<pad>"])
    for flags in ((), ("--tool-call-parser", "mistral")):
        with Server(tmp_path, *flags) as server:
            message = choice(server, "Hi", tools=TOOLS)["message"]
            assert (message["content"], called(message)) == (None, [("weather", {"city": "Lima"})])
            assert choice(server, "Hi")["message"]["content"] == "".join(said[2:])


def test_a_call_that_is_opened_is_held_to_an_offered_tool(agent):
    asked = {"tools": [tool("time")], "parallel_tool_calls": False, "max_tokens": 200}
    message = choice(agent, "[wrong]", **asked)["message"]
    assert (message["content"], called(message)) == ("So.", [("time", {})])


@pytest.mark.parametrize(
    "parameters",
    [
        {"$ref": "https://example.com/a"},
        {"properties": {"city": {"type": "text"}}},
        {"title": "a" * 200_000},
    ],
    ids=range(3),
)
def test_a_schema_that_cannot_be_compiled_allows_any_object(agent_model, parameters):
    tools = [{"type": "function", "function": {"name": "weather", "parameters": parameters}}]
    template = "{# <tool_call> #}{{ tools[0].function.name }}{{ messages[-1].content }}"
    with Server(agent_model, "--chat-template", template) as server:
        message = choice(server, "[call]", tools=tools)["message"]
        assert called(message) == [("weather", {"city": "Lima", "days": 2})]
        server.post(CHAT, 400, messages=user("[call]"), tools=tools, tool_choice="required")


def test_tools_with_a_format_give_a_call_or_an_answer_in_it(agent):
    asked = {"tools": TOOLS, "response_format": FORM}
    assert called(choice(agent, "[long]", **asked)["message"]) == [("weather", {"city": LONG})]
    assert choice(agent, "[json]", **asked)["message"]["content"] == '{"city": "Cusco"}'
    assert "It is" not in (
        choice(agent, "[answer]", max_tokens=9, **asked)["message"]["content"] or ""
    )


def test_the_grammar_starts_after_the_reasoning(agent):
    message = choice(agent, "[json]", response_format=FORM)["message"]
    assert (message["reasoning"], message["content"]) == ("Some JSON.", '{"city": "Cusco"}')
    forced = choice(agent, "[json]", tools=[tool("time")], tool_choice="required")["message"]
    assert (forced["reasoning"], called(forced)[0]) == ("Some JSON.", ("time", {}))


def test_arguments_stream_as_they_are_written(agent):
    chunks = agent.events(CHAT, messages=user("[long]"), tools=TOOLS, stream=True, temperature=0)
    parts = [
        part for chunk in chunks for part in chunk["choices"][0]["delta"].get("tool_calls", [])
    ]
    assert len(parts) > 50
    assert ["id" in part for part in parts] == [True] + [False] * (len(parts) - 1)
    assert json.loads("".join(part["function"]["arguments"] for part in parts)) == {"city": LONG}


@pytest.mark.parametrize("cut", [{"max_tokens": 5}, {"stop": "word04"}])
def test_a_call_that_is_cut_short_is_not_passed_off_as_whole(agent, cut):
    assert choice(agent, "[long]", tools=TOOLS, **cut)["finish_reason"] == "length"


def test_max_tokens_is_cut_to_the_room_that_is_left(agent):
    for path, asked in (
        (CHAT, {"messages": user("[loop]")}),
        ("/v1/completions", {"prompt": "[loop]"}),
    ):
        reply = agent.post(path, max_tokens=32000, temperature=0, **asked)
        assert (reply["choices"][0]["finish_reason"], reply["usage"]["total_tokens"]) == (
            "length",
            4096,
        )


def test_a_silent_stream_gets_comments(agent_model):
    with Server(agent_model, "--max-num-seqs", 1) as server:
        # The first request never ends, so the second waits.
        endless = server.send("/v1/completions", prompt="[loop]", max_tokens=10**6, temperature=0)
        server.await_metric("num_requests_running", 1)
        with endless, server.send(CHAT, messages=user("Hi" * 100_000), stream=True) as waiting:
            lines = waiting.makefile("rb")
            assert (
                next(line for line in lines if line.startswith((b":", b"data")))
                == b": keep-alive\n"
            )
            lines.close()


def test_what_can_do_no_harm_is_accepted(agent):
    harmless = {"store": True, "functions": [], "prediction": {"type": "content", "content": "a"}}
    refused = [{"role": "assistant", "content": [{"type": "refusal", "refusal": "No."}]}]
    refused += [*user("Why?"), {"role": "assistant", "content": None, "refusal": "Never."}]
    history = user("Hi") + refused + user("Well")
    assert agent.post(CHAT, messages=history, **harmless)["choices"][0]["finish_reason"] == "stop"
    prompt = agent.post("/detokenize", tokens=agent.post("/tokenize", messages=history)["tokens"])
    assert "|assistant:No.|user:Why?|assistant:Never." in prompt["prompt"]


@pytest.mark.parametrize("mode", ["auto", "required"])
def test_allowed_tools(agent, mode):
    allowed = {"mode": mode, "tools": [{"type": "function", "function": {"name": "time"}}]}
    asked = {"tools": [*TOOLS, tool("time")], "parallel_tool_calls": False}
    asked["tool_choice"] = {"type": "allowed_tools", "allowed_tools": allowed}
    assert called(choice(agent, "[call]", **asked)["message"]) == [("time", {})]


def test_a_suffix_fills_in_the_middle(agent, scripted):
    asked = {
        "prompt": "f = ",
        "suffix": "\n<|file_sep|>",
        "temperature": 0,
        "return_token_ids": True,
    }
    (reply,) = agent.post("/v1/completions", **asked)["choices"]
    assert (reply["text"], reply["finish_reason"]) == ("a + b", "stop")
    prompt = agent.post("/detokenize", tokens=reply["prompt_token_ids"])["prompt"]
    assert prompt == "<s><|fim_prefix|>f = <|fim_suffix|>\n<|file_sep|><|fim_middle|>"
    assert len(reply["prompt_token_ids"]) == 4 + len(asked["prompt"] + asked["suffix"])
    assert (
        "fill-in-the-middle" in scripted.post("/v1/completions", 400, **asked)["error"]["message"]
    )


def test_a_request_has_a_log_line_an_id_and_a_metric(agent_model):
    with Server(agent_model) as server:
        response = server.request(
            "POST", CHAT, {"messages": user("secret")}, {"X-Request-Id": "mine"}
        )
        assert response.headers["X-Request-Id"] == "mine"
        assert json.loads(response.text)["id"] == "chatcmpl-mine"
        new = server.request("GET", "/no%0Awhere", headers={"X-Request-Id": "é"}).headers[
            "X-Request-Id"
        ]
        assert server.metric("request_time_per_output_token_seconds_count") == 1
    first, second = (line for line in server.log.splitlines() if " id=" in line)
    assert re.search(
        rf'POST "{CHAT}" 200 [\d.]+s id="mine" prompt_tokens=\d+ reply_tokens=3$', first
    )
    assert re.search(rf'GET "/no\\nwhere" 404 [\d.]+s id="{new}"$', second)
    assert "secret" not in server.log

    with Server(agent_model, "--disable-log-requests") as server:
        server.post(CHAT, messages=user("Hi"))
    assert " id=" not in server.log


def test_a_log_that_nobody_reads_stops_no_request(agent):
    assert {agent.request("GET", "/" + "a" * 100).status for _ in range(1000)} == {404}
