"""Reasoning and calls as published templates write them, said by a model and sent back."""

import json
import os
import random
import re

import pytest
from chat_models import user
from scripted_model import byte_spellings, write_scripted_model
from serving import Server
from transformers.utils.chat_template_utils import render_jinja_template

# Those that come with the reference data, and then the others of llama.cpp's that write calls.
SHARED = """GLM-4.6 NousResearch-Hermes-3-Llama-3.1-8B-tool_use Qwen-Qwen2.5-7B-Instruct
Qwen-Qwen3-0.6B meta-llama-Llama-3.1-8B-Instruct meta-llama-Llama-3.2-3B-Instruct
mistralai-Mistral-Nemo-Instruct-2407""".split()  # noqa: SIM905
OTHERS = """Bielik-11B-v3.0-Instruct ByteDance-Seed-OSS GLM-4.7-Flash LFM2.5-8B-A1B MiMo-VL
MiniMax-M2 Mistral-Small-3.2-24B-Instruct-2506 NVIDIA-Nemotron-3-Nano-30B-A3B-BF16
NVIDIA-Nemotron-Nano-v2 NousResearch-Hermes-2-Pro-Llama-3-8B-tool_use Qwen-QwQ-32B
Qwen3-Coder Qwen3.5-4B StepFun3.5-Flash deepseek-ai-DeepSeek-R1-Distill-Qwen-32B
deepseek-ai-DeepSeek-V3.1 google-gemma-4-31B-it google-gemma-4-31B-it-interleaved
ibm-granite-granite-4.0 ibm-granite-granite-4.1 meetkai-functionary-medium-v3.1
meta-llama-Llama-3.3-70B-Instruct moonshotai-Kimi-K2
mistralai-Ministral-3-14B-Reasoning-2512 openai-gpt-oss-120b unsloth-Apriel-1.5
unsloth-mistral-Devstral-Small-2507
""".split()  # noqa: SIM905
# These write no calls, so the model says them in its family's documented syntax.
HERMES = '<tool_call>\n{"name": "find", "arguments": ARGUMENTS}\n</tool_call>'
GRANITE = '<|tool_call|>[{"name": "find", "arguments": ARGUMENTS}]'
DEEPSEEK = (
    "Hm.</think><|tool▁calls▁begin|><|tool▁call▁begin|>function<|tool▁sep|>find\n"
    "```json\nARGUMENTS\n```<|tool▁call▁end|><|tool▁calls▁end|>"
).replace("|", "\N{FULLWIDTH VERTICAL LINE}")
DOCUMENTED = {
    "HuggingFaceTB-SmolLM3-3B": HERMES,
    "microsoft-Phi-3.5-mini-instruct": HERMES,
    "google-gemma-2-2b-it": HERMES,
    "ibm-granite-granite-3.3-2B-Instruct": GRANITE,
    "deepseek-ai-DeepSeek-R1-Distill-Llama-8B": DEEPSEEK,
}
TURN_END = re.compile(
    r"</s>|<\|(im_end|eo[tm]_id|call|observation|end_of_text)\|>|<\|end\|>\n|<turn\|>|<\|tool_response>|<seed:eos>"
    r"|\[e~\[|<SPECIAL_12>|<.end▁of▁sentence.>"
)
PROPERTIES = {
    "city": {"type": "string", "description": "Where"},
    "days": {"type": ["integer", "null"], "description": "How long"},
    "exact": {"type": "boolean", "description": "Whether"},
    "note": {"anyOf": [{"type": "string"}, {"type": "null"}], "description": "What else"},
    "tags": {"type": "array", "items": {"type": "string"}, "description": "Which"},
}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": "Finds", "parameters": schema}}
    for name, schema in (
        ("find", {"type": "object", "properties": PROPERTIES, "required": ["city"]}),
        ("find_all", {"type": "object", "properties": {}}),
    )
]
THINKING = {"enable_thinking": True, "thinking": True}


def source_of(name, request):
    shared = request.getfixturevalue("reference_data") / f"data/chat-templates/{name}.jinja"
    if shared.exists():
        return shared.read_text()
    folder = request.getfixturevalue("llama_cpp_source")
    return (folder / f"models/templates/{name}.jinja").read_text()


def call(number, name, arguments):
    function = {"name": name, "arguments": arguments}
    return {"id": f"abcdefgh{number}", "type": "function", "function": function}


def random_arguments(draw):
    texts = ["Lima", "12", "true", "São <b>Paulo</b>", 'say "hi"', "a: {b}, [c]", "two\nlines"]
    values = {"days": draw.randint(0, 99), "exact": draw.random() < 0.5, "note": draw.choice(texts)}
    values["tags"] = draw.sample(texts[:4], draw.randint(0, 2))
    kept = {key: value for key, value in values.items() if draw.random() < 0.6}
    return {"city": draw.choice(texts)} | kept


def rendered_reply(source, draw):
    """What the template writes for a random message, and the message as far as it wrote it."""

    def render(*more):
        variables = {"bos_token": "", "eos_token": "</s>", "add_generation_prompt": not more}
        tools = json.loads(json.dumps(TOOLS).replace('["integer", "null"]', '"integer"'))
        asked = {"chat_template": source, "tools": tools} | variables | THINKING
        return render_jinja_template([[*user("Go"), *more]], **asked)[0][0]

    calls = [call(0, "find", random_arguments(draw)), call(1, "find_all", {})][: draw.randint(1, 2)]
    if "single tool-calls" in source or "<|channel|>" in source:
        del calls[1:]
    reasoning = f"Is {draw.randint(0, 999)} < x?"
    content = "" if "<|channel|>" in source else draw.choice(["", "Let me see."])
    message = {"role": "assistant", "content": content, "tool_calls": calls}
    message |= dict.fromkeys(["reasoning", "reasoning_content", "thinking"], reasoning)
    whole = render(message, result("Sun", calls[0]["id"])).rpartition("Go")[2]
    before, opened = re.fullmatch(
        r"(.*?)(<think>\n?)?", render().rpartition("Go")[2], re.S
    ).groups()
    reply = TURN_END.split(whole.removeprefix(os.path.commonprefix([before, whole])))[0]
    if opened:
        reply = reply.replace("<think></think>", "").rpartition("<think>")[2]
        reply = reply if reasoning in reply else f"{reasoning}</think>{reply}"
    said = [text if text in reply else "" for text in (reasoning, content)]
    return reply.rstrip(), (*said, [one["function"] for one in calls])


def cut(reply, draw, taken):
    """Pieces of random sizes, in bytes, that are no other token of the model."""
    rest, pieces = reply.encode(), []
    while rest:
        size = draw.randint(2, 9)
        while rest[:size] in taken or len(rest) - size == 1:
            if size >= len(rest):
                rest = pieces.pop() + rest
            size += 1
        taken.add(rest[:size])
        pieces.append(rest[:size])
        rest = rest[size:]
    return pieces


def streamed_message(server, **asked):
    deltas = [
        c["choices"][0]["delta"]
        for c in server.events("/v1/chat/completions", stream=True, **asked)
    ]
    calls = {}
    for part in (part for delta in deltas for part in delta.get("tool_calls", [])):
        whole = calls.setdefault(part["index"], part | {"function": {"arguments": ""}})["function"]
        whole |= part["function"] | {
            "arguments": whole["arguments"] + part["function"]["arguments"]
        }
    texts = {key: "".join(d.get(key, "") for d in deltas) for key in ("reasoning", "content")}
    return {"role": "assistant", "tool_calls": list(calls.values())} | texts


def prompt_for(server, messages, **fields):
    tokens = server.post("/tokenize", messages=messages, tools=TOOLS, **fields)["tokens"]
    return server.post("/detokenize", tokens=tokens)["prompt"]


@pytest.mark.parametrize("name", [*SHARED, *OTHERS, *DOCUMENTED])
def test_a_reply_parses_back_and_renders_as_history(name, request, tmp_path):
    source, draw = source_of(name, request), random.Random(name)
    cases = []
    for _ in range(4):
        if name in DOCUMENTED:
            arguments = random_arguments(draw)
            reply = DOCUMENTED[name].replace("ARGUMENTS", json.dumps(arguments))
            reasoning = "Hm." if reply.startswith("Hm.") else ""
            cases.append((reply, (reasoning, "", [{"name": "find", "arguments": arguments}])))
        else:
            cases.append(rendered_reply(source, draw))
    taken = {b"<s>"}
    scripts = {f"[{index}]": cut(reply, draw, taken) for index, (reply, _) in enumerate(cases)}
    write_scripted_model(tmp_path, scripts, source, from_bytes=True)
    vocabulary = json.loads((tmp_path / "tokenizer.json").read_text())["model"]["vocab"]

    with Server(tmp_path, "-c", 16384) as server:
        for pieces, (reply, expected) in zip(scripts.values(), cases, strict=True):
            first = vocabulary["".join(map(byte_spellings().get, pieces[0]))]
            asked = {"messages": user("Go"), "tools": TOOLS, "chat_template_kwargs": THINKING}
            asked |= {"temperature": 0, "logit_bias": {first: 1}, "max_tokens": len(pieces) + 1}
            whole = server.post("/v1/chat/completions", **asked)["choices"][0]
            assert whole["finish_reason"] == "tool_calls", (reply, whole)
            for message in (whole["message"], streamed_message(server, **asked)):
                calls = [one["function"] for one in message["tool_calls"]]
                calls = [one | {"arguments": json.loads(one["arguments"])} for one in calls]
                parsed = (message.get("reasoning", ""), message["content"] or "", calls)
                assert parsed == expected, reply

            results = [
                {"role": "tool", "tool_call_id": one["id"], "content": f"Result{index}"}
                for index, one in enumerate(message["tool_calls"])
            ]
            prompt = prompt_for(server, [*user("Go"), message, *results])
            assert all(result["content"] in prompt for result in results)
            assert message["content"] in prompt
            assert prompt.count("city") > prompt_for(server, user("Go")).count("city")


def said(text, *calls):
    return {"role": "assistant", "content": text, "tool_calls": list(calls)}


def result(text, call_id):
    return {"role": "tool", "content": text, "tool_call_id": call_id}


def long_id(one, call_id):
    return one | {"id": call_id}


# Each word in capitals must reach the model.
HISTORIES = [
    [
        *user("ASKED"),
        said("SAID", call(0, "find", '{"city": "LIMA"}'), call(1, "find", '{"city": "QUITO"}')),
        result("SECOND", "abcdefgh1"),
        result("FIRST", "abcdefgh0"),
        said("ANSWERED"),
        *user("AGAIN"),
    ],
    [*user("ASKED"), said(None, call(0, "find", '{"city": "LI')), result("FAILED", "abcdefgh0")],
    [
        *user("ASKED"),
        said("", long_id(call(0, "find", "NO JSON"), "call_" + "x" * 24)),
        *user("STOP"),
    ],
    [*user("ASKED"), result("ORPHAN", "gone"), *user("AGAIN"), *user("MORE")],
    [
        {"role": "system", "content": "RULES"},
        said("HELLO"),
        *user("ASKED"),
        said("YES"),
        *user("AGAIN"),
    ],
]
# The first needs variables of its own, and the others change lists, which transformers forbids.
UNRENDERABLE = ("fireworks-", "Kimi-K2-")


@pytest.mark.parametrize("folder", ["reference_data", "llama_cpp_source"])
def test_any_history_renders_under_every_template_and_loses_nothing(
    scripted_model, request, folder
):
    inside = "data/chat-templates" if folder == "reference_data" else "models/templates"
    files = sorted((request.getfixturevalue(folder) / inside).glob("*.jinja"))
    assert files
    lost = []
    with Server(scripted_model, "--trust-request-chat-template") as server:
        for file in (file for file in files if not file.name.startswith(UNRENDERABLE)):
            for index, history in enumerate(HISTORIES):
                try:
                    prompt = prompt_for(server, history, chat_template=file.read_text())
                except AssertionError as error:
                    prompt = str(error)
                words = ["find_all", *re.findall("[A-Z]{2,}", json.dumps(history))]
                if missing := [word for word in words if word not in prompt]:
                    lost.append((file.name, index, missing, prompt[:150]))
    assert lost == []
