#!/usr/bin/env python3
"""Streams many completions at once from `chaski serve`.

It checks that each gets the text that it gets alone, and compares the rate with `chaski bench`.
"""

import argparse
import asyncio
import json
import random
import re
import resource
import subprocess
import time
from statistics import median


async def exchange(port: int, request: str, body: str = "") -> str:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(f"{request} HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
    head, _, text = (await reader.read()).decode().partition("\r\n\r\n")
    writer.close()
    if " 200 " not in head:
        raise RuntimeError(f"{request} failed: {text}")
    return text


async def stream(port: int, prompt: list[int], tokens: int) -> str:
    fields = {"max_tokens": tokens, "temperature": 0, "ignore_eos": True, "stream": True}
    text = await exchange(port, "POST /v1/completions", json.dumps({"prompt": prompt, **fields}))
    *events, end, _ = (event for event in text.split("\n\n") if not event.startswith(":"))
    if end != "data: [DONE]":
        raise RuntimeError(f"a stream ended with {end}")
    return "".join(json.loads(event[6:])["choices"][0]["text"] for event in events)


async def watch_health(port: int, waits: list[float]) -> None:
    while True:
        start = time.perf_counter()
        await exchange(port, "GET /health")
        waits.append(time.perf_counter() - start)
        await asyncio.sleep(0.25)


async def measure(port: int, args: argparse.Namespace) -> None:
    sizes = f"--num-prompts={args.streams} --input-len={args.prompt} --output-len={args.reply}"
    bench = [
        args.chaski,
        "bench",
        "-q",
        "-m",
        args.model,
        "--json",
        "--random-prompt",
        *sizes.split(),
    ]
    prompts = [random.Random(n).choices(range(256), k=args.prompt) for n in range(args.streams)]
    ratios = []
    waits: list[float] = []
    for _ in range(args.rounds):
        offline = json.loads(subprocess.check_output(bench))["output_tokens_per_s"]
        watcher = asyncio.create_task(watch_health(port, waits))
        start = time.perf_counter()
        texts = await asyncio.gather(*(stream(port, prompt, args.reply) for prompt in prompts))
        served = args.streams * args.reply / (time.perf_counter() - start)
        watcher.cancel()
        ratios.append(served / offline)
        print(f"{served:.1f} tokens/s served, {offline:.1f} offline")
    print(f"median ratio {median(ratios):.3f}; /health took at most {1e3 * max(waits):.1f} ms")
    if args.check:
        alone = [await stream(port, prompt, args.reply) for prompt in prompts]
        same = sum(a == b for a, b in zip(alone, texts, strict=True))
        print(
            f"{same} of {args.streams} streams, {len(set(texts))} distinct, are what they are alone"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--chaski", default="build/release/chaski")
    parser.add_argument("--streams", type=int, default=16)
    parser.add_argument("--prompt", type=int, default=32)
    parser.add_argument("--reply", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--check", action="store_true", help="also run each stream alone")
    args = parser.parse_args()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    flags = ["-q", "--port=0", "--no-grpc", "--no-enable-prefix-caching"]
    with subprocess.Popen(
        [args.chaski, "serve", args.model, *flags], stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            for line in server.stderr or ():
                if found := re.search(r"http://.*:(\d+)", line):
                    return asyncio.run(measure(int(found[1]), args))
                print(line, end="")
            raise SystemExit("the server did not start")
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
