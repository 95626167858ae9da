"""Adapters that PEFT wrote."""

import json
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import program
import pytest
import transformers
from adapters import adapted, write_gguf_adapter
from families import FAMILIES
from gguf_files import Type, write_llama
from hybrid_families import HYBRID
from packers import PACKABLE, save_gptq
from program import SIMULATED, refusal, run
from recent_families import RECENT
from reference import (
    TOKENS,
    assert_matches,
    distance,
    edit_json,
    our_logprobs,
    reference_logprobs,
    tiny_llama,
)
from serving import Server

FLOAT32 = ("--dtype", "float32")
# llama.cpp's converter fails on a delta net's out_proj and in_proj_qkvz.
DENSE_MODULES = (
    r"(?!.*(tower|visual)).*\d\.(self_attn|mlp|linear_attn)\.(?!out_|in_proj_qkvz)\w*proj\w*"
)


@pytest.fixture
def base(tmp_path):
    model = tiny_llama()
    model.save_pretrained(tmp_path / "base")
    return model


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"r": 40, "use_rslora": True},
        {"target_modules": ["v_proj", "down_proj"], "layers_to_transform": [1]},
        {"rank_pattern": {"k_proj": 3}, "alpha_pattern": {"layers.1.mlp.up_proj": 30}},
        {"saving": {"safe_serialization": False}},
    ],
    ids=str,
)
def test_options_match_peft_loaded_and_merged(base, tmp_path, options):
    model = adapted(base, tmp_path / "lora", **options)
    assert distance(reference_logprobs(model), reference_logprobs(base)) > 0.1
    assert_matches(tmp_path / "base", model, "--lora", tmp_path / "lora")
    run("convert", "-m", tmp_path / "base", "--lora", tmp_path / "lora", "-o", tmp_path / "merged")
    assert_matches(tmp_path / "merged", model)
    assert_matches(
        tmp_path / "merged", transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "merged")
    )


@pytest.mark.parametrize(
    "name",
    [name for name in FAMILIES if name.startswith(("qwen3", "glm4", "bloom", "falcon"))]
    + [*RECENT],
)
def test_architectures_with_fused_products_also_on_ranks(tmp_path, name):
    model = adapted(
        FAMILIES[name](tmp_path / "base", hidden_size=144, num_attention_heads=12),
        tmp_path / "lora",
    )
    for ranks in (1, 4):
        assert_matches(tmp_path / "base", model, "--lora", tmp_path / "lora", "--tp", ranks)


def test_quantised_bases(tmp_path, monkeypatch):
    model = tiny_llama(**PACKABLE)
    (tmp_path / "gptq").mkdir()
    save_gptq(model, tmp_path / "gptq", bits=4, group_size=32, desc_act=True)
    model = adapted(model, tmp_path / "lora")
    for ranks in (1, 2):
        assert_matches(tmp_path / "gptq", model, "--lora", tmp_path / "lora", "--tp", ranks)
    monkeypatch.setattr(program, "PROGRAM", SIMULATED)
    ours = our_logprobs(
        tmp_path / "gptq", "--lora", tmp_path / "lora", "--device", "cuda", tokens=TOKENS[:20]
    )
    assert distance(ours, reference_logprobs(model, TOKENS[:20])) < 0.03


def test_a_gguf_base_takes_the_same_adapter(tmp_path):
    base = write_llama(tmp_path / "base.gguf", [Type.F32, Type.Q4_K, Type.Q6_K])
    assert_matches(
        tmp_path / "base.gguf", adapted(base, tmp_path / "lora"), "--lora", tmp_path / "lora"
    )


@pytest.mark.parametrize("alpha", [12, None])
def test_a_gguf_adapter_loads_and_merges(base, tmp_path, alpha):
    # Without an alpha the scale is 1, as when alpha is the rank.
    model = adapted(base, tmp_path / "lora", lora_alpha=alpha or 5)
    adapter = ("--lora", write_gguf_adapter(tmp_path / "lora.gguf", model, alpha))
    assert_matches(tmp_path / "base", model, *adapter)
    run("convert", "-m", tmp_path / "base", "--quantization", "F32", "-o", tmp_path / "base.gguf")
    assert_matches(tmp_path / "base.gguf", model, *adapter, "--tp", 2)
    run("convert", "-m", tmp_path / "base", *adapter, "-o", tmp_path / "merged")
    assert_matches(tmp_path / "merged", model)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"architecture": "qwen2"}, "its architecture is qwen2, not llama"),
        ({"more": lambda file: file.add_array("adapter.alora.invocation_tokens", [1])}, "alora"),
        ({"rename": ("blk.1.", "blk.7.")}, "no projection blk.7."),
        ({"rename": ("blk.0.attn_v", "token_embd")}, "token_embd.weight.lora_a is not supported"),
        ({"rename": ("0.attn_v.weight.lora_b", "0.attn_x.weight.lora_b")}, "lacks the tensor"),
    ],
)
def test_a_gguf_adapter_that_cannot_be_followed_is_refused(base, tmp_path, changes, named):
    file = write_gguf_adapter(tmp_path / "a.gguf", adapted(base, tmp_path / "lora"), 12, **changes)
    assert named in refusal("generate", "-m", tmp_path / "base", "--lora", file, "-p", "a")


def test_a_model_is_not_taken_for_an_adapter(tmp_path):
    file = tmp_path / "base.gguf"
    write_llama(file, [Type.F32])
    assert "not a LoRA adapter" in refusal("generate", "-m", file, "--lora", file, "-p", "a")


# Given an adapter of Ministral 3, the converter writes the base model.
@pytest.mark.parametrize("name", [name for name in RECENT | HYBRID if "ministral3" not in name])
def test_adapters_from_llama_cpps_converter(tmp_path, name, llama_cpp_source):
    base = (RECENT | HYBRID)[name](tmp_path / "base")
    modules = [path for path, _ in base.named_modules() if re.fullmatch(DENSE_MODULES, path)]
    model = adapted(base, tmp_path / "lora", target_modules=modules)
    config = json.loads((tmp_path / "base/config.json").read_text())
    if name in HYBRID:
        # The converter insists on a draft head.
        config.get("text_config", config)["mtp_num_hidden_layers"] = 1
    (tmp_path / "config.json").write_text(json.dumps(config))
    converter = (sys.executable, llama_cpp_source / "convert_lora_to_gguf.py")
    flags = ("--base", tmp_path, "--outtype", "f32", "--outfile", tmp_path / "a.gguf")
    result = subprocess.run([*converter, tmp_path / "lora", *flags], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert_matches(tmp_path / "base", model, "--lora", tmp_path / "a.gguf")


@pytest.mark.parametrize("is_tied", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"modules_to_save": ["embed_tokens"]},
        {"modules_to_save": ["lm_head", "input_layernorm", "k_proj"]},
        {"modules_to_save": ["embed_tokens", "lm_head"]},
        {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True},
    ],
    ids=str,
)
def test_modules_that_were_trained_whole_merge(tmp_path, options, is_tied):
    base = tiny_llama(tie_word_embeddings=is_tied)
    base.save_pretrained(tmp_path / "base")
    model = adapted(base, tmp_path / "lora", target_modules=["q_proj", "up_proj"], **options)
    flags = ("-m", tmp_path / "base", "--lora", tmp_path / "lora")
    assert "chaski convert --lora" in refusal("generate", *flags, "-p", "a")
    run("convert", *flags, "-o", tmp_path / "merged")
    assert_matches(tmp_path / "merged", model)
    assert_matches(
        tmp_path / "merged", transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "merged")
    )
    run("convert", *flags, "--quantization", "F32", "-o", tmp_path / "merged.gguf")
    assert_matches(tmp_path / "merged.gguf", model)


def test_a_resized_vocabulary_is_refused(base, tmp_path):
    larger = tiny_llama(vocab_size=base.config.vocab_size + 8)
    adapted(larger, tmp_path / "lora", modules_to_save=["embed_tokens", "lm_head"])
    flags = ("-m", tmp_path / "base", "--lora", tmp_path / "lora", "-o", tmp_path / "merged")
    assert "resized vocabulary" in refusal("convert", *flags)
    assert not (tmp_path / "merged").exists()


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"use_dora": True}, "use_dora"),
        ({"modules_to_save": ["lm_head"]}, "modules_to_save"),
        ({"init_lora_weights": "olora"}, "init_lora_weights"),
        ({"target_modules": ["embed_tokens"]}, "embed_tokens"),
        ({"target_modules": ["lm_head"]}, "lm_head"),
        ({"r": 513}, "512"),
    ],
)
def test_unsupported_options_are_named(base, tmp_path, options, named):
    adapted(base, tmp_path / "lora", **options)
    assert named in refusal(
        "generate", "-m", tmp_path / "base", "--lora", tmp_path / "lora", "-p", "a"
    )


@pytest.mark.parametrize(
    "sizes", [{"intermediate_size": 64}, {"num_hidden_layers": 1}, {"num_hidden_layers": 3}]
)
def test_an_adapter_of_another_model_is_refused(base, tmp_path, sizes):
    adapted(tiny_llama(**sizes), tmp_path / "lora", target_modules=["q_proj", "up_proj"])
    edit_json(tmp_path / "lora/adapter_config.json", base_model_name_or_path="owner/other")
    assert "another model (owner/other)" in refusal(
        "generate", "-m", tmp_path / "base", "--lora", tmp_path / "lora", "-p", "a"
    )


@pytest.fixture(scope="module")
def shelf(tmp_path_factory, real_model):
    """A model with a tokenizer, and a folder of adapters for it."""
    folder = tmp_path_factory.mktemp("shelf")
    model = tiny_llama(vocab_size=49152)
    model.save_pretrained(folder / "base")
    for file in real_model.glob("tokenizer*"):
        shutil.copy(file, folder / "base")
    for seed, name in enumerate(["loras/a", "loras/b", "loras/7", "outside"]):
        adapted(model, folder / name, seed, r=4 + 9 * seed)
    return folder


def reply_of(server, name, status=200):
    reply = server.post(
        "/v1/completions",
        status,
        model=name,
        prompt=TOKENS,
        max_tokens=12,
        temperature=0,
        logprobs=0,
    )
    assert status != 200 or reply["model"] == name
    return reply.get("choices")


def test_each_reply_is_that_of_a_cold_server_alone(shelf):
    flags = (
        "--dtype",
        "bfloat16",
        "--lora-modules",
        *(f"{name}={shelf}/loras/{name}" for name in "ab7"),
    )
    alone = {}
    for name in "ab7m":
        with Server(shelf / "base", *flags) as server:
            alone[name] = reply_of(server, name)
    assert len({str(reply) for reply in alone.values()}) == 4
    with Server(shelf / "base", "--max-loras", 2, *flags) as server, ThreadPoolExecutor(12) as pool:
        assert [reply_of(server, name) for name in "abma"] == [alone[name] for name in "abma"]
        assert server.metric("prefix_cache_hits_total") == 144
        assert list(pool.map(lambda name: reply_of(server, name), "ab7m" * 6)) == [
            alone[name] for name in "ab7m" * 6
        ]
        assert {(card.id, card.parent) for card in server.client.models.list()} == {
            ("m", None),
            ("a", "m"),
            ("b", "m"),
            ("7", "m"),
        }
        triton = server.post(
            "/v2/models/tensorrt_llm/generate",
            input_ids=TOKENS,
            request_output_len=12,
            lora_task_id=7,
            return_log_probs=True,
        )
        assert triton["output_log_probs"] == pytest.approx(
            alone["7"][0]["logprobs"]["token_logprobs"]
        )


def test_clients_load_only_from_the_folder_and_a_name_can_be_reused(shelf):
    (shelf / "loras/link").symlink_to(shelf / "outside")
    with Server(shelf / "base", "--lora-dir", shelf / "loras", "--dp", 2) as server:

        def load(name, path, status=200):
            return server.post("/v1/load_lora_adapter", status, lora_name=name, lora_path=str(path))

        for path in ("../outside", shelf / "outside", "link", "absent"):
            load("x", path, 404)
        assert "--max-lora-rank" in load("x", "7", 400)["error"]["message"]
        load("m", "a", 400)
        load("b", shelf / "loras/b")
        load("x", "a")
        first = reply_of(server, "x")
        server.post("/v1/unload_lora_adapter", lora_name="x")
        reply_of(server, "x", 404)
        load("x", "b")
        assert first != reply_of(server, "x") == reply_of(server, "b")


def test_merging_can_end_in_gguf(shelf, tmp_path):
    adapter = ("--lora", shelf / "loras/a")
    run("convert", "-m", shelf / "base", *adapter, "--quantization", "F32", "-o", tmp_path / "out")
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["model-F32.gguf"]
    assert (
        distance(
            our_logprobs(tmp_path / "out", *FLOAT32),
            our_logprobs(shelf / "base", *adapter, *FLOAT32),
        )
        < 1e-3
    )
