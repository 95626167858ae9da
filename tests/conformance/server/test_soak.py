"""Every kind of client at once, on a small cache. CHASKI_SOAK_MINUTES makes it a long run."""

import http.client
import json
import os
import random
import re
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import transformers
from adapters import adapted
from chat_models import TEMPLATE, tool, user
from hybrid_families import HYBRID, QWEN4, add_draft_head
from pooling_models import save_bert
from reference import SAMPLES, tiny_llama
from schemas import SCHEMAS
from serving import Server
from sparse_families import SPARSE
from test_triton import Client, texts
from trained_tokenizers import VOCABULARY, like_llama3

MINUTES = float(os.environ.get("CHASKI_SOAK_MINUTES", 0))
CLIENTS, CASES = 12, 160
COMPLETIONS, CHAT = "/v1/completions", "/v1/chat/completions"
TEXT = " ".join(SAMPLES.values())


def body_of(case):
    rng = random.Random(case)
    start = rng.randrange(4) * 200
    return {
        "model": rng.choice("mabc"),
        "prompt": TEXT[start : start + rng.randrange(1, 80)],
        "max_tokens": rng.randrange(1, 40),
        "seed": case,
    }


def completion(server, body, **more):
    return server.post(COMPLETIONS, **body, **more, logprobs=1)["choices"]


def beams(server, body):
    return completion(server, body, use_beam_search=True, n=3)


def chat_with_schema(server, body):
    messages = [{"role": "user", "content": body.pop("prompt")}]
    schema = SCHEMAS[body["seed"] % len(SCHEMAS)]
    return server.post(CHAT, **body, messages=messages, guided_json=schema, n=2)["choices"]


def triton_inputs(body):
    return {"text_input": body["prompt"], "max_tokens": body["max_tokens"]}


def triton_http(server, body):
    return server.post("/v2/models/ensemble/generate", **triton_inputs(body), beam_width=2)


def triton_grpc(server, body):
    client = Client(server, "grpc")
    with client.own:
        return texts(client.infer("ensemble", **triton_inputs(body)))


def slow_reader(server, body):
    with server.send(COMPLETIONS, **body, stream=True) as client:
        response = http.client.HTTPResponse(client)
        response.begin()
        stream = b""
        while piece := response.read(900):
            stream += piece
            time.sleep(0.01)
    *events, last = re.findall(b"data: (.*)\n\n", stream)
    assert last == b"[DONE]"
    return "".join(json.loads(event)["choices"][0]["text"] for event in events)


def hang_up(server, body):
    body |= {
        "max_tokens": 100,
        "ignore_eos": True,
        "n": 2,
        "use_beam_search": body["seed"] % 3 == 0,
    }
    with server.send(COMPLETIONS, **body, stream=True):
        time.sleep(random.random() / 20)


def embeddings(server, body):
    return server.post("/v1/embeddings", input=[body["prompt"], "a"], dimensions=8)["data"]


def rerank(server, body):
    return server.post("/v1/rerank", query="a", documents=body["prompt"].split("e"))["results"]


def response(server, body):
    """It is stored, followed up, and deleted."""
    fields = {"model": body["model"], "max_output_tokens": 16, "temperature": 0}
    first = server.post("/v1/responses", **fields, input=body["prompt"][:30])
    second = server.post("/v1/responses", **fields, input="a", previous_response_id=first["id"])
    for stored in (first, second):
        assert server.request("DELETE", f"/v1/responses/{stored['id']}").status == 200
    return [part.get("text") for item in second["output"] for part in item.get("content") or []]


def anthropic_message(server, body):
    fields = {"model": body["model"], "messages": user(body["prompt"])}
    reply = server.post("/v1/messages", **fields, max_tokens=body["max_tokens"], temperature=0)
    return reply["content"], server.post("/v1/messages/count_tokens", **fields)


def tool_call(server, body):
    fields = {"messages": user(body.pop("prompt")), "tools": [tool("f")], "tool_choice": "required"}
    # The built-in prompt for tools would not fit the context, so the request brings a template.
    (choice,) = server.post(CHAT, **body, **fields, chat_template=TEMPLATE)["choices"]
    return [call["function"] for call in choice["message"].get("tool_calls") or []]


def bad_request(server, body):
    wrong = [{"max_tokens": -5}, {"guided_regex": "("}, {"prompt": [-1]}][body["seed"] % 3]
    return server.post(COMPLETIONS, 400, **body | wrong)


KINDS = [
    completion,
    beams,
    chat_with_schema,
    triton_http,
    triton_grpc,
    slow_reader,
    response,
    anthropic_message,
    tool_call,
    embeddings,
    rerank,
    hang_up,
    bad_request,
]


def answer(server, case):
    return KINDS[case % len(KINDS)](server, body_of(case))


# Between them, these have experts, windows, shared KV layers, states, draft heads and streams.
OTHER_FAMILIES = {name: SPARSE[name] for name in ("gpt_oss", "gemma4 small")}
OTHER_FAMILIES |= {"qwen3_5_moe": HYBRID["qwen3_5_moe"], "qwen4_moe": QWEN4["qwen4_moe"]}


@pytest.fixture(params=["llama", *OTHER_FAMILIES])
def server(request, tmp_path):
    if request.param == "llama":
        model, targets = tiny_llama(vocab_size=VOCABULARY), "all-linear"
        model.save_pretrained(tmp_path)
    else:
        model = OTHER_FAMILIES[request.param](tmp_path, vocab_size=VOCABULARY)
        targets = ["q_proj", "o_proj"]
    if request.param.startswith("qwen"):
        add_draft_head(model, tmp_path)
    like_llama3().save(str(tmp_path / "tokenizer.json"))
    for seed, name in enumerate("abc"):
        adapted(model, tmp_path / name, seed, target_modules=targets)
    flags = ("--chat-template", "chatml", "--num-gpu-blocks-override", 24, "--max-loras", 2)
    save_bert(tmp_path / "bert", transformers.BertForSequenceClassification, num_labels=1)
    flags += ("--embedding-model", f"e={tmp_path}/bert", "--reranker-model", f"r={tmp_path}/bert")
    flags += ("--trust-request-chat-template", "--lora-modules")
    with Server(tmp_path, *flags, *(f"{name}={tmp_path / name}" for name in "abc")) as server:
        yield server


def test_no_reply_is_lost_or_changed_and_nothing_leaks(server):
    alone = [answer(server, case) for case in range(CASES)]

    def run_for(minutes):
        end, done = time.monotonic() + 60 * minutes, Counter()
        while not done or time.monotonic() < end:
            cases = random.Random(done.total()).choices(range(CASES), k=3 * CASES)
            with ThreadPoolExecutor(CLIENTS) as pool:
                answers = list(pool.map(lambda case: answer(server, case), cases))
            assert answers == [alone[case] for case in cases]
            done.update(KINDS[case % len(KINDS)].__name__ for case in cases)
        server.await_metric("num_requests_running", 0)
        server.await_metric("kv_cache_usage_perc", 0)
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        resident = int(re.search(r"VmRSS:\s+(\d+)", status)[1])
        print(f"{resident} KiB after {dict(done)}")
        return resident

    warm = run_for(MINUTES / 4)
    assert server.metric("num_preemptions_total") > 0
    assert server.metric("spec_decode_num_drafts_total") > 0
    if MINUTES:
        assert run_for(MINUTES * 3 / 4) < 1.02 * warm
