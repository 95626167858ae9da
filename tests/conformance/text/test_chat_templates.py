import itertools
import json
import os
import pty
import re
from pathlib import Path

import pytest
from program import PROGRAM, refusal, run, run_json
from serving import Server
from transformers import AutoTokenizer

PARAMETERS = {
    "type": "object",
    "properties": {
        "place": {"type": "string", "description": 'A town, like "Cuzco" or 北京 <b>', "enum": []},
        "days": {"type": "number", "description": " How many ", "default": 1.5, "maximum": 1e20},
        "hours": {"type": "array", "description": "When", "items": {"type": "integer"}},
    },
    "required": ["place"],
}
TOOLS = [
    {
        "type": "function",
        "function": {"name": "weather", "description": "Forecast", "parameters": PARAMETERS},
    }
]
CALL = {
    "id": "abcdefghi",
    "type": "function",
    "function": {"name": "weather", "arguments": {"place": "Lima", "days": 2}},
}
SYSTEM = {"role": "system", "content": " Be brief.\n"}
ASKED = {"role": "user", "content": "\u3000Is it raining in 北京? "}
ANSWERED = {"role": "assistant", "content": "<think>\nHmm.\n</think>\n\nNo."}
CALLED = {"role": "assistant", "content": "", "tool_calls": [CALL]}
RESULT = {"role": "tool", "tool_call_id": "abcdefghi", "content": '{"rain": false}'}
CONVERSATIONS = [
    [ASKED],
    [ASKED, ANSWERED],
    [ASKED, ANSWERED, ASKED],
    [ASKED, ASKED],
    [ASKED, CALLED, RESULT],
    [ASKED, CALLED | {"tool_calls": [CALL, CALL]}, RESULT, RESULT, ANSWERED, ASKED],
]

# Each line is a template, in which ⏎ stands for CRLF.
SNIPPETS = [
    (line.replace("⏎", "\r\n"), path.stem == "rendered")
    for path in sorted(Path(__file__).parent.glob("templates/*.jinja"))
    for line in path.read_text().splitlines()
]


@pytest.fixture(scope="module")
def trusting(scripted_model):
    with Server(scripted_model, "--trust-request-chat-template") as server:
        yield server


@pytest.fixture(scope="module")
def assert_renders_alike(trusting, scripted_model):
    tokenizer = AutoTokenizer.from_pretrained(scripted_model)

    def check(template, messages, variables=None, is_published=False, **fields):
        """Returns whether it renders as transformers does."""
        body = {
            "chat_template": template,
            "messages": messages,
            "chat_template_kwargs": variables,
            **fields,
        }
        try:
            expected = tokenizer.apply_chat_template(
                messages, chat_template=template, tokenize=False, **fields, **variables or {}
            )
        except Exception:
            expected = None
        if expected is None and not is_published:
            refusal = trusting.post("/tokenize", 400, **body)["error"]["message"]
            assert "chat_template: line" in refusal
            return False
        tokens = trusting.post("/tokenize", **body)["tokens"]
        prompt = trusting.post("/detokenize", tokens=tokens)["prompt"]
        # Where transformers fails, or loses a call or a result, the history is rewritten.
        counts = {word: json.dumps(messages).count(word) for word in ("Lima", ": false")}
        if expected is None or any(expected.count(word) < n for word, n in counts.items()):
            assert all(prompt.count(word) >= n for word, n in counts.items())
            return False
        assert prompt == expected
        return True

    return check


@pytest.mark.parametrize(
    ("source", "pattern"),
    [
        ("reference_data", "data/chat-templates/*.jinja"),
        ("llama_cpp_source", "models/templates/*gemma-2*"),
        ("llama_cpp_source", "models/templates/*granite*"),
        ("llama_cpp_source", "models/templates/*Ministral-3*"),
    ],
)
def test_published_templates(assert_renders_alike, request, source, pattern):
    paths = sorted(request.getfixturevalue(source).glob(pattern))
    assert paths
    for path in paths:
        cases = itertools.product(
            CONVERSATIONS,
            ([], [SYSTEM]),
            # A template with no place for tools gets the built-in prompt instead.
            (None, TOOLS) if re.search(r"\btools\b", path.read_text()) else (None,),
            (True, False),
            ({}, {"enable_thinking": False}),
        )
        rendered = [
            assert_renders_alike(
                path.read_text(),
                system + messages,
                variables,
                is_published=True,
                tools=tools,
                add_generation_prompt=prompting,
            )
            for messages, system, tools, prompting, variables in cases
        ]
        assert any(rendered), path.name


@pytest.mark.parametrize(("snippet", "renders"), SNIPPETS, ids=lambda value: str(value)[:30])
def test_the_language(assert_renders_alike, snippet, renders):
    assert assert_renders_alike(snippet, [SYSTEM, ASKED], tools=TOOLS) == renders


def test_the_real_models_template(real, real_model):
    expected = AutoTokenizer.from_pretrained(real_model).apply_chat_template(
        [ASKED], add_generation_prompt=True
    )
    assert real.post("/tokenize", messages=[ASKED])["tokens"] == expected["input_ids"]


def test_a_template_file_as_windows_saves_it(scripted_model, tmp_path):
    (tmp_path / "t.jinja").write_bytes(
        "\ufeff{% for m in messages %}\r\n{{ m.content }}{% endfor %}\r\n".encode()
    )
    flags = ("--chat", "--chat-template", tmp_path / "t.jinja", "--system", "a", "-p", "[count]")
    assert len(run_json("generate", "-m", scripted_model, *flags)[0]["prompt_token_ids"]) == 2
    assert "chatml" in refusal(
        "generate", "-m", scripted_model, "--chat", "--chat-template", "absent", "-p", "a"
    )


def test_named_templates_in_the_config(scripted_model, tmp_path):
    (tmp_path / "tokenizer.json").write_bytes((scripted_model / "tokenizer.json").read_bytes())
    named = [{"name": "rag", "template": "a"}, {"name": "default", "template": "[markup][loop]"}]
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"chat_template": named}))
    assert (
        run("generate", "-m", scripted_model, "--tokenizer", tmp_path, "--chat", "-p", "a", "-n", 1)
        == "and on \n"
    )


def test_chat_remembers_until_it_is_reset(real_model):
    lines = "My name is Ana.\r\n\r\nWhat is my name?\n/reset\nWhat is my name?\n"
    _, remembering, forgetting = run("chat", "-m", real_model, "-n", 12, stdin=lines).splitlines()
    assert "Ana" in remembering
    assert "Ana" not in forgetting


@pytest.mark.filterwarnings("ignore:.*fork")
def test_chat_edits_lines_and_ctrl_c_stops_a_reply(scripted_model):
    child, terminal = pty.fork()
    if child == 0:
        os.execve(PROGRAM, [PROGRAM, "chat", "-m", scripted_model], os.environ | {"TERM": "xterm"})

    def see(*texts):
        seen = b""
        for text in texts:
            while text not in seen:
                seen += os.read(terminal, 4096)
            seen = seen.partition(text)[2]

    see(b"> ")
    os.write(terminal, b"count]\x01[\n")
    see(b"one two", b"> ")
    os.write(terminal, b"\x1b[A\n")
    see(b"one two", b"> ")
    os.write(terminal, b"[loop]\n")
    see(b"and on")
    os.write(terminal, b"\x03")
    see(b"> ")
    os.write(terminal, b"/exit\n")
    assert os.waitpid(child, 0)[1] == 0
