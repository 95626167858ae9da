"""llama.cpp's programs read our files, and we read theirs."""

import json
import re
import subprocess

import gguf
import numpy as np
import pytest
from family_tokenizers import TOKENIZERS, gemma_as_json, qwen, save_family
from gguf_files import Type, write_llama
from hybrid_families import HYBRID
from program import run, run_json
from reference import SAMPLES, distance, our_logprobs
from sparse_families import SPARSE
from trained_tokenizers import VOCABULARY

pytestmark = pytest.mark.usefixtures("llama_cpp_programs")
# llama.cpp drops a last line end.
TEXT = "\n".join(SAMPLES.values()).rstrip()


def llama(tool, *args):
    result = subprocess.run(
        [f"llama-{tool}", *map(str, args)],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=600,
        check=False,
    )
    assert result.returncode == 0, result.stderr[-2000:]
    return result.stdout.decode(errors="replace"), result.stderr.decode(errors="replace")


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "text.txt"
    path.write_bytes(TEXT.encode())
    return path


def their_perplexity(*flags):
    # On a busy machine it may exit before its logging thread has written the result.
    for _ in range(5):
        log = "".join(llama("perplexity", *flags, "--no-escape", "-ctk", "f32", "-ctv", "f32"))
        if found := re.search(r"PPL = ([\d.]+)", log):
            return float(found[1])
    raise AssertionError(log[-2000:])


def their_ids(*flags):
    return json.loads(llama("tokenize", *flags, "--ids", "--no-escape", "--no-parse-special")[0])


@pytest.mark.parametrize("name", TOKENIZERS)
def test_it_runs_our_file_of_each_architecture(tmp_path, text, name):
    save_family(name, tmp_path / "folder")
    run("convert", "-m", tmp_path / "folder", "--quantization", "F32", "-o", tmp_path / "m.gguf")
    flags = ("-m", tmp_path / "m.gguf", "-f", text)
    assert json.loads(run("tokenize", *flags, "--no-special")) == their_ids(*flags, "--no-bos")
    # From its ids, because it leaves out the two that start a GLM's text.
    ours = our_logprobs(tmp_path / "m.gguf", "--dtype", "float32", tokens=their_ids(*flags)[:256])
    theirs = their_perplexity(*flags, "-c", 256, "--chunks", 1)
    assert np.exp(-ours[128:].mean()) == pytest.approx(theirs, rel=1e-3)


@pytest.mark.parametrize("name", [name for name in SPARSE if "tower" not in name])
def test_it_runs_our_file_of_each_family_with_experts(tmp_path, text, name):
    # llama.cpp always truncates YaRN's ramp, which gpt-oss does not.
    plain_rope = {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4}}
    sizes = plain_rope if name == "gpt_oss" else {}
    SPARSE[name](tmp_path / "folder", vocab_size=VOCABULARY + 260, **sizes)
    (gemma_as_json if "gemma" in name else qwen)(tmp_path / "folder")
    run("convert", "-m", tmp_path / "folder", "--quantization", "F32", "-o", tmp_path / "m.gguf")
    flags = ("-m", tmp_path / "m.gguf", "-f", text)
    ours = our_logprobs(tmp_path / "m.gguf", "--dtype", "float32", tokens=their_ids(*flags)[:256])
    # Its flash attention rounds to float16, which can tip a router's choice.
    theirs = their_perplexity(*flags, "-c", 256, "--chunks", 1, "-fa", "off")
    assert np.exp(-ours[128:].mean()) == pytest.approx(theirs, rel=1e-3)


@pytest.mark.parametrize("name", [name for name in HYBRID if "tower" not in name])
def test_it_runs_our_file_of_each_hybrid(tmp_path, text, name):
    # llama.cpp's delta nets have keys and values of one size.
    HYBRID[name](
        tmp_path / "folder",
        vocab_size=VOCABULARY + 260,
        linear_value_head_dim=16,
        linear_key_head_dim=16,
    )
    qwen(tmp_path / "folder")
    run("convert", "-m", tmp_path / "folder", "--quantization", "F32", "-o", tmp_path / "m.gguf")
    flags = ("-m", tmp_path / "m.gguf", "-f", text)
    ours = our_logprobs(tmp_path / "m.gguf", "--dtype", "float32", tokens=their_ids(*flags)[:256])
    theirs = their_perplexity(*flags, "-c", 256, "--chunks", 1, "-fa", "off")
    assert np.exp(-ours[128:].mean()) == pytest.approx(theirs, rel=1e-3)


def test_baichuans_published_vocabulary(reference_data, text):
    flags = ("-m", reference_data / "data/vocab/ggml-vocab-baichuan.gguf", "-f", text)
    assert json.loads(run("tokenize", *flags)) == their_ids(*flags)


@pytest.fixture(scope="module")
def converted(real_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("converted")

    def path_of(recipe):
        path = folder / f"{recipe}.gguf"
        if not path.exists():
            run("convert", "-m", real_model, "--quantization", recipe, "-o", path)
        return path

    return path_of


@pytest.mark.parametrize("recipe", ["Q8_0", "Q4_0", "Q4_K_M"])
def test_it_writes_the_same_text_from_our_files(converted, recipe):
    flags = ("-m", converted(recipe), "-p", "Monday, Tuesday, Wednesday,", "-n", 8)
    theirs, _ = llama("completion", *flags, "--temp", 0, "-no-cnv", "--no-display-prompt")
    assert run("generate", *flags).strip() == theirs.strip()
    assert "Thursday" in theirs


@pytest.fixture(scope="module")
def their_q4_k_m(converted, tmp_path_factory):
    path = tmp_path_factory.mktemp("theirs") / "model.gguf"
    llama("quantize", converted("BF16"), path, "Q4_K_M")
    return path


def test_we_run_what_its_quantiser_writes(their_q4_k_m, text):
    flags = ("-m", their_q4_k_m, "-f", text, "-c", 256, "--chunks", 2)
    (ours,) = run_json("eval", "perplexity", *flags, "--second-half")
    assert ours["perplexity"] == pytest.approx(their_perplexity(*flags), rel=0.02)


def test_we_read_its_one_bit_blocks_as_it_does(tmp_path):
    write_llama(
        tmp_path / "floats.gguf", [Type.F32], more=lambda file: file.add_tokenizer_model("none")
    )
    llama("quantize", "--pure", tmp_path / "floats.gguf", tmp_path / "bits.gguf", "Q1_0")
    llama("quantize", "--allow-requantize", tmp_path / "bits.gguf", tmp_path / "back.gguf", "F32")
    assert "Q1_0" in run_json("inspect", "-m", tmp_path / "bits.gguf")[0]["bytes_by_format"]
    bits, back = (
        our_logprobs(tmp_path / f"{n}.gguf", "--dtype", "float32") for n in ("bits", "back")
    )
    assert distance(bits, back) < 1e-5


def test_our_q4_k_m_has_its_types_and_its_error(converted, their_q4_k_m):
    exact, ours, theirs = (
        {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}
        for path in (converted("BF16"), converted("Q4_K_M"), their_q4_k_m)
    )
    assert {n: t.tensor_type for n, t in ours.items()} == {
        n: t.tensor_type for n, t in theirs.items()
    }

    def error(tensors, kind):
        squares = 0
        for name, tensor in tensors.items():
            if tensor.tensor_type.name == kind:
                weights = [gguf.dequantize(t.data, t.tensor_type) for t in (tensor, exact[name])]
                squares += np.square(weights[0] - weights[1], dtype=np.float64).sum()
        return squares**0.5

    for kind in ("Q4_K", "Q6_K", "Q5_0", "Q8_0"):
        ratio = error(ours, kind) / error(theirs, kind)
        print(kind, "error, as a share of llama.cpp's:", ratio)
        assert ratio < 1.02
