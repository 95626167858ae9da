import numpy as np
import pytest
from gguf_files import CONFIG, TYPES, Type, write_llama
from program import refusal
from reference import assert_matches, distance, our_logprobs, reference_logprobs, tiny_llama


@pytest.mark.parametrize("kind", TYPES, ids=lambda kind: kind.name)
def test_each_type_has_the_values_that_gguf_gives_it(tmp_path, kind):
    path = tmp_path / "model.gguf"
    expected = reference_logprobs(write_llama(path, [kind]))
    assert distance(our_logprobs(path, "--dtype", "float32"), expected) < 2e-5
    assert distance(our_logprobs(path), expected) < 0.05


def test_a_split_file_of_mixed_types(tmp_path):
    model = write_llama(tmp_path / "model.gguf", TYPES, split_max_tensors=8)
    assert_matches(tmp_path / "model-00001-of-00003.gguf", model)


def test_rows_that_end_inside_a_tile(tmp_path):
    path = tmp_path / "model.gguf"
    sizes = {"hidden_size": 96, "intermediate_size": 288}
    assert_matches(
        path,
        write_llama(path, [Type.Q8_0, Type.Q4_0, Type.Q4_1, Type.Q5_1, Type.IQ4_NL], config=sizes),
    )


def test_llama3_scaling_as_a_tensor_of_divisors(tmp_path):
    scaling = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "rope_theta": 1e4}
    scaling |= {"rope_type": "llama3", "original_max_position_embeddings": 64}
    config = {"rope_parameters": scaling}
    plain, scaled = (tiny_llama(**CONFIG | c).model.rotary_emb.inv_freq for c in ({}, config))
    path = tmp_path / "model.gguf"
    model = write_llama(path, [Type.F32], divisors=(plain / scaled).numpy(), config=config)
    assert_matches(path, model)


def test_a_file_without_its_end_is_refused(tmp_path):
    path = tmp_path / "model.gguf"
    write_llama(path, [Type.F32])
    path.write_bytes(path.read_bytes()[: -(1 << 20)])
    message = refusal("generate", "-m", path, "-p", "a")
    assert "model.gguf" in message
    assert "incomplete" in message


def test_an_unknown_type_is_refused_by_name(tmp_path):
    def add_integers(writer):
        writer.add_tensor("rope_freqs.weight", np.ones(32, np.int32))

    write_llama(tmp_path / "model.gguf", [Type.F32], more=add_integers)
    assert "the type I32" in refusal("inspect", "-m", tmp_path / "model.gguf")
