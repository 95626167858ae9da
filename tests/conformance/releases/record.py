"""Records what a release wrote and promised, for test_releases.py to hold later code to.

With that release built in OLD, and the conformance tests' Python, run this in its own folder:

    PYTHONPATH=../support CHASKI_PROGRAM=OLD/build/release/chaski python record.py OLD VERSION
"""

import json
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

from adapters import adapted
from manual import blocks_in, write_mmlu, write_small_model
from program import launch, run, run_json
from reference import SAMPLES
from serving import Server

CONVERSIONS = {
    **{f"{kind}.gguf": f"--quantization {kind}" for kind in ("Q8_0", "Q4_0", "F16", "BF16", "F32")},
    "gptq4": "--quantization gptq --bits 4 -f text.txt",
    "gptq8": "--quantization gptq --bits 8 -f text.txt",
    "fp8": "--quantization fp8",
    "merged": "--lora adapter",
}
DEVICES = {
    "least": {"memory_gib": 48},
    "most": {"memory_gib": 80, "bandwidth_tb_per_s": 2, "fp16_tflops": 300, "fp8_tflops": 600}
    | {"link_gb_per_s": 64, "linked_cards": 4, "outer_link_gb_per_s": 50, "gemm_share": 0.7}
    | {"multiprocessors": 96, "cuda": True, "source": "made up"},
}
COMMANDS = ["generate", "chat", "serve", "bench", "convert", "eval", "plan", "tokenize", "inspect"]
MMLU = "eval mmlu -m merged --data mmlu --dtype float32"
# The changelog gives this efficiency to those who want the figures of 0.1.0.
PLAN = "plan serve -m llama3.1-70b --device devices.json --efficiency link=0.45"
JSON_COMMANDS = [
    "generate -m merged -p Hello -n 2 --logprobs 2",
    "inspect -m merged",
    "eval perplexity -m merged -f text.txt -c 64",
    "eval kl -m Q8_0.gguf --reference F32.gguf -f text.txt -c 64",
    MMLU,
    "bench -m merged --input-len 8 --output-len 4 --num-prompts 2",
    "bench -m merged --scenario offline --input-len 8 --output-len 4 --num-prompts 2",
    "plan serve -m llama3.1-8b --device l40s --request-rate 5",
    "plan train -m llama3.1-8b --device h200",
]
HELLO = [{"role": "user", "content": "Hello"}]
REQUESTS = [
    *(("GET", path, None) for path in ("/v1/models", "/v1/models/m", "/version")),
    *(("GET", path, None) for path in ("/tokenizer_info", "/v2", "/v2/models/ensemble")),
    ("POST", "/v1/completions", {"prompt": "a", "max_tokens": 2, "logprobs": 0, "echo": True}),
    ("POST", "/v1/chat/completions", {"messages": HELLO, "max_tokens": 2, "logprobs": True}),
    ("POST", "/tokenize", {"prompt": "a"}),
    ("POST", "/detokenize", {"tokens": [50]}),
    ("POST", "/v2/models/ensemble/generate", {"text_input": "a", "max_tokens": 2}),
]


def reading_of(model):
    """What the program makes of a model's weights, tokenizer and chat template."""
    flags = ("--dtype", "float32", "--chat", "-p", "Où? 驿站 <br> 12", "-n", 6, "--logprobs")
    (reply,) = run_json("generate", "-m", model, *flags)
    logprobs = reply["prompt_logprobs"][1:] + reply["token_logprobs"]
    return {"tokens": reply["prompt_token_ids"] + reply["token_ids"], "logprobs": logprobs}


def key_paths(value, path=""):
    if isinstance(value, list):
        return {found for item in value for found in key_paths(item, path)}
    if not isinstance(value, dict) or path.endswith("top_logprobs"):
        return {path}
    return {path} | {found for k, item in value.items() for found in key_paths(item, f"{path}.{k}")}


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--?[a-z][a-z0-9-]*", text))


def interface():
    """The names that a user's program can depend on: flags, JSON keys and metrics."""
    Path("text.txt").write_text(SAMPLES["english"])
    names = {}
    for command in COMMANDS:
        names[command] = flags_in(launch(command, "--help-all").stdout or run(command, "--help"))
    for command in JSON_COMMANDS:
        names[f"{command} --json"] = key_paths(run_json(*command.split()))
    with Server("merged", "--gpu-memory-utilization", 0.05) as server:
        for method, path, body in REQUESTS:
            response = server.request(method, path, body)
            assert response.status == 200, (path, response.text)
            names[path] = key_paths(json.loads(response.text))
        names["/metrics"] = set(re.findall(r"TYPE (.*)", server.request("GET", "/metrics").text))
    return {place: sorted(found) for place, found in names.items()}


def write_files():
    small = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    adapted(write_small_model(Path("small"), **small, num_key_value_heads=2), Path("adapter"))
    # Only rows of 256 take K-quants.
    wide = {"hidden_size": 256, "intermediate_size": 256, "num_key_value_heads": 1}
    write_small_model(Path("wide"), **wide, tie_word_embeddings=True)
    Path("text.txt").write_text(SAMPLES["english"] * 3)
    for name, flags in CONVERSIONS.items():
        run("convert", "-m", "small", *flags.split(), "-o", name)
    run("convert", "-m", "wide", "--quantization", "Q4_K_M", "-o", "Q4_K_M.gguf")
    write_mmlu(Path("mmlu"), questions=6)
    for protocol in ("ppl", "gen"):
        run(*MMLU.split(), "--protocol", protocol, "-o", f"answers-{protocol}.jsonl")
    Path("devices.json").write_text(json.dumps(DEVICES))
    for name in ("small", "wide", "adapter"):
        shutil.rmtree(name)


def record(source, folder):
    pages = [source / "README.md", *sorted(source.glob("docs/*.md"))]
    examples = {page.name: "".join(blocks_in(page.read_text())) for page in pages}
    with tempfile.TemporaryDirectory() as work:
        os.chdir(work)
        write_files()
        readings = {name: reading_of(name) for name in [*CONVERSIONS, "Q4_K_M.gguf"]}
        folder.mkdir(parents=True, exist_ok=True)
        shutil.make_archive(f"{folder}/files", "xztar", owner="root", group="root")
        expected = {
            "examples": {page: text for page, text in examples.items() if text},
            "readings": readings,
            "scores": run_json(*MMLU.split()),
            "plans": run_json(*PLAN.split()),
            "interface": interface(),
        }
    (folder / "expected.json").write_text(json.dumps(expected, indent=0) + "\n")


if __name__ == "__main__":
    record(*(Path(argument).resolve() for argument in sys.argv[1:]))
