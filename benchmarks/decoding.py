#!/usr/bin/env python3
"""Times n-gram drafts, and a batch of mixed adapters, each against the plain model in turn."""

import argparse
import functools
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
import transformers
from chaski import LLM, LoRARequest, SamplingParams, set_quiet

CODE = """def read_scores(path):
    scores = {}
    with open(path) as file:
        for line in file:
            name, value = line.strip().split(",")
            scores[name] = float(value)
    return scores


def print_report(path):
    scores = read_scores(path)
    mean = sum(scores.values()) / len(scores)
    for name, value in sorted(scores.items()):
        print(name, value, "above" if value > mean else "below")
"""
STORY = (
    "Text: Maria keeps the lighthouse on the northern island. Every evening Maria climbs the "
    "ninety steps, polishes the great lens, and writes the weather in a leather book. When "
    "storms come, the fishing boats steer by her light, and in the morning their crews leave "
    "bread, cheese and smoked herring at the door. In winter the ferry stops running, so Maria "
    "reads old novels, mends nets for the neighbours, and counts the seals that rest on the "
    "rocks below the tower."
)
TASKS = {
    "copy and edit a story": [
        f"{STORY}\n\nThe same text, with Maria replaced by Ingrid: Ingrid keeps the lighthouse"
    ],
    "copy and edit code": [
        f"Before:\n```python\n{CODE}```\n"
        "After renaming `path` to `source`:\n```python\ndef read_scores(source):"
    ],
    "open-ended": [
        "Once upon a time, in a village by the sea,",
        "The history of the bicycle begins",
        "Here is why the sky is blue:",
    ],
}
ROUNDS = 7


def ratio(plain: Callable[[], object], other: Callable[[], object]) -> str:
    def seconds(work: Callable[[], object]) -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    other()
    ratios = [seconds(plain) / seconds(other) for _ in range(ROUNDS)]
    median = statistics.median(ratios)
    return f"{median:.2f} times the plain speed ({min(ratios):.2f} to {max(ratios):.2f})"


def one_by_one(llm: LLM, prompts: list[str], params: SamplingParams) -> list[str]:
    return [llm.generate(prompt, params, use_tqdm=False)[0].outputs[0].text for prompt in prompts]


def time_drafts(model: str) -> None:
    plain, drafting = (
        LLM(model, speculative_model=name, max_model_len=1024, enable_prefix_caching=False)
        for name in ("none", "ngram")
    )
    for task, prompts in TASKS.items():
        params = SamplingParams(
            temperature=0.8 * (task == "open-ended"), seed=0, max_tokens=110, ignore_eos=True
        )
        print(
            f"n-gram drafts, {task}:",
            ratio(
                *(functools.partial(one_by_one, llm, prompts, params) for llm in (plain, drafting))
            ),
        )


def write_adapter(model: str, folder: Path) -> None:
    with torch.device("meta"):
        shapes = transformers.AutoModelForCausalLM.from_config(
            transformers.AutoConfig.from_pretrained(model)
        )
    tensors = {}
    for name, module in shapes.named_modules():
        if name.endswith("_proj"):
            tensors[f"base_model.model.{name}.lora_A.weight"] = 0.01 * torch.randn(
                16, module.in_features
            )
            tensors[f"base_model.model.{name}.lora_B.weight"] = 0.01 * torch.randn(
                module.out_features, 16
            )
    torch.save(tensors, folder / "adapter_model.bin")
    (folder / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA"}))


def time_adapters(model: str, load_format: str, sequences: int) -> None:
    llm = LLM(
        model,
        load_format=load_format,
        enable_lora=True,
        max_model_len=1024,
        enable_prefix_caching=False,
    )
    prompts = [[100 + row + column for column in range(32)] for row in range(sequences)]
    run = functools.partial(
        llm.generate,
        None,
        SamplingParams(temperature=0, max_tokens=32, ignore_eos=True),
        prompts,
        False,
    )
    with tempfile.TemporaryDirectory() as folder:
        write_adapter(model, Path(folder))
        # Each name is read, and kept, by itself.
        adapters = [LoRARequest(str(row % 8), row % 8, folder) for row in range(sequences)]
        print(
            f"8 adapters of rank 16, {sequences} sequences:",
            ratio(run, functools.partial(run, adapters)),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--only", choices=("drafts", "adapters"))
    parser.add_argument("--adapted-load-format", default="auto", help="dummy needs only a config")
    parser.add_argument("--sequences", type=int, nargs="+", default=[8, 32])
    args = parser.parse_args()
    set_quiet(True)
    if args.only != "adapters":
        time_drafts(args.model)
    if args.only != "drafts":
        for sequences in args.sequences:
            time_adapters(args.model, args.adapted_load_format, sequences)


if __name__ == "__main__":
    main()
