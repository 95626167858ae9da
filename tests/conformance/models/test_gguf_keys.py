"""Each GGUF key under the architecture's name is used, known to be harmless, or refused."""

import json
import re

import gguf
import pytest
import transformers
from families import VARIANTS, like_llama
from gguf_files import Type, write_llama
from program import launch, refusal, run, run_json
from reference import assert_matches

SLIDING, FULL = "sliding_attention", "full_attention"
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}


def test_yarns_attention_factor_is_ignored_as_llama_cpp_ignores_it(tmp_path):
    def add_yarn(writer):
        writer.add_rope_scaling_type(gguf.RopeScalingType.YARN)
        writer.add_rope_scaling_factor(4.0)
        writer.add_rope_scaling_orig_ctx_len(64)
        writer.add_rope_scaling_yarn_attn_factor(0.878)

    config = {"rope_parameters": dict(YARN)}
    model = write_llama(tmp_path / "m.gguf", [Type.F32], config=config, more=add_yarn)
    assert model.model.rotary_emb.attention_scaling == pytest.approx(1.139, abs=1e-3)
    assert_matches(tmp_path / "m.gguf", model)


@pytest.mark.parametrize(
    ("pattern", "layer_types"),
    [(None, [SLIDING, SLIDING]), (2, [SLIDING, FULL]), ([False, True], [FULL, SLIDING])],
    ids=str,
)
def test_a_sliding_window_is_used(tmp_path, pattern, layer_types):
    def add_window(writer):
        writer.add_sliding_window(21)
        if pattern:
            writer.add_sliding_window_pattern(pattern)

    llama = write_llama(tmp_path / "m.gguf", [Type.F32], more=add_window)
    sizes = {key: value for key, value in llama.config.to_dict().items() if key != "model_type"}
    config = transformers.MinistralConfig(**sizes, sliding_window=21, layer_types=layer_types)
    model = transformers.MinistralForCausalLM(config).eval()
    model.load_state_dict(llama.state_dict())
    assert_matches(tmp_path / "m.gguf", model)


@pytest.mark.parametrize(
    ("save", "window"),
    [
        (VARIANTS["mistral with a window"], 37),
        (VARIANTS["qwen2 with a window"], 21),
        (lambda folder: like_llama("mistral", folder, sliding_window=9, rope_parameters=YARN), 9),
    ],
    ids=["all layers", "some layers", "with YaRN"],
)
def test_convert_keeps_a_window_and_holds_llama_cpp_inside_it(tmp_path, save, window):
    model = save(tmp_path / "folder")
    run("convert", "-m", tmp_path / "folder", "--quantization", "F32", "-o", tmp_path / "m.gguf")
    assert_matches(tmp_path / "m.gguf", model)
    assert run_json("inspect", "-m", tmp_path / "m.gguf")[0]["context"] == 256
    fields = gguf.GGUFReader(tmp_path / "m.gguf").fields
    architecture = fields["general.architecture"].contents()
    assert fields[f"{architecture}.context_length"].contents() == window


def test_stray_keys_of_published_files_change_nothing(tmp_path):
    def add_strays(writer):
        writer.add_type("model")
        writer.add_tags(["unsloth"])
        writer.add_expert_count(0)
        writer.add_expert_used_count(0)
        writer.add_causal_attention(True)
        writer.add_parallel_residual(True)
        writer.add_tensor_data_layout("Meta AI original pth")
        writer.add_rope_scaling_finetuned(True)
        writer.add_layer_norm_eps(1e-3)
        writer.add_value_length(64)
        writer.add_sliding_window(0)
        writer.add_string("quantize.imatrix.file", "imatrix.dat")
        writer.add_string("mradermacher.quantized_by", "mradermacher")

    model = write_llama(tmp_path / "m.gguf", [Type.F32], more=add_strays)
    assert_matches(tmp_path / "m.gguf", model)


@pytest.mark.parametrize(
    ("method", "value", "named"),
    [
        ("add_causal_attention", False, "llama.attention.causal"),
        ("add_value_length", 32, "llama.attention.value_length"),
        ("add_max_alibi_bias", 8.0, "llama.attention.max_alibi_bias"),
        ("add_attn_logit_softcapping", 30.0, "llama.attn_logit_softcapping"),
        ("add_rope_scaling_yarn_log_mul", 1.0, "llama.rope.scaling.yarn_log_multiplier"),
        ("add_type", "adapter", "general.type"),
    ],
)
def test_a_key_that_is_not_followed_is_refused_by_name(tmp_path, method, value, named):
    path = tmp_path / "m.gguf"
    model = write_llama(path, [Type.F32], more=lambda writer: getattr(writer, method)(value))
    assert named in refusal("inspect", "-m", path)
    assert_matches(path, model, "--hf-overrides", json.dumps({named: None}))


def test_each_key_that_llama_cpp_reads_is_used_or_refused(tmp_path, llama_cpp_source):
    source = llama_cpp_source / "src"
    names = dict(
        re.findall(r'\{ (LLM_KV_\w+), +"%s\.([\w.]+)"', (source / "llama-arch.cpp").read_text())
    )
    common = (source / "llama-model.cpp").read_text().split("::load_hparams(")[1].split("\n}\n")[0]
    families = ("llama", "qwen2", "qwen3", "baichuan", "chatglm", "glm4", "bloom", "falcon")
    code = common + "".join((source / f"models/{name}.cpp").read_text() for name in families)
    keys = {names[name] for name in re.findall(r"LLM_KV_\w+", code) if name in names}
    assert len(keys) > 25

    path = tmp_path / "m.gguf"
    write_llama(path, [Type.F32], more=lambda writer: writer.add_rope_scaling_factor(2.0))

    def outcome(overrides):
        flags = ("--input-file", "/dev/stdin", "-n", 0, "--logprobs", "--json", "-q")
        command = ("generate", "-m", path, *flags, "--hf-overrides", json.dumps(overrides))
        return launch(*command, stdin=json.dumps({"prompt_token_ids": list(range(9))})).stdout

    unchanged = outcome({})
    assert unchanged
    inert = {key for key in keys if outcome({f"llama.{key}": 6}) == unchanged}
    assert inert == {
        "attention.layer_norm_epsilon",  # Llama has RMSNorm
        "classifier.output_labels",
        "expert_used_count",  # there are no experts
        "pooling_type",
        "rope.scale_linear",  # the newer key wins
        "rope.scaling.finetuned",
        "rope.scaling.original_context_length",  # for YaRN
    }
