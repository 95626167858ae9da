import json
import queue
import subprocess

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from program import run_json
from scripted_model import BOS, EOS
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

GENERATE = "/v2/models/ensemble/generate"
MODELS = ["ensemble", "tensorrt_llm_bls", "preprocessing", "tensorrt_llm", "postprocessing"]
DTYPES = {bool: bool, int: np.int32, float: np.float32, str: object}
COUNTING = "one two three report.\nQuestion: why"


class Client:
    """tritonclient over one of its transports. A plain value becomes a tensor of one element."""

    def __init__(self, server, transport):
        self.transport = transport
        self.api = tritonclient.grpc if transport == "grpc" else tritonclient.http
        self.own = self.api.InferenceServerClient(
            server.grpc_address if transport == "grpc" else server.address
        )
        self.as_json = {"as_json": True} if transport == "grpc" else {}

    def inputs(self, **values):
        options = {"binary_data": False} if self.transport == "json" else {}
        tensors = []
        for name, value in values.items():
            array = (
                value
                if isinstance(value, np.ndarray)
                else np.array([[value]], DTYPES.get(type(value)))
            )
            tensors.append(self.api.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)))
            tensors[-1].set_data_from_numpy(array, **options)
        return tensors

    def infer(self, model, outputs=(), **values):
        options = {"binary_data": False} if self.transport == "json" else {}
        wanted = [self.api.InferRequestedOutput(name, **options) for name in outputs]
        return self.own.infer(model, self.inputs(**values), outputs=wanted or None)

    def stream(self):
        results = queue.Queue()
        self.own.start_stream(lambda result, error: results.put(error or result))
        return results


@pytest.fixture(params=["binary", "json", "grpc"])
def client(request, scripted):
    client = Client(scripted, request.param)
    yield client
    client.own.close()


@pytest.fixture
def grpc(scripted):
    client = Client(scripted, "grpc")
    yield client
    client.own.close()


def texts(result, name="text_output"):
    return [text if isinstance(text, str) else text.decode() for text in result.as_numpy(name)]


def sample_client_inputs(server, text, length, streaming, integer=np.uint32):
    """What the back end's inflight_batcher_llm_client.py sends."""
    ids = np.array([server.post("/tokenize", prompt=text)["tokens"]], np.int32)
    sizes = {"request_output_len": integer(length), "beam_width": integer(1)}
    return {
        "input_ids": ids,
        "input_lengths": ids.size,
        **sizes,
        "temperature": 1.0,
        "streaming": streaming,
    }


def test_the_documented_curl_command(real):
    body = '{"text_input": "北京是", "max_tokens": 20, "bad_words": "", "stop_words": ""}'
    command = ["curl", "--noproxy", "*", "-X", "POST", real.address + GENERATE, "-d", body]
    reply = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert reply.pop("text_output").startswith("北京是")
    sequence = {"sequence_end": False, "sequence_id": 0, "sequence_start": False}
    assert reply == {"model_name": "ensemble", "model_version": "1", **sequence}


def test_health_and_metadata(client):
    own, as_json = client.own, client.as_json
    assert own.is_server_live()
    assert own.is_server_ready()
    assert "binary_tensor_data" in own.get_server_metadata(**as_json)["extensions"]
    index = own.get_model_repository_index(**as_json)
    assert [model["name"] for model in (index["models"] if as_json else index)] == MODELS
    for name in MODELS:
        assert own.is_model_ready(name, "1")
        metadata, config = (
            own.get_model_metadata(name, **as_json),
            own.get_model_config(name, **as_json),
        )
        first = config.get("config", config)["input"][0]
        assert list(map(int, metadata["inputs"][0]["shape"])) == [-1, *map(int, first["dims"])]
        assert first["data_type"] in ("TYPE_STRING", "TYPE_INT32")
    assert not own.is_model_ready("other")
    with pytest.raises(InferenceServerException, match="unknown model"):
        own.get_model_metadata("ensemble", "2")


@pytest.mark.parametrize("model", MODELS[:2])
def test_text_in_and_out(client, model):
    def text(**values):
        return texts(
            client.infer(
                model, ["text_output"], **{"text_input": "[count]", "max_tokens": 20} | values
            )
        )

    assert text() == ["[count]" + COUNTING]
    assert text(exclude_input_in_output=True, max_tokens=np.uint32(2)) == ["one two"]
    assert text(stop_words=np.array([["zzz", "port"]], object)) == ["[count]one two three report"]
    assert text(stop_words="zzz,two", max_tokens=np.uint32(9)) == ["[count]one two"]
    both = np.array([["[markup][glutton]"], ["[loop]"]], object)
    assert text(text_input=both, max_tokens=6, exclude_input_in_output=True) == [
        "饕餮🦩",
        "and on " * 6,
    ]
    assert text(embedding_bias_words="x", embedding_bias_weights=99.0, max_tokens=2) == [
        "[count]xx"
    ]


def test_the_three_steps_by_hand(client):
    prepared = client.infer(
        "preprocessing",
        QUERY="a[count]",
        REQUEST_OUTPUT_LEN=20,
        BAD_WORDS_DICT="",
        STOP_WORDS_DICT=np.array([["xyz", "ab"]], object),
    ).as_numpy
    assert prepared("INPUT_ID")[0, 0] == BOS
    assert prepared("BAD_WORDS_IDS").tolist() == [[[0], [-1]]]
    assert prepared("STOP_WORDS_IDS")[0, 1].tolist() == [3, 5, -1, -1, -1]
    generated = client.infer(
        "tensorrt_llm",
        input_ids=prepared("INPUT_ID"),
        input_lengths=prepared("REQUEST_INPUT_LEN"),
        request_output_len=prepared("REQUEST_OUTPUT_LEN"),
        end_id=prepared("OUT_END_ID"),
        bad_words_list=prepared("BAD_WORDS_IDS"),
        stop_words_list=prepared("STOP_WORDS_IDS"),
        embedding_bias=prepared("EMBEDDING_BIAS"),
    ).as_numpy
    assert generated("sequence_length").tolist() == [[10]]
    result = client.infer(
        "postprocessing",
        TOKENS_BATCH=generated("output_ids"),
        SEQUENCE_LENGTH=generated("sequence_length"),
    )
    assert texts(result, "OUTPUT") == ["a[count]" + COUNTING]


def test_word_lists_of_tokens(client, scripted):
    def reply(**values):
        inputs = sample_client_inputs(scripted, "[count]", 9, False, np.int32) | values
        return client.infer("tensorrt_llm", **inputs).as_numpy("output_ids")[0, 0, 2:].tolist()

    free = reply()
    assert free[7:] == [EOS, EOS]
    word = np.array([[free[1:3], [2, -1]]], np.int32)
    assert reply(stop_words_list=word) == free[:3]
    assert reply(bad_words_list=word)[:2] == free[:2]
    assert reply(bad_words_list=word)[2] != free[2]


def test_scores_and_logits(real, real_model):
    (expected,) = run_json(
        "generate", "-m", real_model, "-p", "One two three", "-n", 4, "--logprobs"
    )
    flags = dict.fromkeys(
        ["return_log_probs", "return_context_logits", "return_generation_logits"], True
    )
    result = (
        Client(real, "grpc")
        .infer("ensemble", text_input="One two three", max_tokens=4, **flags)
        .as_numpy
    )
    assert result("output_log_probs")[0, 0].tolist() == expected["token_logprobs"]
    assert result("cum_log_probs")[0, 0] == pytest.approx(sum(expected["token_logprobs"]), abs=1e-4)
    assert result("context_logits").shape == (1, 3, 49152)
    assert result("context_logits")[0, -1].argmax() == expected["token_ids"][0]
    assert result("generation_logits")[0, 0].argmax(-1).tolist() == expected["token_ids"]


def test_generate_honours_bad_words_and_seeds(real):
    def text(**fields):
        return real.post(GENERATE, text_input="The capital of France is", max_tokens=8, **fields)[
            "text_output"
        ]

    assert "Paris" in text(temperature=0.0, top_p=1.0, accumulate_tokens=True)
    assert "Paris" not in text(parameters={"bad_words": ["Paris"]})
    assert (
        text(top_k=50, random_seed=1)
        == text(top_k=50, random_seed=1)
        != text(top_k=50, random_seed=2)
    )
    assert len(set(text(top_k=50, num_return_sequences=3))) == 3


def test_generate_stream(scripted):
    def pieces(**fields):
        events = scripted.events(
            GENERATE + "_stream", text_input="[glutton]", max_tokens=9, id="7", **fields
        )
        assert {event["id"] for event in events} == {"7"}
        return [event["text_output"] for event in events if event["text_output"]]

    assert pieces(stream=True) == ["饕", "餮", "🦩"]
    assert pieces() == ["[glutton]饕餮🦩"]


@pytest.mark.parametrize(
    "fields",
    [
        {"max_tokens": 0},
        {"max_tokens": "9"},
        {"max_tokens": None},
        {"top_p": 7},
        {"beam_width": 65},
        {"stream": True},
        {"lora_task_id": 1},
        {"end_id": 99999},
        {"temperature": [1, 2]},
    ],
    ids=str,
)
def test_generate_names_a_bad_field(scripted, fields):
    reply = scripted.post(GENERATE, 400, **{"text_input": "a", "max_tokens": 5} | fields)
    assert reply["error"].startswith(*fields)


def test_infer_names_a_bad_tensor(client):
    for values, named in (
        ({"max_tokens": 1.5}, "max_tokens"),
        ({"max_tokens": 1, "colour": 1}, "colour"),
    ):
        with pytest.raises(InferenceServerException, match=named):
            client.infer("ensemble", text_input="a", **values)


@pytest.mark.parametrize(
    ("change", "binary"),
    [
        ({"shape": [1, 3], "data": [1, 2]}, b""),
        ({"shape": [-1, -2], "data": [1, 2]}, b""),
        ({"datatype": "INT7", "data": [1]}, b""),
        ({"parameters": {"binary_data_size": 8}}, b"1234"),
        ({"parameters": {"binary_data_size": 3}}, b"123"),
        ({"datatype": "BYTES", "parameters": {"binary_data_size": 4}}, b"\xff\xff\xff\xff"),
    ],
)
def test_a_tensor_that_contradicts_itself(scripted, change, binary):
    head = json.dumps(
        {"inputs": [{"name": "TOKENS_BATCH", "datatype": "INT32", "shape": [1, 1]} | change]}
    )
    headers = {"Inference-Header-Content-Length": len(head)}
    response = scripted.request(
        "POST", "/v2/models/postprocessing/infer", head.encode() + binary, headers
    )
    assert response.status == 400
    assert "TOKENS_BATCH" in json.loads(response.text)["error"]


@pytest.mark.parametrize("integer", [np.uint32, np.int32])
def test_the_sample_client_with_and_without_streaming(grpc, scripted, integer):
    inputs = sample_client_inputs(scripted, "[count]", 5, False, integer)
    whole = grpc.infer("tensorrt_llm", **inputs).as_numpy("output_ids")[0, 0].tolist()
    assert (
        scripted.post("/detokenize", tokens=whole)["prompt"] == "<s>[count]one two three report.\n"
    )

    results = grpc.stream()
    wanted = [tritonclient.grpc.InferRequestedOutput("output_ids")]
    grpc.own.async_stream_infer(
        "tensorrt_llm", grpc.inputs(**inputs | {"streaming": True}), outputs=wanted, request_id="1"
    )
    grpc.own.stop_stream()
    assert [result.as_numpy("output_ids")[0, 0].tolist() for result in results.queue] == [
        [t] for t in whole[2:]
    ]
    responses = [result.get_response() for result in results.queue]
    assert [r.parameters["triton_final_response"].bool_param for r in responses] == [False] * 4 + [
        True
    ]
    assert {(r.id, len(r.outputs)) for r in responses} == {("1", 1)}


@pytest.mark.parametrize("streaming", [True, False])
@pytest.mark.parametrize("way", ["stop", "cancel"])
def test_the_sample_client_ends_a_request(grpc, scripted, streaming, way):
    inputs = grpc.inputs(**sample_client_inputs(scripted, "[loop]", 10**6, streaming))
    stop = grpc.inputs(input_ids=0, input_lengths=0, request_output_len=np.uint32(0), stop=True)
    results = grpc.stream() if streaming else queue.Queue()

    def send(tensors):
        if streaming:
            return grpc.own.async_stream_infer("tensorrt_llm", tensors, request_id="1")
        return grpc.own.async_infer(
            "tensorrt_llm",
            tensors,
            lambda result, error: results.put(error or result),
            request_id="1",
        )

    call = send(inputs)
    scripted.await_metric("num_requests_running", 1)
    if way == "stop":
        send(stop)
        while len(results.get(timeout=60).get_response().outputs) > 0:
            pass
    else:
        grpc.own.stop_stream(cancel_requests=True) if streaming else call.cancel()
        while not isinstance(error := results.get(timeout=60), InferenceServerException):
            pass
        assert error.status() == "StatusCode.CANCELLED"
    scripted.await_metric("num_requests_running", 0)
    assert scripted.metric("kv_cache_usage_perc") == 0


def test_a_stream_outlives_a_bad_request(grpc):
    results = grpc.stream()
    grpc.own.async_stream_infer("ensemble", grpc.inputs(text_input="a"))
    inputs = grpc.inputs(text_input="[glutton]", max_tokens=9, stream=True)
    grpc.own.async_stream_infer("ensemble", inputs, enable_empty_final_response=True)
    grpc.own.stop_stream()
    error, *pieces, last = results.queue
    assert "max_tokens" in error.message()
    assert "".join(texts(piece)[0] for piece in pieces) == "饕餮🦩"
    assert len(last.get_response().outputs) == 0
