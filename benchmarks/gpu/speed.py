"""The throughput of Llama-3.1-8B and of recent families, and the time to start."""

import json
import re
import shutil
import time
from typing import Any

import torch
from checkpoints import LLAMA_8B, TINY_LLAMA, build, random_model, trained_llama
from harness import Harness

SHAPE = "llama3.1-8b"
# Prompts, tokens in, tokens out, and an H100's goal in output tokens per second.
WORKLOADS = ((1, 128, 128, 165), (4096, 128, 128, 16000), (400, 2048, 128, 1900))
# A shape, flags, and an H100's goal for one sequence in decoded tokens per second.
FAMILY_WORKLOADS = (
    ("gpt-oss-20b", (), 300),
    ("qwen3-30b-a3b", ("--quantization", "awq"), None),
    ("qwen3.5-35b-a3b", ("--quantization", "fp8"), None),
    ("gemma4-e2b", (), None),
)
# What stands in for each of them in a rehearsal.
SMALL_FAMILIES = {
    "gpt-oss-20b": "gpt_oss",
    "qwen3-30b-a3b": "qwen3_moe",
    "qwen3.5-35b-a3b": "qwen3_5_moe_text",
    "gemma4-e2b": "gemma4_text",
}


def large_model(harness: Harness, shape: str = SHAPE) -> tuple[object, ...]:
    model: object = shape
    if harness.is_rehearsal:
        family = SMALL_FAMILIES.get(shape)
        model = random_model(harness, family) if family else trained_llama(harness)
    return ("-m", model, "--load-format", "dummy", "--device", "cuda")


def bench(
    harness: Harness,
    prompts: int,
    tokens_in: int,
    tokens_out: int,
    *flags: object,
    shape: str = SHAPE,
) -> dict[str, Any]:
    if harness.is_rehearsal:
        prompts, tokens_in, tokens_out = min(prompts, 2), 3, 3
    (result,) = harness.chaski(
        *("bench", *large_model(harness, shape), "--random-prompt", "--num-prompts", prompts),
        *("--input-len", tokens_in, "--output-len", tokens_out, "-c", tokens_in + tokens_out),
        *flags,
    )
    return result


def check_speed(harness: Harness) -> None:
    for prompts, tokens_in, tokens_out, goal in WORKLOADS:
        rate = bench(harness, prompts, tokens_in, tokens_out)["output_tokens_per_s"]
        name = f"{prompts} × {tokens_in}/{tokens_out}, output tokens/s"
        harness.report(name, rate, f"{goal}", None if harness.is_rehearsal else rate >= goal)
    eager = bench(harness, 1, 128, 128, "--enforce-eager")
    harness.report("1 × 128/128 without graphs, output tokens/s", eager["output_tokens_per_s"])
    harness.report("Reading memory, GB/s", eager["bandwidth_bytes_per_s"] / 1e9)
    harness.report("A square product, TFLOP/s", eager["arithmetic_ops_per_s"] / 1e12)
    sizes = ["64x64"] if harness.is_rehearsal else []
    products = harness.require(harness.programs / "cuda_product_benchmark", *sizes)
    (harness.out / "products.md").write_text(products.output)


def check_families_speed(harness: Harness) -> None:
    for shape, flags, goal in FAMILY_WORKLOADS:
        for prompts in (1, 256):
            result = bench(harness, prompts, 128, 128, *flags, shape=shape)
            name = " ".join([shape, *flags]) + f", {prompts} × 128/128"
            rate, has_goal = result["decode_tokens_per_s"], goal is not None and prompts == 1
            met = rate >= goal if has_goal and not harness.is_rehearsal else None
            harness.report(f"{name}, decoded tokens/s", rate, f"{goal}" if has_goal else "", met)
            harness.report(f"{name}, prompt tokens/s", result["prefill_tokens_per_s"])


def seconds_to_first_token(harness: Harness, *model: object) -> float:
    start = time.monotonic()
    prompt = json.dumps({"prompt_token_ids": list(range(3 if harness.is_rehearsal else 128))})
    harness.chaski(
        "generate", *model, "-c", 256, "--input-file", "/dev/stdin", "-n", 1, stdin=prompt
    )
    return time.monotonic() - start


def transformers_rate(harness: Harness, model: Any) -> float:
    count = 3 if harness.is_rehearsal else 128
    prompt = torch.arange(count, device=harness.torch_device)[None]
    model.generate(prompt, max_new_tokens=2, do_sample=False)
    start = time.monotonic()
    model.generate(prompt, min_new_tokens=count, max_new_tokens=count, do_sample=False).cpu()
    return count / (time.monotonic() - start)


def check_start(harness: Harness) -> None:
    seconds = seconds_to_first_token(harness, *large_model(harness))
    met = None if harness.is_rehearsal else seconds < 5
    harness.report("Seconds to the first token, dummy weights", seconds, "under 5", met)
    checks = re.findall(
        r"checked in (\S+) s", (harness.out / "log.txt").read_text(errors="replace")
    )
    met = None if harness.is_rehearsal else float(checks[-1]) < 0.5
    harness.report("Seconds of that for the start-up check", float(checks[-1]), "under 0.5", met)

    sizes = TINY_LLAMA if harness.is_rehearsal else LLAMA_8B
    model = build("llama", dict(sizes), harness.torch_device, torch.bfloat16)
    harness.report("transformers, 1 × 128/128, output tokens/s", transformers_rate(harness, model))
    model.save_pretrained(harness.work / "large")
    del model
    torch.cuda.empty_cache()
    seconds = seconds_to_first_token(harness, "-m", harness.work / "large", "--device", "cuda")
    harness.report("Seconds to the first token, from files in the page cache", seconds)
    shutil.rmtree(harness.work / "large")
