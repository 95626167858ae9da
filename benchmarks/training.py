#!/usr/bin/env python3
"""Times LoRA in chaski and in PyTorch with PEFT, by turns, and prints a Markdown table.

Each run is a process of its own. Its speed is that of its best update after the first.
"""

import argparse
import itertools
import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
UPDATES = 3
RANK = 8


def pytorch_updates(options: argparse.Namespace) -> None:
    import peft  # noqa: PLC0415
    import torch  # noqa: PLC0415
    import transformers  # noqa: PLC0415

    torch.set_num_threads(options.threads)
    dtype, _, compiles = options.as_pytorch.partition("+")
    base = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=dtype)
    config = peft.LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules="all-linear")
    model = peft.get_peft_model(base, config).train()
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], fused=True)
    forward = torch.compile(model) if compiles else model
    seconds = []
    for _ in range(UPDATES):
        tokens = torch.randint(base.config.vocab_size, (options.batch, options.tokens))
        start = time.monotonic()
        forward(input_ids=tokens, labels=tokens, use_cache=False).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        seconds.append(time.monotonic() - start)
    print(json.dumps([min(seconds[1:]), 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss]))


def time_pytorch(variant: str) -> tuple[float, int]:
    command = [sys.executable, *sys.argv, "--as-pytorch", variant]
    seconds, peak = json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))
    return seconds, peak


def time_chaski(options: argparse.Namespace) -> tuple[float, int]:
    with tempfile.TemporaryDirectory() as name:
        data, output = Path(name, "text.jsonl"), Path(name, "adapter")
        data.write_text(json.dumps({"text": "".join(map(Path.read_text, ROOT.glob("docs/*.md")))}))
        command = [
            options.program,
            "train",
            "-q",
            "-m",
            options.model,
            "--data",
            data,
            "-o",
            output,
        ]
        command += ["-t", options.threads, "stage=pt", f"cutoff_len={options.tokens}"]
        command += [f"per_device_train_batch_size={options.batch}", f"lora_rank={RANK}"]
        command += [f"max_steps={UPDATES}", "logging_steps=1"]
        subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
        state = json.loads((output / f"checkpoint-{UPDATES}/chaski_state.json").read_text())
        ends = [entry["seconds"] for entry in state["history"]]
        peak = json.loads((output / "train_results.json").read_text())["peak_memory_bytes"]
    return min(later - earlier for earlier, later in itertools.pairwise(ends)), peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M")
    parser.add_argument("--program", type=Path, default=ROOT / "build/release/chaski")
    parser.add_argument(
        "--pytorch",
        nargs="*",
        default=["float32", "bfloat16"],
        help="types; add +compile to one for torch.compile",
    )
    parser.add_argument("--batch", type=int, default=2)
    parser.add_argument("--tokens", type=int, default=512, help="in a sequence")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--as-pytorch", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_pytorch:
        pytorch_updates(options)
        return

    runs: dict[str, list[tuple[float, int]]] = {}
    for _ in range(options.rounds):
        runs.setdefault("chaski", []).append(time_chaski(options))
        for variant in options.pytorch:
            runs.setdefault(f"PyTorch, {variant}", []).append(time_pytorch(variant))
    print("| | Tokens a second | Peak memory, GiB |\n|---|---|---|")
    for name, own in runs.items():
        rate = options.batch * options.tokens / statistics.median(seconds for seconds, _ in own)
        print(f"| {name} | {rate:.0f} | {max(peak for _, peak in own) / 2**30:.2f} |")


if __name__ == "__main__":
    main()
