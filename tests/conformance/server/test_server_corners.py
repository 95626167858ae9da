"""The real model with default flags, under a cap on memory, beside requests at the limits."""

import os
from concurrent.futures import ThreadPoolExecutor

from corner_requests import Target
from noisy_neighbours import ask, ask_beside_corners, peak_memory
from serving import Server

CAP = 2 << 30
REQUESTS = int(os.environ.get("CHASKI_CORNER_REQUESTS", 80))
ANSWERS = {"200", "400", "413", "429", "503", "hung up", "closed during the upload"}
ANSWERS |= {"OK", "INVALID_ARGUMENT", "RESOURCE_EXHAUSTED", "UNAVAILABLE", "DEADLINE_EXCEEDED"}


def test_the_server_stays_inside_its_plan_and_answers_an_ordinary_client(real_model):
    with Server(real_model, launcher=("prlimit", f"--data={CAP}")) as server:
        _, alone = ask(server.port)
        target = Target(server.port, int(server.grpc_address.split(":")[1]), 8192, 49152, 4)
        answers, endings = ask_beside_corners(target, range(REQUESTS), clients=6)
        print(dict(endings))
        assert {reply for _, reply in answers} == {alone}
        assert {"200", "413"} <= endings.keys() <= ANSWERS
        assert peak_memory(server.process.pid) < 0.9 * CAP
        server.await_metric("num_requests_running", 0)
        server.await_metric("kv_cache_usage_perc", 0)
        assert server.request("GET", "/health").status == 200


def test_an_ambiguous_regex_holds_neither_the_engine_nor_its_memory(real_model):
    def fields(size):
        regex = f"[a-z ]*[aeiou][a-z ]{{{size}}}[0-9]"
        return {"prompt": "Once", "guided_regex": regex, "temperature": 1.5, "seed": size}

    with Server(real_model, "--request-memory", 256, "--num-gpu-blocks-override", 128) as server:
        _, alone = ask(server.port)
        before = peak_memory(server.process.pid)
        with server.send("/v1/completions", **fields(60), n=32, max_tokens=2000):
            while server.metric("generation_tokens_total") < 100:
                assert ask(server.port)[1] == alone
            assert server.metric("num_requests_running") > 0
        with ThreadPoolExecutor(8) as pool:
            bodies = [fields(size) | {"max_tokens": 40} for size in range(60, 68)]
            replies = list(
                pool.map(lambda body: server.request("POST", "/v1/completions", body), bodies)
            )
        assert {reply.status for reply in replies} <= {200, 400}
        assert peak_memory(server.process.pid) - before < 256 << 20
