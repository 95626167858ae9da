"""Compares the CUDA back end with transformers, and with itself."""

import json
from pathlib import Path
from typing import Any

import torch
import transformers
from checkpoints import FAMILIES, RECENT_FAMILIES, byte_tokenizer, random_model, trained_llama
from harness import Harness

NO_OVERLAP = {"CHASKI_NO_KERNEL_OVERLAP": "1"}


def generate(
    harness: Harness, model: Path, *flags: object, env: dict[str, str] | None = None
) -> list[dict[str, Any]]:
    """Replies to prompts of ragged lengths, through both kinds of product and of attention."""
    tokens = byte_tokenizer().encode(harness.text.read_text()[:5000]).ids
    lengths = (3, 45) if harness.is_rehearsal else (1, 16, 17, 300, *range(40, 200, 9))
    prompts = [json.dumps({"prompt_token_ids": tokens[n : 2 * n]}) for n in lengths]
    return harness.chaski(
        *("generate", "-m", model, "--device", "cuda", "--input-file", "/dev/stdin", "-c", 512),
        *("-n", 5 if harness.is_rehearsal else 70, "--ignore-eos", "--logprobs", 0),
        *("--temperature", 1, "--seed", 1, "--max-num-seqs", 32, *flags),
        stdin="\n".join(prompts),
        env=env,
    )


def reference_logprobs(
    harness: Harness, folder: Path, dtype: torch.dtype, texts: list[list[int]]
) -> torch.Tensor:
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
    model.to(harness.torch_device)
    rows = []
    with torch.no_grad():
        for text in texts:
            tokens = torch.tensor(text, device=harness.torch_device)
            logprobs = model(tokens[None]).logits[0, :-1].float().log_softmax(-1)
            rows.append(logprobs.gather(1, tokens[1:, None]).flatten().cpu())
    return torch.cat(rows)


def compare(harness: Harness, folder: Path, dtype: str, statistic: str = "max") -> None:
    replies = generate(harness, folder, "--dtype", dtype)
    texts = [reply["prompt_token_ids"] + reply["token_ids"] for reply in replies]
    ours = [x for reply in replies for x in reply["prompt_logprobs"][1:] + reply["token_logprobs"]]
    exact = reference_logprobs(harness, folder, torch.float32, texts)
    theirs = reference_logprobs(harness, folder, torch.bfloat16, texts)
    own, other = (getattr((x - exact).abs(), statistic)() for x in (torch.tensor(ours), theirs))
    ratio = float(own / other)
    name = f"{folder.name} in {dtype}: {statistic} error over that of transformers' bfloat16"
    harness.report(name, ratio, "at most 2", ratio <= 2)


def check_repeats(harness: Harness, model: Path, *flags: str) -> None:
    first = generate(harness, model, *flags)
    for name, again in {
        "repeated": generate(harness, model, *flags),
        "without graphs": generate(harness, model, *flags, "--enforce-eager"),
        "without overlap": generate(harness, model, *flags, env=NO_OVERLAP),
    }.items():
        label = f"{model.name}: the same tokens and scores with {' '.join(flags)}, {name}"
        harness.report(label, again == first, "", again == first)


def check_accuracy(harness: Harness) -> None:
    trained = trained_llama(harness)
    compare(harness, trained, "float16")
    for folder in (trained, *(random_model(harness, name) for name in FAMILIES)):
        compare(harness, folder, "bfloat16")

    for recipe, cache in (("none", "auto"), ("w4a16", "int8"), ("fp8", "fp8")):
        check_repeats(harness, trained, "--quantization", recipe, "--kv-cache-dtype", cache)


def check_families(harness: Harness) -> None:
    folders = {}
    for name in RECENT_FAMILIES:
        # This machine's transformers may be older than a family.
        if name not in transformers.CONFIG_MAPPING:
            harness.report(name, f"not in transformers {transformers.__version__}", met=False)
            continue
        folders[name] = random_model(harness, name)
        # Any rounding makes a router choose otherwise for a few tokens, whose error is then large.
        has_router = "num_experts_per_tok" in RECENT_FAMILIES[name]
        compare(harness, folders[name], "bfloat16", "median" if has_router else "max")
    for name in folders.keys() & {"gpt_oss", "qwen3_5_moe_text"}:
        check_repeats(harness, folders[name], "--quantization", "w4a16")
