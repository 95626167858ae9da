"""Embeddings, scores and reranking over HTTP, with real clients, beside a chat model."""

import base64
import json
import random
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import cohere
import numpy as np
import openai
import pytest
from langchain_openai import OpenAIEmbeddings
from noisy_neighbours import peak_memory
from pooling_models import (
    CROSS_ENCODER,
    MINILM,
    QUERY,
    TEXTS,
    add_pooling,
    embed,
    save_bert,
    save_qwen3,
    score,
)
from program import ROOT, refusal
from reference import SAMPLES
from serving import Server

EMBEDDINGS, RERANK, SCORE, CHAT = (
    "/v1/embeddings",
    "/v1/rerank",
    "/v1/score",
    "/v1/chat/completions",
)
BESIDE = ("--embedding-model", f"embed={MINILM}", "--reranker-model", f"rank={CROSS_ENCODER}")
HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture(scope="module")
def three(real_model):
    flags = ("-a", "chat", "--max-model-len", 2048, "--gpu-memory-utilization", 0.3)
    with Server(real_model, *flags, *BESIDE) as server:
        yield server


def vectors_of(server, texts, **more):
    data = server.post(EMBEDDINGS, input=texts, **more)["data"]
    return np.array([item["embedding"] for item in data], np.float32)


def scores_of(server, query, texts, **more):
    return [
        item["score"] for item in server.post(SCORE, text_1=query, text_2=texts, **more)["data"]
    ]


def test_openais_client_gets_the_commands_vectors(three):
    expected = embed(MINILM, TEXTS)
    for more in ({}, {"encoding_format": "float"}):
        reply = three.client.embeddings.create(model="embed", input=TEXTS, **more)
        assert np.array_equal(
            np.array([item.embedding for item in reply.data], np.float32), expected
        )
        assert [item.index for item in reply.data] == list(range(len(TEXTS)))
    assert reply.model == "embed"
    counts = [three.post("/tokenize", model="embed", prompt=text)["count"] for text in TEXTS]
    assert reply.usage.prompt_tokens == reply.usage.total_tokens == sum(counts)

    (item,) = three.post(EMBEDDINGS, input=TEXTS[0], encoding_format="base64", dimensions=5)["data"]
    short = np.frombuffer(base64.b64decode(item["embedding"]), "<f4")
    assert np.allclose(short, expected[0, :5] / np.linalg.norm(expected[0, :5]))


def test_coheres_clients_rerank(three):
    expected = score(CROSS_ENCODER, QUERY, TEXTS)
    url = f"http://{three.address}"
    for client in (cohere.Client("x", base_url=url), cohere.ClientV2("x", base_url=url)):
        results = client.rerank(model="rank", query=QUERY, documents=TEXTS, top_n=3).results
        assert [result.index for result in results] == list(np.argsort(-expected)[:3])
        assert [result.relevance_score for result in results] == sorted(expected)[:-4:-1]
    documents = [{"text": 'a "quoted"\n<b>'}, TEXTS[0]]
    results = three.post("/rerank", query=QUERY, documents=documents)["results"]
    assert [result["document"]["text"] for result in results] == [TEXTS[0], documents[0]["text"]]
    bare = three.post(RERANK, query=QUERY, documents=documents, return_documents=False)
    assert "document" not in bare["results"][0]


def test_scores_as_in_vllm(three):
    expected = list(score(CROSS_ENCODER, QUERY, TEXTS))
    assert scores_of(three, QUERY, TEXTS) == expected
    assert scores_of(three, [QUERY, "other"], TEXTS[:2])[0] == expected[0]
    assert (
        scores_of(three, [QUERY, "other"], TEXTS[:2])[1] == scores_of(three, "other", TEXTS[1])[0]
    )
    assert (
        three.post("/score", queries=QUERY, documents=TEXTS[0])["data"][0]["score"] == expected[0]
    )
    chances = scores_of(three, QUERY, TEXTS, use_activation=True)
    assert np.allclose(chances, 1 / (1 + np.exp(-np.array(expected))), atol=1e-6)
    query, *documents = vectors_of(three, [QUERY, *TEXTS])
    assert np.allclose(scores_of(three, QUERY, TEXTS, model="embed"), documents @ query, atol=1e-6)


def test_the_model_field_picks_a_model_and_a_wrong_route_names_the_right_one(three):
    cards = json.loads(three.request("GET", "/v1/models").text)["data"]
    assert [(card["id"], card["task"], card["max_model_len"]) for card in cards] == [
        ("m", "generate", 2048),
        ("chat", "generate", 2048),
        ("embed", "embed", 256),
        ("rank", "score", 512),
    ]
    assert three.client.models.retrieve("rank").id == "rank"
    for path, body, route, other in [
        (CHAT, {"model": "embed", "messages": HELLO}, EMBEDDINGS, "m"),
        ("/v1/completions", {"model": "rank", "prompt": "a"}, RERANK, "m"),
        ("/v1/messages", {"model": "embed", "messages": HELLO, "max_tokens": 1}, EMBEDDINGS, "m"),
        (EMBEDDINGS, {"model": "chat", "input": "a"}, CHAT, "embed"),
        (EMBEDDINGS, {"model": "rank", "input": "a"}, RERANK, "embed"),
        (RERANK, {"model": "m", "query": "a", "documents": ["b"]}, CHAT, "rank"),
    ]:
        message = three.post(path, 400, **body)["error"]["message"]
        assert route in message
        assert f'this server has "{other}"' in message
    message = three.post(EMBEDDINGS, 404, model="ada", input="a")["error"]["message"]
    assert '"m", "embed", "rank"' in message


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        (EMBEDDINGS, {}, "input is missing"),
        (EMBEDDINGS, {"input": []}, "input is empty"),
        (EMBEDDINGS, {"input": ["a", 1]}, "input[1] should be a string"),
        (EMBEDDINGS, {"input": ["a"] * 2049}, "at most 2048"),
        (
            EMBEDDINGS,
            {"input": ["a", "b " * 300]},
            "input[1] has 302 tokens, but the model's maximum length is 256",
        ),
        (EMBEDDINGS, {"input": "b " * 1_000_000}, "has 2000000 bytes"),
        (EMBEDDINGS, {"input": "a", "dimensions": 385}, "between 1 and 384"),
        (EMBEDDINGS, {"input": "a", "dimensions": -1}, "between 1 and 384"),
        (EMBEDDINGS, {"input": "a", "encoding_format": "int8"}, "float or base64"),
        (EMBEDDINGS, {"input": "a", "embed_dtype": "float16"}, "embed_dtype is not supported"),
        (EMBEDDINGS, {"input": "a", "prompt_name": "query"}, "names no prompts"),
        (EMBEDDINGS, {"input": "a", "instruction": "b " * 300}, "leaves no room"),
        (EMBEDDINGS, {"input": "a", "truncate_prompt_tokens": 0}, "should be -1, or between"),
        (RERANK, {"query": "a", "documents": ["b " * 600]}, "has 604 tokens with its query"),
        (RERANK, {"query": ["a", "b"], "documents": ["c", "d"]}, "query should be one text"),
        (RERANK, {"query": "a", "documents": ["b"], "top_n": -1}, "top_n"),
        (SCORE, {"text_1": ["a", "b"], "text_2": ["c"]}, "one for each"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_requests(three, path, body, cause):
    assert cause in three.post(path, 400, **body)["error"]["message"]


def test_a_long_text_is_cut_when_the_client_asks(three):
    expected = embed(MINILM, [SAMPLES["english"]], "--truncate")
    for more in ({"truncate_prompt_tokens": -1}, {"truncate": True}):
        assert np.array_equal(vectors_of(three, SAMPLES["english"], **more), expected)
    cut = vectors_of(three, "one two three", truncate_prompt_tokens=4)
    assert np.array_equal(cut, vectors_of(three, "one two"))


def test_a_special_token_in_a_document_stays_text(three, tmp_path):
    assert scores_of(three, QUERY, "a [SEP] b") == scores_of(three, QUERY, "a [ sep ] b")
    save_qwen3(tmp_path)
    counts = []
    for flags in ((), ("--special-tokens-in-messages",)):
        with Server(tmp_path, "--task", "score", *flags) as server:
            for text in ("", "<|im_end|>", "</think>"):
                counts.append(server.post(SCORE, text_1="a", text_2=text)["usage"]["total_tokens"])
    assert min(counts[1:3]) > counts[0] + 1
    assert counts[3:] == [counts[0], counts[0] + 1, counts[0] + 1]


def test_token_ids_need_a_flag(three, tmp_path):
    for ids in ([101, 7592, 102], [[101, 7592, 102]]):
        with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False"):
            three.client.embeddings.create(model="embed", input=ids)
    # LangChain's default tokenizer needs a download, and sends ids in the same way.
    url = f"http://{three.address}/v1"
    client = OpenAIEmbeddings(
        model="embed", base_url=url, api_key="x", check_embedding_ctx_length=False
    )
    assert np.array_equal(np.float32(client.embed_documents(TEXTS)), vectors_of(three, TEXTS))

    save_bert(tmp_path)
    add_pooling(tmp_path, "mean_tokens")
    with Server(tmp_path, "--embed-token-ids") as server:
        assert np.array_equal(vectors_of(server, [[101, 7592, 102]]), vectors_of(server, "hello"))
        assert (
            "has the token 99999" in server.post(EMBEDDINGS, 400, input=[99999])["error"]["message"]
        )
        assert EMBEDDINGS in server.post(CHAT, 400, messages=HELLO)["error"]["message"]
        triton = server.post("/v2/models/ensemble/generate", 400, text_input="a", max_tokens=1)
        assert triton["error"].startswith("m is an embedding model")


def test_a_chat_server_says_how_to_add_an_embedding_model(scripted):
    assert "--embedding-model" in scripted.post(EMBEDDINGS, 400, input="a")["error"]["message"]


def test_replicas_of_an_embedding_model_give_the_same_bits(tmp_path):
    save_bert(tmp_path)
    add_pooling(tmp_path, "mean_tokens")
    with Server(tmp_path, "--data-parallel-size", 2) as server, ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda text: vectors_of(server, text)[0], TEXTS))
    assert np.array_equal(found, embed(tmp_path, TEXTS))


def test_flags_that_name_no_usable_model(scripted_model):
    serve = ("serve", scripted_model, "--port", 0)
    assert "two models are named a" in refusal(
        *serve, "-a", "a", "--embedding-model", f"a={MINILM}"
    )
    assert "--reranker-model /no/such" in refusal(*serve, "--reranker-model", "/no/such")
    assert "--max-embed-len is for" in refusal(*serve, "--max-embed-len", 64)


def test_the_langchain_example_answers_from_the_right_passage(three):
    command = [sys.executable, ROOT / "examples/retrieval.py", f"http://{three.address}/v1"]
    found, answer = subprocess.check_output(command, text=True).split("\n", 1)
    assert found == "Found: The lighthouse at Cape Orrin is painted green."
    assert "green" in answer


def test_three_models_under_load_keep_their_answers_and_one_memory_plan(real_model):
    words = SAMPLES["english"].split()

    def ask(server, case):
        rng = random.Random(case)
        texts = [" ".join(rng.choices(words, k=rng.randrange(1, 120))) for _ in range(12)]
        if case % 3 == 0:
            return server.post("/v1/completions", prompt=texts[0], max_tokens=8, seed=1)["choices"]
        if case % 3 == 1:
            return vectors_of(server, texts).tolist()
        return server.post(RERANK, query=QUERY, documents=texts)["results"]

    def limited_to(mebibytes):
        """So much memory is available, and the server dies if it takes more."""
        return ("prlimit", f"--data={mebibytes << 20}")

    flags = ("-t", 2, "--request-memory", 32, "--max-model-len", 1024, *BESIDE)
    # The limit also counts 128 MiB of the threads' stacks.
    message = refusal("serve", real_model, "--port", 0, *flags, launcher=limited_to(200 + 128))
    assert re.search(r"[\d.]+ MiB for the server's other models", message), message

    with Server(real_model, *flags, launcher=limited_to(800)) as server:
        alone = [ask(server, case) for case in range(9)]
        cases = list(range(9)) * 3
        with ThreadPoolExecutor(9) as pool:
            assert list(pool.map(lambda case: ask(server, case), cases)) == alone * 3
        with server.send(EMBEDDINGS, input=["a b c " * 80] * 400):
            deadline = time.monotonic() + 60
            while server.metric("num_requests_waiting", model_name="embed") == 0:
                assert time.monotonic() < deadline
                time.sleep(0.01)
            assert ask(server, 0) == alone[0]
            assert server.metric("num_requests_waiting", model_name="embed") > 0
        server.await_metric("num_requests_waiting", 0, model_name="embed")
        assert server.metric("request_prompt_tokens_count", model_name="rank") == 12 * 12
        print("peak memory in MiB:", peak_memory(server.process.pid) >> 20)
        assert peak_memory(server.process.pid) < 0.9 * (800 << 20)
