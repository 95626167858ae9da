"""Every gradient against PyTorch's. After one update, AdamW's first moment is a tenth of it."""

import re

import peft
import pytest
import torch
from families import CHATGLM_NAMES, FAMILIES, VARIANTS, fuse_qkv, renamed
from gguf_files import Type, write_llama
from hybrid_families import HYBRID, HYBRID_VARIANTS, QWEN4
from packers import PACKABLE, save_awq, save_fp8, save_gptq, tensors_in
from program import refusal, run, run_json
from reference import assert_matches, tiny_llama
from safetensors.torch import load_file
from sparse_families import SPARSE, SPARSE_FOLDERS, SPARSE_VARIANTS
from training import arguments, history, train, write_letter_tokenizer, write_random_texts
from transformers import AutoModelForCausalLM

(MACHINE,) = run_json("inspect")
ONE_UPDATE = {
    "stage": "pt",
    "packing": False,
    "max_steps": 1,
    "max_grad_norm": 0,
    "warmup_ratio": 0,
}
FLOAT32 = ("--dtype", "float32")
DENSE = FAMILIES | VARIANTS | {n: SPARSE[n] for n in ("gemma4", "gemma4 small")}
OWN_CODE = ("baichuan", "chatglm", "glm-4 as")
EVERY = DENSE | SPARSE | SPARSE_VARIANTS | SPARSE_FOLDERS | HYBRID | HYBRID_VARIANTS
ADAPTABLE = [name for name in EVERY if not name.startswith((*OWN_CODE, "qwen4"))]


class Job:
    def __init__(self, folder, base=None, lengths=(150, 1, 49, 97)):
        self.folder, self.base = folder, base or folder / "base"
        self.texts = write_random_texts(folder / "texts.jsonl", lengths)
        self.flags = ("--tokenizer", write_letter_tokenizer(folder / "tokenizer"))

    def update(self, name, *flags, **keys):
        data, output = self.folder / "texts.jsonl", self.folder / name
        return train(self.base, data, output, *self.flags, *flags, **ONE_UPDATE | keys)

    def our_gradients(self, *flags, **keys):
        output = self.update("second", *flags, overwrite_output_dir=True, **keys)
        moments = load_file(output / "checkpoint-1/exp_avg.safetensors")
        return history(output)[0], {name: 10 * moment for name, moment in moments.items()}

    def backward(self, model):
        labels = torch.nn.utils.rnn.pad_sequence(map(torch.tensor, self.texts), True, -100)
        logits = model(labels.clamp(min=0), use_cache=False).logits
        loss = torch.nn.functional.cross_entropy(logits[:, :-1].mT, labels[:, 1:])
        loss.backward()
        return loss.item()

    def adapter_gradients(self, model, **keys):
        """One large update makes B other than zero. PEFT then loads what it wrote."""
        first = self.update("first", *FLOAT32, learning_rate=0.03, lora_rank=5, **keys)
        model = peft.PeftModel.from_pretrained(model, first, is_trainable=True)
        loss = self.backward(model)
        trained = {name: p.grad for name, p in model.named_parameters() if p.requires_grad}
        return loss, renamed(trained, {".default": ""})

    def check_adapter(self, model, **keys):
        expected = self.adapter_gradients(model, **keys)
        ours = self.our_gradients(*FLOAT32, adapter_name_or_path=self.folder / "first", **keys)
        assert_close(ours, expected)


def assert_close(ours, theirs, bound=1e-4):
    assert ours[0] == pytest.approx(theirs[0], rel=bound / 10)
    assert ours[1].keys() == theirs[1].keys()
    largest = max(gradient.norm() for gradient in theirs[1].values())
    for name, expected in theirs[1].items():
        # A bias that moves every score alike has a gradient of zero, but for rounding.
        assert (ours[1][name] - expected).norm() <= bound * expected.norm() + 1e-8 * largest, name


def without_roots(tensors):
    return {re.sub(r"^(model\.|language_model\.)+", "", n): t for n, t in tensors.items()}


@pytest.mark.parametrize("name", DENSE)
def test_full_training(tmp_path, name):
    model, job = DENSE[name](tmp_path / "base"), Job(tmp_path)
    loss = job.backward(model)
    expected = {n: p.grad for n, p in model.named_parameters() if p.grad is not None}
    if name.startswith("baichuan"):
        expected = fuse_qkv(expected, "W_pack")
    elif name.startswith(OWN_CODE):
        expected = renamed(fuse_qkv(expected, "query_key_value"), CHATGLM_NAMES)
    if name.startswith("baichuan2"):
        stored = tensors_in(job.base)["lm_head.weight"].requires_grad_()
        torch.nn.functional.normalize(stored).backward(expected["lm_head.weight"])
        expected["lm_head.weight"] = stored.grad
    our_loss, ours = job.our_gradients(*FLOAT32, finetuning_type="full", learning_rate=0)
    assert_close((our_loss, without_roots(ours)), (loss, without_roots(expected)))
    assert_matches(tmp_path / "second", model)


@pytest.mark.parametrize("name", ADAPTABLE)
def test_lora(tmp_path, name):
    Job(tmp_path).check_adapter(EVERY[name](tmp_path / "base"))
    run(
        "generate",
        "-m",
        tmp_path / "base",
        "--lora",
        tmp_path / "second",
        "--tokenizer",
        tmp_path / "tokenizer",
        "-p",
        "一",
        "-n",
        1,
    )


@pytest.mark.parametrize(
    "keys", [{"lora_target": "v_proj,down_proj"}, {"use_rslora": True, "lora_alpha": 3.5}], ids=str
)
def test_lora_options(tmp_path, keys):
    Job(tmp_path).check_adapter(FAMILIES["llama"](tmp_path / "base"), **keys)


PACKERS = {
    "gptq": lambda model, folder: save_gptq(model, folder, bits=4, group_size=32),
    "act-order": lambda m, folder: save_gptq(m, folder, bits=3, group_size=128, desc_act=True),
    "awq": lambda model, folder: save_awq(model, folder, group_size=32),
    "fp8": save_fp8,
    "bf16": lambda model, folder: (model.bfloat16().save_pretrained(folder), loaded(folder))[1],
    "f16": lambda model, folder: (model.half().save_pretrained(folder), loaded(folder))[1],
}


def loaded(folder):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


@pytest.mark.parametrize("name", PACKERS)
def test_lora_on_a_folder_of_any_format(tmp_path, name):
    (tmp_path / "base").mkdir()
    Job(tmp_path).check_adapter(PACKERS[name](tiny_llama(**PACKABLE), tmp_path / "base"))


def test_lora_on_gguf(tmp_path):
    kinds = [Type.Q4_K, Type.Q6_K, Type.Q8_0, Type.IQ4_XS, Type.Q2_K, Type.Q5_1, Type.MXFP4]
    Job(tmp_path, tmp_path / "base.gguf").check_adapter(write_llama(tmp_path / "base.gguf", kinds))


@pytest.mark.parametrize("method", ["lora", "full"])
def test_every_kernel_path_on_matrices_of_several_slabs(tmp_path, method):
    model = tiny_llama(num_hidden_layers=1, intermediate_size=3301, max_position_embeddings=4096)
    model.save_pretrained(tmp_path / "base")
    job = Job(tmp_path, lengths=(2100,))
    keys = {"cutoff_len": 4096, "finetuning_type": method}
    if method == "lora":
        expected = job.adapter_gradients(model, **keys)
        keys["adapter_name_or_path"] = tmp_path / "first"
    else:
        expected = job.backward(model), {n: p.grad for n, p in model.named_parameters()}
    for path in MACHINE["devices"]["cpu"]["usable_isas"]:
        assert_close(job.our_gradients("--isa", path, *FLOAT32, **keys), expected)
        assert_close(job.our_gradients("--isa", path, **keys), expected, bound=2e-3)


def test_dropout_keeps_the_expected_gradient(tmp_path):
    """With B at zero, B's gradient is linear in the mask."""
    FAMILIES["llama"](tmp_path / "base")
    job = Job(tmp_path)
    start = {"adapter_name_or_path": job.update("first", learning_rate=0)}

    def gradient(**keys):
        return torch.cat([g.flatten() for g in job.our_gradients(**start | keys)[1].values()])

    exact = gradient()
    draws = torch.stack([gradient(lora_dropout=0.2, seed=seed) for seed in range(16)])
    one, mean = (float((g - exact).norm() / exact.norm()) for g in (draws[0], draws.mean(0)))
    assert one > 0.1
    assert mean == pytest.approx(one / 4, rel=0.2)


@pytest.mark.parametrize(
    ("family", "method", "cause"),
    [
        (QWEN4["qwen4"], "lora", "have no backward pass"),
        (SPARSE["mixtral"], "full", "a model with experts"),
        (HYBRID["qwen3_5"], "full", "a model with delta nets"),
    ],
)
def test_what_cannot_be_trained_is_refused(tmp_path, family, method, cause):
    family(tmp_path / "base")
    job = Job(tmp_path)
    command = arguments(job.base, tmp_path / "texts.jsonl", tmp_path / "out", *job.flags)
    assert cause in refusal(*command, "stage=pt", f"finetuning_type={method}")
