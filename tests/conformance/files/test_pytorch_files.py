import json
import os
import pickle
import random

import pytest
import torch
from families import renamed
from program import launch, refusal
from reference import distance, our_logprobs, tiny_llama

META_NAMES = {
    "model.embed_tokens": "tok_embeddings",
    "model.": "",
    "lm_head": "output",
    "input_layernorm": "attention_norm",
    "post_attention_layernorm": "ffn_norm",
    **{f"self_attn.{letter}_proj": f"attention.w{letter}" for letter in "qkvo"},
    "mlp.gate_proj": "feed_forward.w1",
    "mlp.down_proj": "feed_forward.w2",
    "mlp.up_proj": "feed_forward.w3",
}
LLAMA_3_1 = {
    "rope_type": "llama3",
    "rope_theta": 5e5,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 8192,
}


def logprobs_of_twin(model, folder):
    """Leaves only the config in `folder`."""
    model.save_pretrained(folder)
    expected = our_logprobs(folder)
    (folder / "model.safetensors").unlink()
    return expected


def in_one_storage(tensors):
    whole = torch.cat([tensor.flatten() for tensor in tensors.values()])
    parts = whole.split([tensor.numel() for tensor in tensors.values()])
    return {name: part.view_as(tensors[name]) for name, part in zip(tensors, parts, strict=True)}


def transposed(tensors):
    return {name: tensor.t().contiguous().t() for name, tensor in tensors.items()}


def parameters(tensors):
    return {name: torch.nn.Parameter(tensor) for name, tensor in tensors.items()}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    ("arrange", "options"),
    [
        (lambda tensors: tensors, {}),
        (dict, {"_use_new_zipfile_serialization": False}),
        (dict, {"pickle_protocol": 4}),
        (in_one_storage, {}),
        (transposed, {}),
        (parameters, {}),
    ],
    ids=["state dict", "before 1.6", "protocol 4", "one storage", "transposed", "parameters"],
)
def test_gives_the_bits_of_its_safetensors_twin(tmp_path, dtype, arrange, options):
    model = tiny_llama(tie_word_embeddings=True).to(dtype)
    expected = logprobs_of_twin(model, tmp_path)
    torch.save(arrange(model.state_dict()), tmp_path / "pytorch_model.bin", **options)
    assert distance(our_logprobs(tmp_path), expected) == 0


def test_shards_beside_a_trainers_files(tmp_path):
    model = tiny_llama()
    expected = logprobs_of_twin(model, tmp_path)
    tensors = model.state_dict()
    files = {name: f"pytorch_model-0000{1 + i % 2}-of-00002.bin" for i, name in enumerate(tensors)}
    for file in set(files.values()):
        torch.save({name: t for name, t in tensors.items() if files[name] == file}, tmp_path / file)
    (tmp_path / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": files}))
    torch.save(model.config, tmp_path / "training_args.bin")
    assert distance(our_logprobs(tmp_path, "--load-format", "pt"), expected) == 0


def save_as_meta(model, folder, ranks, embedding_axis, params):
    """The reverse of transformers' convert_llama_weights_to_hf.py."""
    folder.mkdir()
    shards = [{"rope.freqs": torch.ones(6)} for _ in range(ranks)]
    for name, tensor in renamed(model.state_dict(), META_NAMES).items():
        if "wq" in name or "wk" in name:
            halves = tensor.view(-1, 2, model.config.head_dim // 2, tensor.shape[1])
            tensor = halves.transpose(1, 2).reshape(tensor.shape)
        axis = embedding_axis if "tok_" in name else int("wo" in name or "w2" in name)
        parts = [tensor] * ranks if tensor.ndim == 1 else tensor.chunk(ranks, axis)
        for shard, part in zip(shards, parts, strict=True):
            shard[name] = part.clone()
    for rank, shard in enumerate(shards):
        torch.save(shard, folder / f"consolidated.{rank:02}.pth")
    sizes = {"dim": 72, "n_layers": 2, "n_heads": 6, "n_kv_heads": 2, "norm_eps": 1e-5}
    sizes |= {"multiple_of": 20, "ffn_dim_multiplier": 1.3}
    (folder / "params.json").write_text(json.dumps(sizes | params))


def llama_for_meta(**config):
    sizes = {"vocab_size": 212, "intermediate_size": 260, "rms_norm_eps": 1e-5}
    return tiny_llama(**sizes, max_position_embeddings=131072, **config).bfloat16()


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize(
    ("embedding_axis", "params", "config"),
    [
        (1, {"vocab_size": -1}, {}),
        (
            0,
            {"vocab_size": 212, "rope_theta": 5e5, "use_scaled_rope": True},
            {"rope_parameters": LLAMA_3_1},
        ),
    ],
    ids=["Llama 2", "Llama 3.1"],
)
def test_metas_shards_give_the_bits_of_their_twin(tmp_path, ranks, embedding_axis, params, config):
    model = llama_for_meta(**config)
    expected = logprobs_of_twin(model, tmp_path / "twin")
    save_as_meta(model, tmp_path / "meta", ranks, embedding_axis, params)
    assert distance(our_logprobs(tmp_path / "meta"), expected) == 0


def test_a_missing_rank_is_refused(tmp_path):
    save_as_meta(llama_for_meta(), tmp_path / "meta", 2, 1, {"vocab_size": 212})
    (tmp_path / "meta/consolidated.01.pth").unlink()
    assert "shape" in refusal("inspect", "-m", tmp_path / "meta")


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize(
    "save",
    [
        torch.save,
        lambda value, path: torch.save(value, path, _use_new_zipfile_serialization=False),
        lambda value, path: path.write_bytes(pickle.dumps(value)),
    ],
    ids=["archive", "before 1.6", "bare pickle"],
)
def test_a_pickle_that_would_run_code_is_refused(tmp_path, save):
    model = tiny_llama()
    model.config.save_pretrained(tmp_path)
    tensors = {"extra": MakesAFolder(tmp_path / "ran"), **model.state_dict()}
    save(tensors, tmp_path / "pytorch_model.bin")
    assert "posix.mkdir" in refusal("inspect", "-m", tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("is_archive", [True, False])
def test_a_damaged_file_is_refused_or_read(tmp_path, is_archive):
    model = tiny_llama()
    model.config.save_pretrained(tmp_path)
    path = tmp_path / "pytorch_model.bin"
    torch.save(model.state_dict(), path, _use_new_zipfile_serialization=is_archive)
    whole = path.read_bytes()
    path.write_bytes(whole[:-1000])
    assert "incomplete" in refusal("inspect", "-m", tmp_path)

    rng = random.Random(0)
    for _ in range(150):
        damaged = bytearray(whole)
        damaged[rng.randrange(3000)] = rng.randrange(256)
        path.write_bytes(damaged)
        result = launch("inspect", "-m", tmp_path)
        assert result.returncode in (0, 1), result.stderr
        assert "internal error" not in result.stderr


def test_what_params_json_lacks_can_be_given_and_what_it_adds_is_refused(tmp_path):
    model = llama_for_meta(rope_parameters=LLAMA_3_1 | {"factor": 2.0})
    expected = logprobs_of_twin(model, tmp_path / "twin")
    params = {"vocab_size": 212, "rope_theta": 5e5, "use_scaled_rope": True}
    save_as_meta(model, tmp_path / "meta", 1, 0, params)
    ours = our_logprobs(tmp_path / "meta", "--hf-overrides", '{"rope_scaling_factor": 2}')
    assert distance(ours, expected) == 0 < distance(our_logprobs(tmp_path / "meta"), expected)
    flags = ("--hf-overrides", '{"use_qk_norm": true}')
    assert "use_qk_norm" in refusal("inspect", "-m", tmp_path / "meta", *flags)
