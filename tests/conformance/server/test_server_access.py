"""Who may use a server, and what one client can learn of another."""

import http.client
import json

import openai
import pytest
import tritonclient.grpc
from program import refusal
from serving import Server
from test_server import COMPLETIONS, ENDLESS, exchange
from test_triton import Client, texts
from tritonclient.utils import InferenceServerException


def status(server, path=COMPLETIONS, **headers):
    return server.request("POST", path, {"prompt": "a"}, headers).status


def test_other_sites_are_refused(scripted):
    own = f"localhost:{scripted.port}"
    for origin in ("https://page.example", "null", "http://localhost:1", f"http://{own}.example"):
        for path in (COMPLETIONS, "/reset_prefix_cache", "/v2/models/ensemble/generate"):
            headers = {"Origin": origin, "Host": own, "Content-Type": "text/plain"}
            assert status(scripted, path, **headers) == 403
    for host in ("page.example", "localhost.page.example:8000", "127.0.0.1.page.example"):
        assert status(scripted, Host=host) == 403
        assert status(scripted, Host=host, Origin=f"http://{host}") == 403
        reply = scripted.request("GET", "/metrics", None, {"Host": host})
        assert (reply.status, "--allowed-hosts" in reply.text) == (403, True)


def test_the_servers_own_names_and_page_are_served(scripted):
    assert status(scripted) == 200
    for host in (scripted.address, "LocalHost:9000", "[::1]:8000", "chat.localhost"):
        assert status(scripted, Host=host) == 200
        assert status(scripted, Host=host, Origin=f"http://{host}") == 200


def test_flags_allow_an_origin_and_a_host(scripted_model):
    flags = ("--allowed-origins", "https://a.example", "--allowed-hosts", "llm.example")
    with Server(scripted_model, *flags) as server:
        assert status(server, Origin="https://a.example") == 200
        assert status(server, Origin="https://b.example") == 403
        assert status(server, Host="llm.example:443") == 200
        assert status(server, Host="llm.example", Origin="https://llm.example") == 200
        assert status(server, Host="a.example") == 403


def test_an_empty_key_or_host_is_refused(scripted_model, tmp_path):
    serve = ("serve", scripted_model, "--port", 0)
    (tmp_path / "keys").write_text("\n")
    assert "--api-key is empty" in refusal(*serve, "--api-key", "")
    assert "--api-key is empty" in refusal(*serve, "--api-key", "a", "--api-key", " ")
    assert "keys is empty" in refusal(*serve, "--api-key-file", tmp_path / "keys")
    assert "cannot" in refusal(*serve, "--api-key-file", "")
    assert "--host is empty" in refusal(*serve, "--host", "")
    for name in ("CHASKI_API_KEY", "VLLM_API_KEY"):
        assert f"{name} is empty" in refusal(*serve, env={name: ""})


@pytest.fixture(scope="module")
def keyed(scripted_model, tmp_path_factory):
    file = tmp_path_factory.mktemp("keys") / "keys"
    file.write_bytes(b"\xef\xbb\xbfthird\r\n\r\nfourth \r\n")
    flags = ("--api-key", "first", "--api-key", "second", "--api-key-file", file)
    with Server(scripted_model, *flags) as server:
        yield server


def test_every_key_is_taken(keyed):
    keys = ("first", "second", "third", "fourth", "fifth", "")
    assert [status(keyed, Authorization=f"Bearer {key}") for key in keys] == [200] * 4 + [401] * 2


@pytest.mark.parametrize(
    ("start", "expected"),
    [(f"POST {COMPLETIONS}", 401), ("POST /absent", 401), ("POST /ping", 413), ("OPTIONS /", 413)],
)
def test_a_request_with_no_key_is_refused_before_its_body(keyed, start, expected):
    head = f"{start} HTTP/1.1\r\nContent-Length: {32 << 20}\r\n\r\n"
    assert exchange(keyed, head).startswith(f"HTTP/1.1 {expected}")


@pytest.mark.parametrize("server", ["keyed", "scripted"])
def test_cached_prefixes_belong_to_their_bearer_token(server, request):
    server = request.getfixturevalue(server)

    def cached(key):
        body = {"prompt": "a secret of some length, and then more", "max_tokens": 1}
        reply = server.request("POST", COMPLETIONS, body, {"Authorization": f"Bearer {key}"})
        return json.loads(reply.text)["usage"]["prompt_tokens_details"]["cached_tokens"]

    assert [cached(key) for key in ("first", "second", "first", "second")] == [0, 0, 32, 32]


def test_tritons_routes_keep_prefixes_and_stops_to_their_bearer_token(keyed):
    def post(key, model, **body):
        path = f"/v2/models/{model}/generate"
        return keyed.request("POST", path, body, {"Authorization": f"Bearer {key}"})

    hits = keyed.metric("prefix_cache_hits_total")
    for key, expected in (("third", 0), ("fourth", 0), ("third", 32)):
        assert post(key, "ensemble", text_input="b" * 40, max_tokens=1).status == 200
        assert keyed.metric("prefix_cache_hits_total") == hits + expected

    owner = http.client.HTTPConnection(keyed.address, timeout=120)
    body = {"id": "1", "input_ids": [5], "request_output_len": ENDLESS["max_tokens"]}
    owner.request(
        "POST",
        "/v2/models/tensorrt_llm/generate",
        json.dumps(body),
        {"Authorization": "Bearer third"},
    )
    keyed.await_metric("num_requests_running", 1)
    assert post("fourth", "tensorrt_llm", id="1", stop=True).status == 200
    assert post("fourth", "ensemble", text_input="a", max_tokens=5).status == 200
    assert keyed.metric("num_requests_running") == 1
    assert post("third", "tensorrt_llm", id="1", stop=True).status == 200
    assert owner.getresponse().status == 200
    owner.close()


def test_compressed_grpc_messages_are_refused(scripted):
    with (
        tritonclient.grpc.InferenceServerClient(scripted.grpc_address) as client,
        pytest.raises(InferenceServerException, match="gzip"),
    ):
        client.infer("ensemble", [], compression_algorithm="gzip")
    client = Client(scripted, "grpc")
    with client.own:
        assert texts(client.infer("ensemble", text_input="[count]", max_tokens=1)) == ["[count]one"]


def test_a_path_is_percent_decoded(scripted_model):
    with Server(scripted_model, "--served-model-name", "owner/name:Q4 é") as server:
        assert server.client.models.retrieve("owner/name:Q4 é").id == "owner/name:Q4 é"
        assert server.request("GET", "/v2/models/tensorrt%5Fllm").status == 200
        for path in ("/v1/models/%", "/v1/models/%zz%4", "/v1/models/%ff%00", "/%e9"):
            assert server.request("GET", path).status == 404
        with pytest.raises(openai.NotFoundError):
            server.client.models.retrieve("owner%2Fname:Q4 é")
