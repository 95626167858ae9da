import signal
import subprocess

import gguf
import numpy as np
import pytest
import torch
from families import FAMILIES
from gguf_files import CONFIG
from packers import PACKABLE, linears_of, load_compressed, load_gptq
from program import PROGRAM, assert_is_cut_short, refusal, run
from reference import (
    SAMPLES,
    assert_matches,
    distance,
    our_logprobs,
    reference_logprobs,
    tiny_llama,
)
from trained_tokenizers import VOCABULARY, like_llama3

TEXT = "\n".join(SAMPLES.values())


@pytest.fixture
def source(tmp_path):
    """Saves a model with a tokenizer, and gives the flags that name it."""

    def save(model):
        model.save_pretrained(tmp_path / "source")
        like_llama3().save(str(tmp_path / "source/tokenizer.json"))
        return "convert", "-m", tmp_path / "source"

    return save


@pytest.fixture
def gptq(tmp_path):
    (tmp_path / "text.txt").write_bytes(TEXT.encode())
    return "--quantization", "gptq", "-f", tmp_path / "text.txt", "--calibration-length", 128


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("family", ["llama", "qwen2", "glm4", "bloom", "falcon 40B"])
def test_autogptq_reads_our_gptq(tmp_path, source, gptq, family, bits):
    sizes = PACKABLE if family in ("llama", "qwen2", "glm4") else {"hidden_size": 192}
    sizes = sizes | ({"head_dim": 32} if family == "glm4" else {})
    model = FAMILIES[family](tmp_path / "source", vocab_size=VOCABULARY, **sizes)
    run(*source(model), *gptq, "--bits", bits, "-o", tmp_path / "out")
    assert_matches(tmp_path / "out", load_gptq(model, tmp_path / "out"))


def test_gptq_makes_up_for_its_errors(tmp_path, source, gptq):
    model, rounded = (tiny_llama(vocab_size=VOCABULARY, **PACKABLE) for _ in range(2))
    run(*source(model), *gptq, "-o", tmp_path / "out")
    load_gptq(rounded, tmp_path / "out")
    inputs = {}
    for name, linear in linears_of(model).items():
        linear.register_forward_pre_hook(lambda _, args, name=name: inputs.update({name: args[0]}))
    model(torch.tensor(like_llama3().encode(TEXT).ids[:1024]).view(-1, 128))

    ratios = []
    for name, linear in linears_of(model).items():
        layer = rounded.get_submodule(name)
        scales = layer.scales[layer.g_idx].t()
        nearest = (linear.weight / scales).round().clamp(-8, 7) * scales
        exact = inputs[name] @ linear.weight.t()
        ours, theirs = layer(inputs[name]) - exact, inputs[name] @ nearest.t() - exact
        ratios.append((ours.norm() / theirs.norm()).item())
    # The second layer was calibrated on other inputs: those of the rounded first.
    assert max(ratios[:7]) < 1
    assert sum(ratios) / len(ratios) < 0.9


def test_gptq_gives_the_same_bytes_with_any_threads_or_line_ends(tmp_path, source, gptq):
    command = source(tiny_llama(vocab_size=VOCABULARY, **PACKABLE))
    run(*command, *gptq, "-t", 1, "-o", tmp_path / "a")
    (tmp_path / "text.txt").write_text(TEXT, encoding="utf-8-sig", newline="\r\n")
    run(*command, *gptq, "-t", 3, "-o", tmp_path / "b")
    first, second = ((tmp_path / name / "model.safetensors").read_bytes() for name in "ab")
    assert first == second


# transformers unpacks in the type of the scales.
@pytest.mark.parametrize(
    ("dtype", "bound"), [(torch.float32, 1e-4), (torch.bfloat16, 0.03)], ids=str
)
@pytest.mark.filterwarnings("ignore:You passed `quantization_config`")
def test_transformers_reads_our_fp8(tmp_path, source, dtype, bound):
    model = tiny_llama(vocab_size=VOCABULARY).to(dtype)
    run(*source(model), "--quantization", "fp8", "-o", tmp_path / "out")
    loaded = load_compressed(tmp_path / "out")
    ours = our_logprobs(tmp_path / "out", "--dtype", "float32")
    assert distance(ours, reference_logprobs(loaded)) < bound
    for name, linear in linears_of(model).items():
        error = loaded.get_submodule(name).weight - linear.weight.float()
        assert 0.02 < error.norm() / linear.weight.norm() < 0.03
    assert (tmp_path / "out/tokenizer.json").exists()


def tensors_of(path):
    return {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}


@pytest.mark.parametrize("recipe", ["Q8_0", "Q4_0", "F16", "BF16"])
def test_simple_types_are_as_near_as_ggufs_own(tmp_path, source, recipe):
    command = source(tiny_llama(vocab_size=VOCABULARY, **CONFIG))
    exact, rounded = (
        tensors_of(run(*command, "--quantization", kind, "-o", tmp_path / kind).strip())
        for kind in ("F32", recipe)
    )
    for name, tensor in rounded.items():
        if name.startswith("blk") and len(tensor.shape) == 2:
            assert tensor.tensor_type.name == recipe
            weights, kind = exact[name].data, tensor.tensor_type
            ours, theirs = (
                np.linalg.norm(gguf.dequantize(data, kind) - weights)
                for data in (tensor.data, gguf.quantize(weights, kind))
            )
            assert ours <= theirs, name


def test_bad_input_leaves_nothing_behind(tmp_path, source, gptq):
    model = tiny_llama(vocab_size=VOCABULARY)
    model.model.layers[1].mlp.up_proj.weight.data[5, 5] = torch.nan
    command = (*source(model), "-o", tmp_path / "out")
    for flags, named in [
        (("--quantization", "awq"), "gptq"),
        (("--quantization", "gptq"), "--calibration-file"),
        ((*gptq, "--bits", 3), "--bits"),
        (gptq, "packs 8 weights"),
        (("--quantization", "Q8_0", "--bits", 4), "--bits"),
        (("--quantization", "Q8_0"), "not numbers"),
        (("--quantization", "fp8"), "not numbers"),
    ]:
        assert named in refusal(*command, *flags)
        assert list(tmp_path.glob("out*")) == []


def test_an_output_is_never_replaced(tmp_path, source):
    command = (*source(tiny_llama(vocab_size=VOCABULARY)), "--quantization", "F16")
    (tmp_path / "kept.gguf").write_text("kept")
    for output in ("kept.gguf", "source"):
        assert "exists already" in refusal(*command, "-o", tmp_path / output)
    assert (tmp_path / "kept.gguf").read_text() == "kept"


def test_what_gguf_cannot_say_is_refused(tmp_path):
    FAMILIES["falcon 7B"](tmp_path, alibi=True)
    flags = ("--quantization", "F16", "-o", tmp_path / "model.gguf")
    assert "ALiBi" in refusal("convert", "-m", tmp_path, *flags)


def test_an_interrupted_run_leaves_nothing_behind(tmp_path, real_model, gptq):
    command = [PROGRAM, "convert", "-m", real_model, *gptq, "-o", tmp_path / "out"]
    with subprocess.Popen(list(map(str, command)), stderr=subprocess.PIPE, text=True) as process:
        assert "samples" in process.stderr.readline()
        assert list(tmp_path.glob("out.partial-*"))
        process.terminate()
    assert process.returncode == -signal.SIGTERM
    assert list(tmp_path.glob("out*")) == []


@pytest.mark.parametrize("how", ["full", "killed"])
@pytest.mark.parametrize(("form", "name"), [("Q8_0", "out.gguf"), ("fp8", "out")])
def test_a_full_disk_or_a_kill_leaves_no_output(tmp_path, source, how, form, name):
    command = (*source(tiny_llama(vocab_size=VOCABULARY)), "--quantization", form)
    assert_is_cut_short(how, 100_000, *command, "-o", tmp_path / name)
    assert all(how == "killed" and ".partial-" in path.name for path in tmp_path.glob("out*"))
    run(*command, "-o", tmp_path / name)
    run("generate", "-m", tmp_path / name, "-p", "a", "-n", 1)
