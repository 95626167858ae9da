"""No client holds the engine, the sockets or the slots, and nothing outside ends the server."""

import contextlib
import http.client
import json
import socket
import time

import numpy as np
import pytest
from serving import Server
from test_server import COMPLETIONS, ENDLESS, read_all
from test_triton import Client, texts


def count(server, **headers):
    reply = server.request("POST", COMPLETIONS, {"prompt": "[count]", "max_tokens": 2}, headers)
    return json.loads(reply.text)["choices"][0]["text"]


def test_a_request_for_every_slot_lets_another_in(scripted):
    with scripted.send(COMPLETIONS, **ENDLESS | {"max_tokens": 30000}, n=256, stream=False):
        scripted.await_metric("num_requests_running", 256)
        assert count(scripted) == "one two"
        assert scripted.metric("num_requests_running") >= 255
    scripted.await_metric("num_requests_running", 0)


@pytest.mark.parametrize("headers", [{"Authorization": "Bearer other"}, {}])
def test_endless_requests_in_every_slot_let_another_in(scripted_model, headers):
    with Server(scripted_model, "--max-num-seqs", 2) as server, contextlib.ExitStack() as stack:
        for _ in range(2):
            stack.enter_context(server.send(COMPLETIONS, **ENDLESS, priority=-1))
        server.await_metric("num_requests_running", 2)
        assert count(server, **headers) == "one two"
        assert server.metric("request_success_total", finished_reason="length") == 1


def test_large_requests_leave_places_in_the_queue(scripted_model):
    large = ENDLESS | {"max_tokens": 30000}
    with (
        Server(scripted_model, "--max-queued-requests", 128) as server,
        server.send(COMPLETIONS, **large, n=64),
    ):
        server.await_metric("num_requests_running", 64)
        server.post(COMPLETIONS, 429, **large, n=64)
        with server.send(COMPLETIONS, **large, n=62):
            server.await_metric("num_requests_running", 126)
            assert count(server) == "one two"


def test_a_short_prompt_does_not_wait_for_a_long_one(scripted):
    with scripted.send(COMPLETIONS, prompt="a" * 10**6, max_tokens=1):
        scripted.await_metric("num_requests_running", 1)
        assert count(scripted) == "one two"
        assert scripted.metric("num_requests_running") == 1
    scripted.await_metric("num_requests_running", 0)


def test_rules_that_leave_no_token_are_the_requests_fault(scripted):
    fields = {"prompt": "a", "guided_regex": "xy", "allowed_token_ids": [5]}
    for more in ({}, {"use_beam_search": True, "n": 2}):
        assert "ruled out" in scripted.post(COMPLETIONS, 400, **fields, **more)["error"]["message"]
    assert scripted.events(COMPLETIONS, **fields, stream=True)[-1]["error"]["code"] == 400


def test_a_grammar_that_overruns_as_it_goes_is_the_requests_fault(scripted):
    reply = scripted.post(COMPLETIONS, 400, prompt="a", guided_regex="xyz((a?){9999}){9999}")
    assert "no token can follow" in reply["error"]["message"]


def test_health_fails_while_a_step_stalls_and_sigterm_still_ends_the_server(scripted_model):
    flags = ("--stall-timeout", 1, "--shutdown-timeout", 0, "--max-num-batched-tokens", 65536)
    with Server(scripted_model, *flags, "-t", 1, "--isa", "portable") as server:
        assert server.request("GET", "/health").status == 200
        with server.send(COMPLETIONS, prompt="a" * 65000, max_tokens=1):
            while (reply := server.request("GET", "/health")).status == 200:
                assert server.metric("generation_tokens_total") == 0
                time.sleep(0.05)
        assert (reply.status, "--stall-timeout" in reply.text) == (503, True)
        assert server.request("GET", "/v2/health/ready").status == 503


def test_the_server_outlives_the_reader_of_its_log(scripted_model):
    server = Server(scripted_model)
    server.process.stderr.close()
    server.post(COMPLETIONS, prompt="a", a_field_that_is_logged=1)
    assert count(server) == "one two"
    server.process.terminate()
    assert server.process.wait(60) == 0


def test_an_upload_may_be_slow_and_gets_a_status_if_it_stops(scripted_model):
    body = b'{"prompt": "[count]"}'
    head = f"POST {COMPLETIONS} HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n".encode()
    with Server(scripted_model, "--timeout-keep-alive", 2) as server:
        steady, stopped = (socket.create_connection(("127.0.0.1", server.port)) for _ in range(2))
        stopped.sendall(head + body[:5])
        with steady:
            steady.sendall(head)
            for byte in body:
                time.sleep(0.15)
                steady.sendall(bytes([byte]))
            response = http.client.HTTPResponse(steady)
            response.begin()
            assert response.status == 200
        assert read_all(stopped).startswith("HTTP/1.1 408")


def test_a_stop_may_be_a_special_token(scripted):
    fields = {"prompt": "[count]", "ignore_eos": True, "max_tokens": 20}
    (choice,) = scripted.post(COMPLETIONS, **fields, stop=["why</s>"])["choices"]
    assert (choice["text"], choice["stop_reason"]) == (
        "one two three report.\nQuestion: ",
        "why</s>",
    )


def test_tritons_seed_of_minus_one_is_random(scripted):
    client = Client(scripted, "grpc")

    def replies(seed):
        fields = {"text_input": "a", "max_tokens": 20, "temperature": 1000.0, "top_k": 200}
        seed = np.array([[seed]], np.int64)
        return {texts(client.infer("ensemble", **fields, random_seed=seed))[0] for _ in range(3)}

    with client.own:
        assert (len(replies(-1)), len(replies(7))) == (3, 1)
