"""Requests from the corners of docs/limits.md, several fields at once, over both APIs and gRPC."""

import http.client
import json
import random
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import tritonclient.grpc
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

MIB = 1 << 20
Fields = dict[str, Any]
Draw = Callable[[random.Random], Fields]


@dataclass(frozen=True)
class Target:
    port: int
    grpc_port: int
    context: int
    vocabulary: int
    patience: float  # seconds after which a client hangs up


def words(rng: random.Random, count: int, size: int) -> list[str]:
    return ["".join(rng.choices("abcde ", k=size)) for _ in range(count)]


def wide_schema(rng: random.Random) -> Fields:
    names = words(rng, 1000, 12)
    return {"type": "object", "properties": {name: {"type": "string"} for name in names}}


def sampling_corners(target: Target) -> list[Draw]:
    tokens = range(target.vocabulary)
    return [
        lambda rng: {"n": rng.choice([32, 256, 1024])},
        lambda rng: {"use_beam_search": True, "best_of": 64},
        lambda rng: {"max_tokens": target.context // 2, "ignore_eos": True},
        lambda rng: {"prompt_logprobs": 20},
        lambda rng: {"echo": True, "return_token_ids": True},
        lambda rng: {"stop": words(rng, 256, 1024)},
        lambda rng: {"bad_words": words(rng, 256, 1024)},
        lambda rng: {"logit_bias": {str(token): 1 for token in rng.sample(tokens, 8192)}},
        lambda rng: {"stop_token_ids": rng.sample(tokens, 8192)},
        lambda rng: {"allowed_token_ids": list(tokens)},
        lambda rng: {"repetition_penalty": 1.1, "presence_penalty": 1},
        lambda rng: {"guided_regex": f"[a-z ]*[aeiou][a-z ]{{{rng.randrange(40, 80)}}}[0-9]"},
        lambda rng: {"guided_json": wide_schema(rng)},
        lambda rng: {"priority": -(1 << 31), "cache_salt": "s" * 1024, "request_id": "r" * 1024},
        lambda rng: {"metadata": rng.choice([[{}] * 900_000, [0] * 4_000_000, "a" * 30 * MIB])},
        lambda rng: {"stream": True},
    ]


def mixed(rng: random.Random, base: Fields, corners: list[Draw]) -> Fields:
    for corner in rng.sample(corners, rng.randint(2, min(5, len(corners)))):
        base |= corner(rng)
    return base


def completion(rng: random.Random, target: Target) -> tuple[str, Fields]:
    half = target.context // 2
    corners = sampling_corners(target) + [
        lambda rng: {"prompt": rng.choices(range(target.vocabulary), k=half)},
        lambda rng: {"prompt": words(rng, 1024, rng.choice([8, 2000]))},
        lambda rng: {"prompt": "word " * 2 * MIB, "truncate_prompt_tokens": half},
        lambda rng: {"logprobs": 20},
    ]
    return "/v1/completions", mixed(rng, {"prompt": "Once"}, corners)


def chat(rng: random.Random, target: Target) -> tuple[str, Fields]:
    def messages(count: int, size: int) -> Fields:
        return {"messages": [{"role": "user", "content": text} for text in words(rng, count, size)]}

    def tools(rng: random.Random) -> Fields:
        function = {"name": "f", "parameters": wide_schema(rng)}
        return {"tools": [{"type": "function", "function": function}], "tool_choice": "required"}

    corners = sampling_corners(target) + [
        lambda rng: messages(*rng.choice([(300, 8), (1, 8000), (100_000, 1)])),
        lambda rng: {"logprobs": True, "top_logprobs": 20},
        tools,
    ]
    return "/v1/chat/completions", mixed(rng, messages(1, 8), corners)


def tokenizing(rng: random.Random, target: Target) -> tuple[str, Fields]:
    if rng.random() < 0.3:
        return "/detokenize", {"tokens": [rng.randrange(target.vocabulary)] * 4_000_000}
    text = rng.choice(["a", " ", "ab ", "語"]) * rng.choice([MIB // 4, 2 * MIB, 10 * MIB])
    return "/tokenize", {"prompt": text, "return_token_strs": True}


def triton_inputs(rng: random.Random, target: Target) -> Fields:
    """Each value is a list of rows."""
    long_text = "word " * (target.context // 2)
    corners: list[Draw] = [
        lambda rng: {"text_input": [[text] for text in words(rng, 255, 4)] + [[long_text]]},
        lambda rng: {"text_input": [[long_text[: rng.choice([500, 5000])]]]},
        lambda rng: {"max_tokens": [[rng.choice([100, target.context // 4])]]},
        lambda rng: {"beam_width": [[rng.choice([4, 64])]]},
        lambda rng: {"num_return_sequences": [[4]], "top_k": [[50]]},
        lambda rng: {"bad_words": [words(rng, 256, rng.choice([8, 1024]))]},
        lambda rng: {"stop_words": [words(rng, 256, rng.choice([8, 1024]))]},
        lambda rng: {"return_log_probs": [[True]]},
        lambda rng: {"return_context_logits": [[True]]},
        lambda rng: {"return_generation_logits": [[True]]},
    ]
    return mixed(rng, {"text_input": [["Once"]], "max_tokens": [[4]]}, corners)


def array_of(rows: list[list[Any]]) -> Any:
    return np.array(rows, {str: object, bool: bool, int: np.int32}[type(rows[0][0])])


def triton_http(rng: random.Random, target: Target) -> tuple[str, Fields]:
    inputs = []
    for name, rows in triton_inputs(rng, target).items():
        array = array_of(rows)
        datatype = np_to_triton_dtype(array.dtype)
        inputs.append({"name": name, "datatype": datatype, "shape": array.shape, "data": rows})
    parameters = {"binary_data_output": rng.random() < 0.5}
    return "/v2/models/ensemble/infer", {"inputs": inputs, "parameters": parameters}


def send_grpc(rng: random.Random, target: Target) -> str:
    inputs = []
    for name, rows in triton_inputs(rng, target).items():
        array = array_of(rows)
        tensor = tritonclient.grpc.InferInput(name, array.shape, np_to_triton_dtype(array.dtype))
        inputs.append(tensor.set_data_from_numpy(array))
    with tritonclient.grpc.InferenceServerClient(f"127.0.0.1:{target.grpc_port}") as client:
        try:
            client.infer("ensemble", inputs, client_timeout=target.patience)
        except InferenceServerException as error:
            return str(error.status()).removeprefix("StatusCode.")
    return "OK"


def send_http(rng: random.Random, target: Target) -> str:
    path, fields = rng.choice([completion, completion, chat, tokenizing, triton_http])(rng, target)
    body = json.dumps(fields, separators=(",", ":"), ensure_ascii=False).encode()
    stalls = rng.random() < 0.2
    with socket.create_connection(("127.0.0.1", target.port), timeout=target.patience) as client:
        try:
            client.sendall(f"POST {path} HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n".encode())
            client.sendall(body)
            deadline = time.monotonic() + target.patience
            response = http.client.HTTPResponse(client)
            response.begin()
            time.sleep(target.patience if stalls else 0)
            while time.monotonic() < deadline and response.read1(MIB):
                pass
            return str(response.status)
        except TimeoutError:
            return "hung up"
        except ConnectionError:
            return "closed during the upload"


def send(seed: int, target: Target) -> str:
    """Sends the request that the seed draws. Returns its HTTP or gRPC status, or what happened."""
    rng = random.Random(seed)
    return send_grpc(rng, target) if rng.random() < 0.2 else send_http(rng, target)
