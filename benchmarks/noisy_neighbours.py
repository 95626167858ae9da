#!/usr/bin/env python3
"""Times an ordinary client of `chaski serve`, alone and beside requests at the limits."""

import argparse
import json
import re
import subprocess
import time
import urllib.request
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import mean, median

from corner_requests import Target, send

PROGRAM = Path(__file__).resolve().parents[1] / "build/release/chaski"


def ask(port: int) -> tuple[float, str]:
    """The seconds that a short chat takes, and its reply."""
    messages = [{"role": "user", "content": "Why is the sky blue?"}]
    body = json.dumps({"messages": messages, "max_tokens": 8, "temperature": 0}).encode()
    start = time.perf_counter()
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/v1/chat/completions", body) as response:
        reply = json.load(response)["choices"][0]["message"]["content"]
    return time.perf_counter() - start, reply


def ask_beside_corners(
    target: Target, seeds: range, clients: int
) -> tuple[list[tuple[float, str]], Counter[str]]:
    """The ordinary client's answers while the seeds' requests are sent, and how those ended."""
    answers = []
    with ProcessPoolExecutor(clients) as pool:
        sent = [pool.submit(send, seed, target) for seed in seeds]
        while not all(request.done() for request in sent):
            answers.append(ask(target.port))
    return answers, Counter(request.result() for request in sent)


def peak_memory(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s+(\d+)", status)[0]) << 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-m", "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--context", type=int, default=8192, help="the model's")
    parser.add_argument("--vocabulary", type=int, default=49152, help="the model's")
    parser.add_argument("--requests", type=int, default=200)
    parser.add_argument("--clients", type=int, default=6)
    parser.add_argument("--patience", type=float, default=10, help="seconds until one hangs up")
    parser.add_argument("--cap", type=int, default=3072, help="the server's ulimit -d, in MiB")
    args = parser.parse_args()

    command = ["prlimit", f"--data={args.cap << 20}", str(PROGRAM), "serve", args.model, "--port=0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr is not None
            lines = (re.findall(r":(\d+), and gRPC on port (\d+)", line) for line in server.stderr)
            port, grpc_port = map(int, next(filter(None, lines))[0])
            alone = [ask(port) for _ in range(11)]
            target = Target(port, grpc_port, args.context, args.vocabulary, args.patience)
            beside, endings = ask_beside_corners(target, range(args.requests), args.clients)
            peak = peak_memory(server.pid)
        finally:
            server.terminate()

    if {reply for _, reply in beside} != {alone[0][1]}:
        raise SystemExit("the ordinary client's reply changed")
    seconds = [took for took, _ in beside]
    print(f"idle server: {median(took for took, _ in alone):.2f} s a reply")
    # The client asks again at once, so a short lull gives many quick replies and sways the median.
    print(
        f"under load: mean {mean(seconds):.2f} s, median {median(seconds):.2f} s, "
        f"slowest {max(seconds):.2f} s"
    )
    print(f"{len(seconds)} replies; peak memory {peak >> 20} MiB; the others: {dict(endings)}")


if __name__ == "__main__":
    main()
