"""Requests that are within the limits, and would take far more memory than they seem to."""

import contextlib
import http.client
import json
import select
import socket
import time

import grpc
import numpy as np
import pytest
from adapters import adapted
from noisy_neighbours import peak_memory
from reference import tiny_llama
from serving import Server
from test_server import COMPLETIONS, ENDLESS, read_all
from test_triton import Client
from tritonclient.utils import InferenceServerException

MIB = 1 << 20
BUDGET_MIB = 400
INFER = "/inference.GRPCInferenceService/ModelInfer"


@pytest.fixture(scope="module")
def budgeted(scripted_model):
    flags = ("--request-memory", BUDGET_MIB, "--num-gpu-blocks-override", 8192, "-t", 2)
    with Server(scripted_model, *flags, launcher=("prlimit", f"--data={1 << 30}")) as server:
        server.at_start = peak_memory(server.process.pid)
        yield server


@pytest.fixture
def server(budgeted):
    """After each test it still answers, and has never left its budget."""
    yield budgeted
    budgeted.await_metric("num_requests_running", 0)
    assert_answers(budgeted)
    assert peak_memory(budgeted.process.pid) - budgeted.at_start < BUDGET_MIB * MIB


def assert_answers(server):
    assert server.post(COMPLETIONS, prompt="[count]", max_tokens=1)["choices"][0]["text"] == "one"


def start_upload(server, size):
    client = socket.create_connection(("127.0.0.1", server.port), timeout=60)
    client.sendall(f"POST {COMPLETIONS} HTTP/1.1\r\nContent-Length: {size}\r\n\r\n".encode())
    return client


@pytest.mark.parametrize(
    "fields",
    [
        {"prompt": [5] * 2000, "n": 1024, "prompt_logprobs": 20},
        {"prompt": [5] * 2000, "n": 1024, "echo": True, "logprobs": 20},
        {"prompt": [5] * 60000, "n": 1024, "return_token_ids": True},
        {"prompt": [5] * 60000, "n": 1024, "stream": True},
        {"prompt": "a", "n": 1024, "max_tokens": 10000, "logprobs": 20},
        {"prompt": [[5] * 500] * 1024, "use_beam_search": True, "best_of": 64},
    ],
    ids=range(6),
)
def test_a_reply_that_could_not_fit_is_refused_before_it_runs(server, fields):
    steps = server.metric("iteration_tokens_total_count")
    assert "--request-memory" in server.post(COMPLETIONS, 413, **fields)["error"]["message"]
    assert server.metric("iteration_tokens_total_count") == steps


def test_a_large_reply_is_written_inside_the_budget(server):
    reply = server.post(COMPLETIONS, prompt=[5] * 500, n=64, prompt_logprobs=20, max_tokens=1)
    assert [len(choice["prompt_logprobs"]) for choice in reply["choices"]] == [500] * 64


def test_tritons_padding_and_json_are_counted(server):
    ids = np.full((256, 500), 5, np.int32)
    lengths = np.array([[500]] + [[1]] * 255, np.int32)
    padded = {"input_ids": ids, "input_lengths": lengths, "request_output_len": 1}
    for transport in ("json", "binary", "grpc"):
        client = Client(server, transport)
        with client.own, pytest.raises(InferenceServerException, match="would take"):
            client.infer("tensorrt_llm", ["context_logits"], **padded)

    one = {"input_ids": ids[:80], "request_output_len": 1}
    as_json, as_binary = Client(server, "json"), Client(server, "binary")
    with as_json.own, pytest.raises(InferenceServerException, match="would take"):
        as_json.infer("tensorrt_llm", ["context_logits"], **one)
    with as_binary.own:
        logits = as_binary.infer("tensorrt_llm", ["context_logits"], **one)
    assert logits.as_numpy("context_logits").shape[:2] == (80, 500)


def test_a_tensor_that_serves_every_row_counts_for_each(server):
    client = Client(server, "grpc")
    rows = np.array([["a"]] * 256, object)
    words = np.array([["b" * 1000] * 256], object)
    with client.own, pytest.raises(InferenceServerException, match="over all rows"):
        client.infer("ensemble", text_input=rows, max_tokens=1, bad_words=words)


def test_what_many_prompts_share_is_prepared_once(server):
    words = [f"{index:03}" + "b" * 997 for index in range(256)]
    bias = {str(token): 0.01 for token in range(256)}
    fields = {"bad_words": words, "stop": words, "logit_bias": bias, "max_tokens": 1}
    reply = server.post(COMPLETIONS, prompt=["[count]"] * 1024, **fields)
    assert [choice["text"] for choice in reply["choices"]] == ["one"] * 1024


@pytest.mark.parametrize("path", [COMPLETIONS, "/v2/models/ensemble/generate", "/tokenize"])
@pytest.mark.parametrize("value", ["{}", '""', "0"])
def test_millions_of_json_values_are_refused_unparsed(server, path, value):
    body = '{"user": [' + ",".join([value] * 10**7) + "]}"
    assert server.request("POST", path, body).status == 413


def test_a_long_key_is_not_copied_for_each_value_under_it(server):
    fields = {
        "messages": [{"role": "user", "content": "a"}],
        "tool_choice": {"k" * MIB: [0] * 10**4},
    }
    assert server.post("/v1/chat/completions", 400, **fields)["error"]["param"] == "tool_choice"


def test_a_text_or_a_list_of_tokens_is_charged_for_what_it_becomes(server):
    assert server.request("POST", "/tokenize", {"prompt": "a b " * 5 * MIB}).status == 413
    longest = server.post("/tokenize", prompt="[glutton]")["tokens"][-1]
    assert server.request("POST", "/detokenize", {"tokens": [longest] * 1_900_000}).status == 413


def test_a_small_protobuf_message_of_many_parts_is_refused_unparsed(server):
    with grpc.insecure_channel(server.grpc_address) as channel:
        for message, code in ((b"\x2a\x00" * 10**7, "RESOURCE_EXHAUSTED"), (b"\x2a", "INVALID")):
            with pytest.raises(grpc.RpcError) as caught:
                channel.unary_unary(INFER)(message)
            assert code in caught.value.code().name


def test_grpc_messages_in_flight_have_a_total(server):
    message = b"\x3a\x80\x80\x80\x0f" + bytes(30 * MIB)
    with grpc.insecure_channel(server.grpc_address) as channel:
        calls = [channel.unary_unary(INFER).future(message) for _ in range(24)]
        assert all(call.exception() for call in calls)


def test_a_request_id_is_not_repeated_at_any_length(server):
    assert (
        "1024"
        in server.post(COMPLETIONS, 400, prompt="a", request_id="a" * 1025)["error"]["message"]
    )
    path = "/v2/models/ensemble/generate_stream"
    assert "1024" in server.post(path, 400, text_input="a", max_tokens=1, id="a" * 1025)["error"]


def test_bodies_in_flight_have_a_total(server):
    with contextlib.ExitStack() as stack:
        first = stack.enter_context(start_upload(server, 32 * MIB))
        first.sendall(bytes(32 * MIB - 1))
        others = [stack.enter_context(start_upload(server, 32 * MIB)) for _ in range(63)]
        assert_answers(server)
        assert {client.recv(12) for client in others} == {b"HTTP/1.1 429"}


def test_a_body_waits_for_the_one_before_it(server):
    body = json.dumps({"prompt": "[count]", "max_tokens": 1}).ljust(20 * MIB).encode()
    with start_upload(server, len(body)) as first, start_upload(server, len(body)) as second:
        for client in (first, second):
            client.sendall(body)
            assert client.recv(12) == b"HTTP/1.1 200"


def test_a_chunked_body_has_the_same_limit(server):
    def status(pieces):
        connection = http.client.HTTPConnection(server.address, timeout=60)
        with contextlib.closing(connection):
            connection.request("POST", COMPLETIONS, iter([b'{"prompt": "a"}', *pieces]))
            return connection.getresponse().status

    assert status([b" " * MIB] * 4) == 200
    assert status([b" " * MIB] * 33) == 413


def test_headers_and_chunk_lines_are_bounded(server):
    many = "".join(f"h{index}: a\r\n" for index in range(200))
    endless = "Transfer-Encoding: chunked\r\n\r\n1;" + "a" * 10**5
    for rest, status in ((many + "\r\n", 431), (endless, 400)):
        client = socket.create_connection(("127.0.0.1", server.port), timeout=60)
        client.sendall(f"POST {COMPLETIONS} HTTP/1.1\r\n{rest}".encode())
        assert read_all(client).startswith(f"HTTP/1.1 {status}")


def test_idle_connections_make_way_for_new_ones(scripted_model):
    with Server(scripted_model, "--request-memory", 16) as server, contextlib.ExitStack() as stack:
        address = ("127.0.0.1", server.port)
        idle = [stack.enter_context(socket.create_connection(address)) for _ in range(200)]
        assert_answers(server)
        closed = select.select(idle, [], [], 0)[0]
        assert idle[0] in closed
        assert idle[-1] not in closed


def test_a_slow_reader_pauses_its_own_sequences_and_loses_nothing(server):
    fields = {"prompt": "[loop]", "n": 8, "max_tokens": 4000, "logprobs": 20, "stream": True}
    with server.send(COMPLETIONS, **fields) as client:
        server.await_metric("num_requests_running", 8)
        before = None
        while before != (before := server.metric("generation_tokens_total")):
            time.sleep(0.3)
        assert server.metric("num_requests_running") == 8
        assert_answers(server)
        response = http.client.HTTPResponse(client)
        response.begin()
        events = response.read().split(b"\n\n")
    assert events[-2] == b"data: [DONE]"
    assert sum(event.count(b'"text":"and on "') for event in events) == 8 * 4000


def test_replies_that_do_not_fit_together_get_429_and_leave_room(server):
    large = ENDLESS | {"max_tokens": 30000, "logprobs": 20}
    with server.send(COMPLETIONS, **large):
        server.await_metric("num_requests_running", 1)
        reply = server.request("POST", COMPLETIONS, large)
        assert (reply.status, reply.headers["Retry-After"]) == (429, "1")
        assert_answers(server)


def test_adapters_that_clients_load_are_counted(tmp_path):
    model = tiny_llama(intermediate_size=8192)
    model.save_pretrained(tmp_path / "base")
    adapted(model, tmp_path / "a", 0)
    flags = ("--lora-dir", tmp_path, "--request-memory", 16, "--load-format", "dummy")
    with Server(tmp_path / "base", *flags) as server:

        def load(name):
            body = {"lora_name": str(name), "lora_path": "a"}
            return server.request("POST", "/v1/load_lora_adapter", body).status

        statuses = [load(name) for name in range(64)]
        assert (statuses[0], statuses[-1]) == (200, 429)
        server.post("/v1/unload_lora_adapter", lora_name="0")
        assert load("again") == 200
