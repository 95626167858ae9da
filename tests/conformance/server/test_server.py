import json
import signal
import socket

import pytest
import tritonclient.grpc
from program import refusal
from serving import Server
from tritonclient.utils import InferenceServerException

COMPLETIONS = "/v1/completions"
ENDLESS = {"prompt": "[loop]", "max_tokens": 10**6}


def read_all(client):
    with client, client.makefile("rb") as stream:
        return stream.read().decode()


def exchange(server, data):
    client = socket.create_connection(("127.0.0.1", server.port), timeout=60)
    client.sendall(data.encode())
    return read_all(client)


@pytest.fixture(scope="module")
def one_at_a_time(scripted_model):
    flags = ("--max-num-seqs", 1, "--max-num-batched-tokens", 16, "--max-queued-requests", 3)
    with Server(scripted_model, *flags) as server:
        yield server


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("moment", ["queued", "prefill", "decoding"])
def test_a_client_that_hangs_up_frees_its_blocks(one_at_a_time, moment, stream):
    server = one_at_a_time
    aborted = server.metric("request_success_total", finished_reason="abort")
    prompt = "a" * 10**6 if moment == "prefill" else "[loop]"
    with server.send(
        COMPLETIONS,
        prompt=prompt,
        max_tokens=10**4 if moment == "prefill" else 10**6,
        stream=stream,
    ):
        server.await_metric("num_requests_running", 1)
        assert server.request("GET", "/health").status == 200
        if moment == "queued":
            with server.send(COMPLETIONS, **ENDLESS, stream=stream):
                server.await_metric("num_requests_waiting", 1)
            server.await_metric("num_requests_waiting", 0)
        assert server.metric("kv_cache_usage_perc") > 0
    server.await_metric(
        "request_success_total", aborted + 1 + (moment == "queued"), finished_reason="abort"
    )
    assert server.metric("kv_cache_usage_perc") == 0


def test_the_queue_has_an_order_and_an_end(one_at_a_time):
    server = one_at_a_time
    with server.send(COMPLETIONS, **ENDLESS) as first:
        server.await_metric("num_requests_running", 1)
        with server.send(COMPLETIONS, **ENDLESS, priority=5):
            server.await_metric("num_requests_waiting", 1)
            with server.send(COMPLETIONS, prompt="[count]", priority=1) as urgent:
                server.await_metric("num_requests_waiting", 2)
                assert (
                    server.post(COMPLETIONS, 429, prompt="a")["error"]["type"] == "RateLimitError"
                )
                assert (
                    "queue"
                    in server.post(
                        "/v2/models/ensemble/generate", 503, text_input="a", max_tokens=1
                    )["error"]
                )
                first.close()
                assert b"one two three" in urgent.recv(4096)
    server.await_metric("num_requests_running", 0)


def test_a_client_that_stops_reading_holds_nobody_back_and_is_dropped(scripted_model):
    with Server(scripted_model, "--timeout-keep-alive", 1) as server:
        with server.send(COMPLETIONS, **ENDLESS, n=16, logprobs=20, stream=True):
            assert (
                server.post(COMPLETIONS, prompt="[loop]", max_tokens=2000)["usage"][
                    "completion_tokens"
                ]
                == 2000
            )
            server.await_metric("request_success_total", 16, finished_reason="abort")
        assert exchange(server, "GET /health HTTP/1.1\r\n") == ""


def test_a_prompt_that_the_cache_cannot_hold_is_refused_at_once(scripted_model):
    with Server(scripted_model, "-c", 2048, "--num-gpu-blocks-override", 32) as server:
        message = server.post(COMPLETIONS, 400, prompt=[5] * 600)["error"]["message"]
        assert "600" in message
        assert "512" in message
        assert (
            server.post(COMPLETIONS, prompt="[count]", max_tokens=1)["choices"][0]["text"] == "one"
        )


@pytest.mark.parametrize(
    ("method", "path", "body", "status"),
    [
        ("POST", COMPLETIONS, "{", 400),
        ("POST", COMPLETIONS, "[]", 400),
        ("POST", COMPLETIONS, b'{"prompt": "\xff"}', 400),
        ("POST", COMPLETIONS, "[" * 10**6, 400),
        ("POST", COMPLETIONS, " " * (33 << 20), 413),
        ("GET", COMPLETIONS, None, 405),
        ("GET", "/absent", None, 404),
        ("POST", "/v1/load_lora_adapter", "{}", 403),
        ("POST", "/v2/models/ensemble/generate", "{", 400),
        ("POST", "/v2/models/ensemble/infer", " " * (33 << 20), 413),
        ("POST", "/v2/models/absent/generate", "{}", 404),
    ],
    ids=lambda value: str(value)[:30],
)
def test_each_api_has_its_own_shape_of_error(scripted, method, path, body, status):
    response = scripted.request(method, path, body)
    assert response.status == status
    assert isinstance(json.loads(response.text)["error"], str if path.startswith("/v2") else dict)


def test_http_itself(scripted):
    body = '{"prompt": "[count]", "max_tokens": 2, "stream": true}'
    post = f"POST {COMPLETIONS} HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    pipelined = exchange(scripted, post * 2 + "HEAD /version HTTP/1.1\r\nConnection: close\r\n\r\n")
    assert (pipelined.count("200 OK"), pipelined.count("[DONE]"), pipelined.count("version")) == (
        3,
        2,
        0,
    )
    assert exchange(scripted, post.replace("1.1", "1.0")).endswith("data: [DONE]\n\n")
    assert exchange(scripted, "nonsense\r\n\r\n").startswith("HTTP/1.1 400")
    assert exchange(scripted, f"GET / HTTP/1.1\r\nA: {'a' * 40000}\r\n\r\n").startswith(
        "HTTP/1.1 431"
    )


def test_the_key_guards_both_protocols(scripted_model):
    with Server(scripted_model, "--api-key", "secret") as server:
        for path in ("/v1/models", "/v2/models/ensemble", "/tokenizer_info"):
            keys = ("", "Bearer secre", "Bearer secretsecret", "Bearer secret")
            assert [
                server.request("GET", path, None, {"Authorization": key}).status for key in keys
            ] == [401] * 3 + [200]
        assert server.request("GET", "/health").status == 200
        with tritonclient.grpc.InferenceServerClient(server.grpc_address) as client:
            with pytest.raises(InferenceServerException, match="UNAUTHENTICATED"):
                client.infer("ensemble", [])
            assert client.is_model_ready("ensemble", headers={"authorization": "Bearer secret"})


def test_cors_is_off_unless_asked_for(scripted, scripted_model):
    def allowed(server, method, origin):
        response = server.request(method, COMPLETIONS, {"prompt": "a"}, {"Origin": origin})
        return response.headers["Access-Control-Allow-Origin"]

    with Server(scripted_model, "--allowed-origins", '["https://a.test"]') as server:
        for method in ("OPTIONS", "POST"):
            assert allowed(scripted, method, "https://a.test") is None
            assert allowed(server, method, "https://a.test") == "https://a.test"
            assert allowed(server, method, "https://b.test") is None


def test_sigterm_lets_requests_finish(scripted_model):
    # Under TSan, the reply can outlast the default deadline.
    with Server(scripted_model, "--shutdown-timeout", 600) as server:
        idle = socket.create_connection(("127.0.0.1", server.port), timeout=60)
        busy = server.send(COMPLETIONS, prompt="[loop]", max_tokens=5000, stream=True)
        assert busy.recv(12) == b"HTTP/1.1 200"
        server.process.send_signal(signal.SIGTERM)
        assert read_all(idle) == ""
        assert read_all(busy).count("and on") == 5000
        assert server.process.wait(60) == 0


def test_draining_has_a_deadline(scripted_model):
    with (
        Server(scripted_model, "--shutdown-timeout", 0) as server,
        server.send(COMPLETIONS, **ENDLESS),
    ):
        server.await_metric("num_requests_running", 1)
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(60) == 0


def test_a_port_in_use_is_refused(scripted, scripted_model):
    assert "--port" in refusal("serve", scripted_model, "--port", scripted.port)
    assert "--grpc-port" in refusal(
        "serve", scripted_model, "--port", 0, "--grpc-port", scripted.port
    )


def test_metrics_count_what_was_served(scripted_model):
    with Server(scripted_model) as server:
        for _ in range(2):
            server.post(COMPLETIONS, prompt="a" * 19 + "[count]", max_tokens=5)
        expected = {
            "prompt_tokens_total": 42,
            "generation_tokens_total": 10,
            "prefix_cache_queries_total": 42,
            "prefix_cache_hits_total": 16,
            "num_preemptions_total": 0,
            "time_to_first_token_seconds_count": 2,
            "inter_token_latency_seconds_count": 8,
            "time_per_output_token_seconds_count": 8,
            "request_queue_time_seconds_count": 2,
            "request_generation_tokens_sum": 10,
            "iteration_tokens_total_sum": 21 + 5 + 8,
        }
        assert {name: server.metric(name) for name in expected} == expected
        assert server.metric("request_success_total", finished_reason="length") == 2
        assert server.metric("request_prompt_tokens_bucket", le="20.0") == 0
        assert server.metric("request_prompt_tokens_bucket", le="50.0") == 2


def test_sampling_defaults_come_from_the_checkpoint(scripted_model, tmp_path):
    for path in scripted_model.iterdir():
        (tmp_path / path.name).write_bytes(path.read_bytes())
    (tmp_path / "generation_config.json").write_text('{"temperature": 1000}')
    with Server(tmp_path) as server:
        for fields, follows_script in (({}, False), ({"temperature": 1}, True)):
            text = server.post(COMPLETIONS, prompt="[count]", **fields)["choices"][0]["text"]
            assert text.startswith("one two three") == follows_script
