"""Quantised models on the card: their perplexity and their speed."""

from pathlib import Path

from checkpoints import trained_llama
from harness import Harness
from speed import bench

FP8_CACHE = ("--kv-cache-dtype", "fp8")
# Shape, format, prompts, tokens in and out, an H100's goal in output tokens per second, and flags.
WORKLOADS = (
    ("llama3.1-8b", "gptq", 1, 128, 400, ()),
    ("llama3.1-8b", "Q4_K_M", 1, 128, 350, ()),
    ("llama3.1-8b", "fp8", 1, 128, 280, ()),
    ("llama3.1-8b", "w8a16", 1, 128, 270, ()),
    ("llama3.1-70b", "gptq", 1, 128, 60, ()),
    ("llama3.1-8b", "fp8", 4096, 128, 28500, FP8_CACHE),
    ("llama3.1-8b", "fp8", 1000, 1000, 15500, FP8_CACHE),
)
BATCH_SIZES = {"small": (1, 8, 16, 32, 48), "large": (64, 128, 192, 256)}


def perplexity(harness: Harness, *model: object) -> float:
    sizes = ("-c", 40, "--chunks", 1) if harness.is_rehearsal else ("--chunks", 32)
    (result,) = harness.chaski("eval", "perplexity", "-m", *model, "-f", harness.text, *sizes)
    return float(result["perplexity"])


def converted(harness: Harness, recipe: str) -> Path:
    is_gptq = recipe == "gptq"
    target = harness.work / (recipe if is_gptq else f"{recipe}.gguf")
    calibration = ("-f", harness.text, "--calibration-samples", 2 if harness.is_rehearsal else 32)
    if target.exists():
        return target
    harness.require(
        *(harness.programs / "chaski", "convert", "-m", trained_llama(harness), "-o", target),
        *("--quantization", recipe, *(calibration if is_gptq else ())),
    )
    return target


def check_perplexity(harness: Harness) -> None:
    trained = trained_llama(harness)
    on_card = ("--device", "cuda")
    models: dict[str, tuple[object, ...]] = {
        **{name: (trained, "--quantization", name) for name in ("w8a16", "w4a16")},
        **{name: (converted(harness, name),) for name in ("gptq", "Q8_0", "Q4_0", "Q4_K_M")},
    }
    for name, model in models.items():
        exact = perplexity(harness, *model, "--device", "cpu", "--dtype", "float32")
        change = 100 * (perplexity(harness, *model, *on_card) / exact - 1)
        label = f"{name}: perplexity over the CPU's, %"
        harness.report(label, change, "within 0.5", abs(change) <= 0.5)

    unrounded = perplexity(harness, trained, *on_card)
    for name, flags in {
        "FP8 with an FP8 cache": ("--quantization", "fp8", *FP8_CACHE),
        "An int8 cache": ("--kv-cache-dtype", "int8"),
    }.items():
        change = 100 * (perplexity(harness, trained, *on_card, *flags) / unrounded - 1)
        harness.report(f"{name}: perplexity over bf16's, %", change, "within 2", abs(change) <= 2)


def check_quantised_speed(harness: Harness) -> None:
    for shape, recipe, prompts, tokens, goal, flags in WORKLOADS:
        result = bench(
            harness, prompts, tokens, tokens, "--quantization", recipe, *flags, shape=shape
        )
        rate = result["output_tokens_per_s"]
        name = f"{shape} {recipe}, {prompts} × {tokens}/{tokens}, output tokens/s"
        harness.report(name, rate, f"{goal}", None if harness.is_rehearsal else rate >= goal)


def check_batches(kind: str, harness: Harness) -> None:
    for size in BATCH_SIZES[kind][: 1 if harness.is_rehearsal else None]:
        unrounded = bench(harness, size, 128, 128)["decode_tokens_per_s"]
        for recipe in ("gptq", "Q4_K_M", "w8a16", "fp8"):
            rate = bench(harness, size, 128, 128, "--quantization", recipe)["decode_tokens_per_s"]
            met = None if harness.is_rehearsal else rate >= 0.9 * unrounded
            name = f"{recipe}, {size} sequences: decoding over bf16's"
            harness.report(name, rate / unrounded, "at least 0.9", met)
