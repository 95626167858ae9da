"""Which replies are calls."""

import pytest
from chat_models import user
from scripted_model import CALL
from serving import Server

LAST = "{{ tools | tojson }}{{ messages[-1].content }}"
HERMES, LLAMA = "[hermes]", "[llama]"


@pytest.fixture(scope="module")
def server(scripted_model):
    with Server(scripted_model, "--trust-request-chat-template") as server:
        yield server


def reply(server, script, names, stream=False, **fields):
    """The content, and the names that are called."""
    functions = [{"name": name, "parameters": {"type": "object"}} for name in names]
    fields |= {"messages": user(script), "temperature": 0, "parallel_tool_calls": False}
    fields["tools"] = [{"type": "function", "function": function} for function in functions]
    if stream:
        chunks = server.events("/v1/chat/completions", stream=True, **fields)
        parts = [chunk["choices"][0]["delta"] for chunk in chunks]
    else:
        parts = [server.post("/v1/chat/completions", **fields)["choices"][0]["message"]]
    calls = [call["function"] for part in parts for call in part.get("tool_calls", [])]
    calls = [call["name"] for call in calls if "name" in call]
    return "".join(part.get("content") or "" for part in parts), calls


@pytest.mark.parametrize("stream", [False, True])
def test_only_offered_tools_are_called(server, stream):
    said = CALL.replace("arguments", "parameters")
    assert reply(server, LLAMA, ["time"], stream) == (said, [])
    assert reply(server, HERMES, ["time"], stream) == ("Let me see.\n<tool", [])


@pytest.mark.parametrize(
    ("template", "own"),
    [
        ("<tool_call>" + LAST, HERMES),
        ("<|python_tag|>" + LAST, LLAMA),
        ('{"name": name, "parameters": object}' + LAST, LLAMA),
        ("{{ messages[0].tool_calls }}[TOOL_CALLS]" + LAST, None),
        ("{{ messages | map(attribute='content') | join }}", HERMES),
    ],
    ids=range(5),
)
def test_a_call_is_in_the_templates_own_syntax(server, template, own):
    for script in (HERMES, LLAMA):
        _, calls = reply(server, script, ["weather"], chat_template=template)
        assert calls == (["weather"] if script == own else [])


@pytest.mark.parametrize(
    ("name", "own"),
    [
        ("Qwen-Qwen3-0.6B", HERMES),
        ("meta-llama-Llama-3.1-8B-Instruct", LLAMA),
        ("meta-llama-Llama-3.2-3B-Instruct", LLAMA),
        ("deepseek-ai-DeepSeek-R1-Distill-Llama-8B", None),
        ("mistralai-Mistral-Nemo-Instruct-2407", None),
    ],
)
def test_the_syntax_of_published_templates(server, reference_data, name, own):
    source = (reference_data / f"data/chat-templates/{name}.jinja").read_text()
    for script in (HERMES, LLAMA):
        _, calls = reply(server, script, ["weather"], chat_template=source + script)
        assert calls == (["weather"] if script == own else [])


def test_a_flag_names_the_syntax(scripted_model):
    flags = ("--chat-template", "<tool_call>" + LAST, "--tool-call-parser", "llama3_json")
    with Server(scripted_model, *flags) as server:
        assert reply(server, LLAMA, ["weather"])[1] == ["weather"]
        assert reply(server, HERMES, ["weather"])[1] == []
