import itertools
import json
import os
import pty

import pytest
from program import PROGRAM, refusal, run, run_json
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

SNIPPETS = r"""
{{ 1 + 2 * 3 - 7 // 2 }} {{ -7 % 3 }} {{ 2 ** 10 }} {{ 1 / 4 }} {{ 4 / 2 }} {{ 1e-7 }} {{ -2.5 | abs }}
{{ 'a' ~ 1 ~ none ~ true }} {{ 'ab' * 2 }} {{ [1] + [2, 'it\'s'] }} {{ (1,) }} {{ {'a': {'b': ()}} }}
{{ 1 < 2 < 3 }} {{ 1 == 1.0 }} {{ 'b' not in 'abc' }} {{ [1, 2] <= [1, 3] }} {{ 0 or 'x' }} {{ '' and 1 }}
{{ '驿站路'[1] }} {{ '驿站路'[::-1] }} {{ [1, 2, 3, 4][1:-1] }} {{ [1, 2][5] }}|{{ 'é\u00e9\x41\q' | length }}
{{ " a b ".strip().title() }} {{ "they're x-ray".title() }} {{ "they're x-ray" | title }} {{ 'éA'.capitalize() }}
{{ ' a  b '.split() }} {{ 'a,b,c'.split(',', 1) }} {{ 'a,b,c'.rsplit(',', 1) }} {{ 'xxaxx'.lstrip('x') }}
{{ 'aXbX'.replace('X', '--', 1) }} {{ 'ab'.startswith(('x', 'a')) }} {{ '驿ab'.find('b') }} {{ 'a{}c'.format(1) }}
{{ 'a\nb\n'.splitlines() }} {{ '-'.join('abc') }} {{ 'aaa'.count('a') }} {{ 'a\n\nb' | indent(2, true) }}
{% for k, v in {'b': 1, 'a': 2} | dictsort %}{{ k }}{{ v }}{{ loop.cycle('x', 'y') }}{{ loop.revindex }}{% endfor %}
{% for i in range(9) if i is odd %}{% if i == 3 %}{% continue %}{% elif i > 5 %}{% break %}{% endif %}{{ i }}{% endfor %}
{% for i in [] %}a{% else %}empty{% endfor %} {{ range(5, 0, -2) | list }} {{ absent | default('d') }} {{ '' | d('e', true) }}
{% set x = 1 %}{% for i in [1, 2] %}{% set x = x + i %}{{ x }}{% endfor %}{{ x }}{% set a, b = 1, 2 %}{{ b }}
{% set ns = namespace(n=0) %}{% for m in messages %}{% set ns.n = ns.n + 1 %}{% endfor %}{{ ns.n }}
{% macro f(n, s='!') %}{{ n }}{{ f(n - 1, s=s) if n else s }}{% endmacro %}{{ f(3) | upper }}
{% set t | trim %} a {{ 1 }} {% endset %}[{{ t }}]{% filter upper %}b{% endfilter %}{% raw %}{{ c }}{% endraw %}
{{ messages | selectattr('role', 'eq', 'user') | map(attribute='content') | map('trim') | join('|') }}
{{ [3, 1, 2, 1] | unique | sort(reverse=true) }} {{ ['b', 'A'] | min }} {{ [1, 2] | sum }} {{ [0, 1] | select | list }}
{{ [1, 2] | first }} {{ 'ab' | last }} {{ [1, 2] | reverse | list }} {{ '12' | int + 1 }} {{ 'x' | int }} {{ 2 | float }}
{{ tools | tojson(indent=2, sort_keys=true) }} {{ '🦩\x01' | tojson(ensure_ascii=true) }} {{ tools | tojson(separators=(',', ':')) }}
{{ tools[0].function.get('x', 1) }} {{ tools.0['type'] }} {{ dict(a=1).keys() | list }} {{ '<&>' | e }}
{{ none is none }} {{ 1 is number }} {{ true is integer }} {{ 'a' is sequence }} {{ 6 is divisibleby 3 }} {{ x is not defined }}
a⏎  {% if true %}⏎ b ⏎  {%+ endif +%}⏎  {# c #}⏎d {{- ' e ' -}} f⏎  {{ 1 }}⏎{% generation %}g{% endgeneration %}⏎
{{ strftime_now('%Y') | length }} {{ bos_token }}
{{ absent.field }}
{{ 'a' + 1 }}
{{ 1 / 0 }}
{{ messages.append(1) }}
{% for x in none %}{% endfor %}
{% if true %}
{{ 'a }}
{{ raise_exception('no') }}
""".strip().splitlines()


@pytest.fixture(scope="module")
def assert_renders_alike(scripted, scripted_model):
    tokenizer = AutoTokenizer.from_pretrained(scripted_model)

    def check(template, messages, variables=None, **fields):
        """Returns whether it renders at all."""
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
            assert (
                "chat_template: line" in scripted.post("/tokenize", 400, **body)["error"]["message"]
            )
            return False
        assert (
            scripted.post("/detokenize", tokens=scripted.post("/tokenize", **body)["tokens"])[
                "prompt"
            ]
            == expected
        )
        return True

    return check


def test_published_templates(assert_renders_alike, reference_data):
    paths = sorted(reference_data.glob("data/chat-templates/*.jinja"))
    assert paths
    for path in paths:
        cases = itertools.product(
            CONVERSATIONS,
            ([], [SYSTEM]),
            (None, TOOLS),
            (True, False),
            ({}, {"enable_thinking": False}),
        )
        rendered = [
            assert_renders_alike(
                path.read_text(),
                system + messages,
                variables,
                tools=tools,
                add_generation_prompt=prompting,
            )
            for messages, system, tools, prompting, variables in cases
        ]
        assert any(rendered), path.name


@pytest.mark.parametrize("snippet", SNIPPETS, ids=lambda text: text[:30])
def test_the_language(assert_renders_alike, snippet):
    renders = assert_renders_alike(snippet.replace("⏎", "\r\n"), [SYSTEM, ASKED], tools=TOOLS)
    assert renders == (SNIPPETS.index(snippet) < len(SNIPPETS) - 8)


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
