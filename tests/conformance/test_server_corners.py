"""The real model with default flags, under a cap on memory, beside requests at the limits."""

import os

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
