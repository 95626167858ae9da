"""The families with experts, and Gemma 4, against transformers and llama.cpp."""

import json
import re
import subprocess
import sys

import pytest
import torch
import transformers
from adapters import adapted
from families import save_as
from family_tokenizers import gemma_as_json
from packers import tensors_in
from program import launch, refusal, run, run_json
from reference import (
    SAMPLES,
    TOKENS,
    assert_matches,
    distance,
    edit_json,
    our_logprobs,
    reference_logprobs,
)
from sparse_families import SPARSE, SPARSE_FOLDERS, SPARSE_VARIANTS, use_published_spelling

# Without AutoConfig the converter reads config.json itself. With it, transformers would first
# respell Gemma 4's keys in a way that the converter does not know.
CONVERTER = """
import convert_hf_to_gguf, conversion.base
conversion.base.AutoConfig = None
convert_hf_to_gguf.main()
"""
FLOAT32 = ("--dtype", "float32")
ALL = SPARSE | SPARSE_VARIANTS | SPARSE_FOLDERS
PROJECTIONS = r".*layers\.\d+\.(self_attn|mlp|mlp\.shared_experts?)\.(q|k|v|o|gate|up|down)_proj"
DENSE_MODULES = rf"(?!.*tower)({PROJECTIONS}|.*\d\.per_layer_(input_gate|projection))"


@pytest.mark.parametrize("name", ALL)
def test_a_folder_matches_transformers(tmp_path, name):
    expected = reference_logprobs(ALL[name](tmp_path))
    largest = distance(our_logprobs(tmp_path, *FLOAT32), expected)
    print("largest difference:", largest)
    assert largest < 1e-3
    use_published_spelling(tmp_path)
    assert distance(our_logprobs(tmp_path, *FLOAT32, "--tp", 2), expected) < 1e-3


@pytest.mark.parametrize("name", SPARSE)
def test_our_gguf_with_an_adapter_on_its_dense_projections(tmp_path, name):
    model = SPARSE[name](tmp_path / "folder")
    run("convert", "-m", tmp_path / "folder", "--quantization", "F32", "-o", tmp_path / "m.gguf")
    assert_matches(tmp_path / "m.gguf", model)
    # Given a pattern, PEFT would also adapt the routed experts that have the same last names.
    modules = [path for path, _ in model.named_modules() if re.fullmatch(DENSE_MODULES, path)]
    tuned = adapted(model, tmp_path / "lora", target_modules=modules)
    assert_matches(tmp_path / "m.gguf", tuned, "--lora", tmp_path / "lora", "--tp", 2)
    run(
        "convert", "-m", tmp_path / "folder", "--lora", tmp_path / "lora", "-o", tmp_path / "merged"
    )
    assert_matches(tmp_path / "merged", tuned)


def save_with_a_tokenizer_that_llama_cpp_knows(name, folder, real_model):
    if name.startswith("gemma"):
        folder.mkdir()
        gemma_as_json(folder)
        model = SPARSE[name](
            folder, vocab_size=len(transformers.AutoTokenizer.from_pretrained(folder))
        )
    else:
        tokenizer = transformers.AutoTokenizer.from_pretrained(real_model)
        tokenizer.add_tokens(["[gMASK]", "<|user|>", "<|observation|>"], special_tokens=True)
        model = SPARSE[name](folder, vocab_size=len(tokenizer))
        tokenizer.save_pretrained(folder)
    use_published_spelling(folder)
    return model


@pytest.mark.parametrize("name", SPARSE)
def test_llama_cpps_converter_gives_the_folders_logits(
    tmp_path, name, llama_cpp_source, real_model
):
    folder, file = tmp_path / "folder", tmp_path / "model.gguf"
    save_with_a_tokenizer_that_llama_cpp_knows(name, folder, real_model)
    command = [sys.executable, "-c", CONVERTER, folder, "--outtype", "f32", "--outfile", file]
    result = subprocess.run(command, capture_output=True, text=True, cwd=llama_cpp_source)
    assert result.returncode == 0, result.stderr
    largest = distance(our_logprobs(file, *FLOAT32), our_logprobs(folder, *FLOAT32))
    print("largest difference:", largest)
    assert largest < 1e-4
    text = ("-p", "\n".join(SAMPLES.values()), "--no-special")
    assert run("tokenize", "-m", file, *text) == run("tokenize", "-m", folder, *text)


@pytest.mark.parametrize("name", SPARSE_VARIANTS)
def test_what_gguf_cannot_hold_is_refused(tmp_path, name):
    SPARSE_VARIANTS[name](tmp_path / "folder")
    command = ("convert", "-m", tmp_path / "folder", "--quantization", "F32")
    assert "GGUF cannot hold" in refusal(*command, "-o", tmp_path / "m.gguf")


def edit_tensors(folder, edit):
    tensors = tensors_in(folder)
    edit(tensors)
    save_as(folder, json.loads((folder / "config.json").read_text()), tensors)


def test_weights_that_checkpoints_keep_and_no_layer_uses_are_passed_over(tmp_path):
    for name, unused in [
        ("glm4_moe", "model.layers.3.eh_proj.weight"),
        ("gemma4 small", "model.layers.5.self_attn.k_proj.weight"),
    ]:
        model = SPARSE[name](tmp_path / name)
        edit_tensors(tmp_path / name, lambda all, key=unused: all.update({key: torch.ones(2, 2)}))
        assert_matches(tmp_path / name, model)


@pytest.mark.parametrize("index", [0, 4])
def test_a_missing_expert_is_refused_by_name(tmp_path, index):
    SPARSE["mixtral"](tmp_path)
    missing = f"model.layers.1.block_sparse_moe.experts.{index}.w1.weight"
    edit_tensors(tmp_path, lambda tensors: tensors.pop(missing))
    assert missing in refusal("inspect", "-m", tmp_path)


@pytest.mark.parametrize(
    ("name", "change", "named"),
    [
        ("mixtral", {"num_local_experts": 5}, "block_sparse_moe.gate.weight has the shape [6, 72]"),
        ("mixtral", {"num_local_experts": 7}, "experts.6.w1.weight"),
        ("mixtral", {"num_experts": 5}, "disagrees"),
        ("mixtral", {"num_experts_per_tok": 7}, "7 of 6 experts"),
        ("mixtral", {"num_local_experts": 1 << 20}, "more than chaski supports"),
        ("mixtral", {"norm_topk_prob": False}, "norm_topk_prob"),
        ("granitemoe", {"num_local_experts": 5}, "implies 5 experts"),
        ("granitemoe", {"shared_intermediate_size": 8}, "shared_intermediate_size"),
        ("gpt_oss", {"num_experts_per_tok": 0}, "num_experts_per_tok"),
        ("qwen3_moe", {"scoring_func": "sigmoid"}, "scoring_func"),
        ("qwen3_moe", {"routed_scaling_factor": 2.5}, "routed_scaling_factor"),
        ("qwen3_moe", {"router_temperature": 2.0}, "router_temperature"),
        ("glm4_moe", {"topk_method": "group_limited_greedy"}, "topk_method"),
        ("glm4_moe", {"n_group": 5}, "equal groups"),
        ("gemma4 small", {"num_kv_shared_layers": 5}, "shares its KV cache"),
        ("gemma4", {"use_bidirectional_attention": "all"}, "use_bidirectional_attention"),
        ("gemma4", {"per_layer_config": {"2": {"intermediate_size": 8}}}, "intermediate_size"),
    ],
    ids=str,
)
def test_a_config_that_cannot_be_followed_is_refused_by_name(tmp_path, name, change, named):
    SPARSE[name](tmp_path)
    edit_json(tmp_path / "config.json", **change)
    assert named in refusal("inspect", "-m", tmp_path)


@pytest.mark.parametrize(
    "change",
    [{"expert_gating_func": 2}, {"expert_weights_scale": 2.5}, {"expert_shared_count": 1}],
    ids=str,
)
def test_a_router_key_that_llama_cpp_would_not_follow_is_refused(tmp_path, change):
    SPARSE["qwen3_moe"](tmp_path / "folder")
    run("convert", "-m", tmp_path / "folder", "--quantization", "F32", "-o", tmp_path / "m.gguf")
    ((key, value),) = change.items()
    overrides = json.dumps({f"qwen3moe.{key}": value})
    assert key in refusal("inspect", "-m", tmp_path / "m.gguf", "--hf-overrides", overrides)


@pytest.mark.parametrize("name", ["mixtral", "glm4_moe"])
def test_a_routers_nan_fails_the_request(tmp_path, name):
    SPARSE[name](tmp_path)

    def spoil(tensors):
        router = next(key for key in tensors if key.endswith(".gate.weight"))
        tensors[router][-1, 0] = float("nan")

    edit_tensors(tmp_path, spoil)
    prompt = json.dumps({"prompt_token_ids": TOKENS})
    result = launch(
        "generate", "-m", tmp_path, "--input-file", "/dev/stdin", "--json", stdin=prompt
    )
    assert result.returncode == 1
    assert "not numbers" in result.stdout + result.stderr


def test_an_adapter_on_a_router_is_refused_by_name(tmp_path):
    model = SPARSE["gemma4 sparse"](tmp_path / "folder")
    adapted(model, tmp_path / "lora", target_modules=["q_proj", "router.proj"])
    command = ("generate", "-m", tmp_path / "folder", "--lora", tmp_path / "lora")
    assert "router.proj is not supported" in refusal(*command, "--load-format", "dummy", "-p", "a")


def test_folders_of_rounded_experts_are_not_written(tmp_path):
    SPARSE["mixtral"](tmp_path / "folder")
    command = (
        "convert",
        "-m",
        tmp_path / "folder",
        "--quantization",
        "fp8",
        "-o",
        tmp_path / "out",
    )
    assert "cannot write experts" in refusal(*command)


@pytest.mark.parametrize("name", ["qwen2_moe", "gpt_oss", "gemma4 small"])
def test_inspect_counts_the_parameters_that_transformers_has(tmp_path, name):
    model = SPARSE[name](tmp_path)
    (facts,) = run_json("inspect", "-m", tmp_path)
    assert facts["parameters"] == model.num_parameters()
    routed = sum(p.numel() for key, p in model.named_parameters() if ".experts." in key)
    experts = facts["experts"] or {"per_token": 1, "count": 1}
    unused = routed - routed * experts["per_token"] // experts["count"]
    assert facts["active_parameters"] == facts["parameters"] - unused


@pytest.mark.parametrize(
    ("shape", "total", "active"),
    [
        # In billions, as their makers give them. Some leave the embedding out of the second.
        ("mixtral-8x7b", 46.7, 12.9),
        ("mixtral-8x22b", 141, 39),
        ("qwen1.5-moe-a2.7b", 14.3, 2.7),
        ("qwen2-57b-a14b", 57.4, 14.2),
        ("qwen3-30b-a3b", 30.5, 3.3),
        ("qwen3-235b-a22b", 235, 22),
        ("qwen3-32b", 32.8, 32.8),
        ("qwen2.5-32b", 32.5, 32.5),
        ("llama3.3-70b", 70.6, 70.6),
        ("gpt-oss-20b", 20.9, 3.6 + 0.58),
        ("gpt-oss-120b", 116.8, 5.1 + 0.58),
        ("glm4.5-air", 106, 12 + 1.24),
        ("glm4.5", 355, 32 + 1.55),
        ("gemma4-26b-a4b", 25.2, 3.8),
        ("gemma4-31b", 30.7, 30.7),
    ],
)
def test_built_in_shapes_have_their_published_sizes(shape, total, active):
    (facts,) = run_json("inspect", "-m", shape, "--load-format", "dummy")
    assert facts["parameters"] / 1e9 == pytest.approx(total, rel=0.02)
    assert facts["active_parameters"] / 1e9 == pytest.approx(active, rel=0.03)


def test_bench_counts_the_experts_that_its_steps_read(tmp_path):
    SPARSE["mixtral"](tmp_path)
    command = ("bench", "-m", tmp_path, "--input-len", 64, "--output-len", 9, "--random-prompt")
    for flags in ((), ("--tp", 2)):
        (alone,) = run_json(*command, "--num-prompts", 1, *flags)
        assert alone["decode_experts_per_layer"] == 2
        # The last layer runs only the row that makes logits.
        assert alone["prefill_experts_per_layer"] == (6 + 2) / 2
