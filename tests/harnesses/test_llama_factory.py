"""The same jobs in `chaski train` and in LLaMA-Factory."""

import json

import peft
import pytest
import torch
import yaml
from chat_models import save_with_model
from llamafactory.data import get_dataset, get_template_and_fix_tokenizer
from llamafactory.data.template import TEMPLATES
from llamafactory.hparams import get_train_args
from llamafactory.model import load_tokenizer
from llamafactory.train.tuner import run_exp
from program import run
from reference import SAMPLES
from trained_tokenizers import like_llama2, like_llama3
from training import conversations, examples, history, results, weights_in, write_lines
from transformers import AutoModelForCausalLM

MARKERS = [
    "<|im_start|>",
    "<|im_end|>",
    "<|im_sep|>",
    "<|start_header_id|>",
    "<|end_header_id|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|end_of_text|>",
    "<start_of_turn>",
    "<end_of_turn>",
    "<|system|>",
    "<|user|>",
    "<|assistant|>",
    "<|end|>",
    "<|observation|>",
    "[gMASK]",
    "<sop>",
    "<|start_of_role|>",
    "<|end_of_role|>",
    "<｜User｜>",
    "<｜Assistant｜>",
    "[INST]",
    "[/INST]",
]
TEMPLATE = """{{- bos_token }}{%- for m in messages %}
{{- '<|im_start|>' ~ m.role ~ '\n' ~ m.content ~ '<|im_end|>\n' }}
{%- endfor %}{{- '<|im_start|>assistant\n' if add_generation_prompt }}"""
OPENAI_TAGS = {"role_tag": "role", "content_tag": "content", "user_tag": "user"}
OPENAI_TAGS |= {"assistant_tag": "assistant", "system_tag": "system"}
DATASETS = {
    "openai": {"formatting": "sharegpt", "columns": {"messages": "messages"}, "tags": OPENAI_TAGS},
    "sharegpt": {"formatting": "sharegpt"},
    "alpaca": {
        "columns": {"prompt": "ask", "query": "input", "response": "output", "history": "history"}
    },
    "texts": {"columns": {"prompt": "text"}},
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("factory")
    tokenizer = like_llama3()
    tokenizer.add_special_tokens(MARKERS)
    own = {"chat_template": TEMPLATE, "pad_token": "<unk>"}
    save_with_model(tokenizer, root / "base", **own)
    tokenizer.post_processor = None
    save_with_model(tokenizer, root / "no_bos", chat_template=TEMPLATE)
    save_with_model(like_llama2(legacy=True), root / "pieces", **own)
    torch.manual_seed(0)
    config = peft.LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear", lora_alpha=16)
    peft.get_peft_model(
        AutoModelForCausalLM.from_pretrained(root / "base"), config
    ).save_pretrained(root / "start")

    chats = conversations(43)
    chats[1]["messages"][-1]["content"] = "\n An answer that starts with a line feed. "
    names = {"user": "human", "assistant": "gpt", "system": "system"}
    turns = [
        [{"from": names[m["role"]], "value": m["content"]} for m in c["messages"]] for c in chats
    ]
    write_lines(root / "openai.jsonl", chats)
    write_lines(root / "sharegpt.jsonl", ({"conversations": own} for own in turns[::-1]))
    pairs = [
        {"ask": f"Add {n}", "input": "to 1" * (n % 2), "output": f"It is {n + 1}."}
        for n in range(9)
    ]
    write_lines(
        root / "alpaca.jsonl",
        (p | {"history": [["Hi", "Hello"]] * (n % 3)} for n, p in enumerate(pairs)),
    )
    write_lines(
        root / "texts.jsonl", ({"text": line} for line in SAMPLES["english"].splitlines() if line)
    )
    info = {name: {"file_name": f"{name}.jsonl"} | entry for name, entry in DATASETS.items()}
    (root / "dataset_info.json").write_text(json.dumps(info))
    return root


@pytest.fixture(autouse=True)
def _own_caches(tmp_path, monkeypatch):
    # With tests side by side, PyTorch's threads would mostly wait for each other.
    torch.set_num_threads(1)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    # LLaMA-Factory writes a job's `default_system` into its table of templates.
    monkeypatch.setattr(TEMPLATES["qwen"], "default_system", TEMPLATES["qwen"].default_system)


def write_job(root, folder, model="base", **keys):
    job = {"model_name_or_path": str(root / model), "dataset_dir": str(root), "do_train": True}
    job |= {"dataset": "openai", "output_dir": str(folder / "theirs"), "report_to": "none"} | keys
    (folder / "job.yaml").write_text(yaml.safe_dump(job))
    return job


def their_examples(job):
    model, data, training, tuning, _ = get_train_args(job)
    tokenizer = load_tokenizer(model)
    template = get_template_and_fix_tokenizer(tokenizer["tokenizer"], data)
    return get_dataset(template, model, data, training, tuning.stage, **tokenizer)["train_dataset"]


NAMES = [
    "llama3",
    "qwen",
    "gemma",
    "chatml",
    "smollm2",
    "yi",
    "qwen3_nothink",
    "phi",
    "phi4",
    "phi4_mini",
    "granite3",
    "granite4",
    "deepseek3",
    "ministral",
    "glm4",
    "falcon",
    "default",
    "alpaca",
    "zephyr",
]
ENCODINGS = [{"template": name} for name in (None, *NAMES)] + [
    {"template": "llama2", "model": "pieces"},
    {"template": "qwen", "cutoff_len": 90},
    {"template": "qwen", "default_system": 'Say "é".\n'},
    {"template": "llama3", "cutoff_len": 40},
    {"template": "llama3", "cutoff_len": 70, "mask_history": True},
    {"template": "glm4", "cutoff_len": 50},
    {"template": "gemma", "train_on_prompt": True},
    {"template": "gemma", "dataset": "alpaca,sharegpt", "max_samples": 7},
    {"template": "qwen", "neat_packing": True, "cutoff_len": 304},
    {"model": "no_bos", "stage": "pt", "dataset": "texts", "cutoff_len": 50},
    {
        "model": "no_bos",
        "stage": "pt",
        "dataset": "texts",
        "cutoff_len": 150,
        "packing": False,
        "template": "llama3",
    },
]


@pytest.mark.parametrize("keys", ENCODINGS, ids=str)
def test_ids_and_labels(root, tmp_path, keys):
    theirs = their_examples(write_job(root, tmp_path, **keys))
    ours = {}
    for line in examples("train", tmp_path / "job.yaml"):
        ids, labels = ours.setdefault(line["example"], ([], []))
        ids += line["input_ids"]
        labels += line["labels"]
    assert len(ours) == len(theirs)
    for (ids, labels), expected in zip(ours.values(), theirs, strict=True):
        size = sum(map(bool, expected["attention_mask"]))
        assert ids == expected["input_ids"][:size]
        assert labels == expected.get("labels", ids)[:size]


THIRTY_UPDATES = {"max_steps": 30, "logging_steps": 1, "learning_rate": 2e-3, "warmup_ratio": 0.1}
THIRTY_UPDATES |= {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2}
CURVES = [
    {"template": "llama3", "lr_scheduler_type": "cosine", "disable_shuffling": True},
    {"template": "qwen", "weight_decay": 0.3, "max_grad_norm": 0.2, "seed": 7},
    {
        "template": "gemma",
        "eval_dataset": "alpaca",
        "eval_strategy": "steps",
        "eval_steps": 10,
        "per_device_eval_batch_size": 1,
    },
    {"template": None, "max_steps": -1, "num_train_epochs": 2.7, "logging_steps": 3},
    {
        "template": "qwen",
        "neat_packing": True,
        "cutoff_len": 304,
        "lr_scheduler_type": "constant_with_warmup",
    },
]


@pytest.mark.parametrize("method", ["lora", "full"])
@pytest.mark.parametrize("keys", CURVES, ids=str)
def test_the_loss_follows_over_thirty_updates(root, tmp_path, method, keys):
    start = {"adapter_name_or_path": str(root / "start")} if method == "lora" else {}
    run_exp(write_job(root, tmp_path, finetuning_type=method, **THIRTY_UPDATES | start | keys))
    theirs, ours = tmp_path / "theirs", tmp_path / "ours"
    run("train", tmp_path / "job.yaml", f"output_dir={ours}", "--dtype", "float32")

    assert history(theirs)[-1] < 0.9 * history(theirs)[0]
    for key in ("loss", "eval_loss"):
        assert history(ours, key) == pytest.approx(history(theirs, key), abs=1e-3)
    for key in ("grad_norm", "learning_rate"):
        assert history(ours, key) == pytest.approx(history(theirs, key), rel=1e-3)
    for key in ("epoch", "train_loss"):
        assert results(ours)[key] == pytest.approx(results(theirs)[key], abs=1e-3)
    assert weights_in(ours).keys() == weights_in(theirs).keys()
    our_line, their_line = (
        json.loads((o / "trainer_log.jsonl").read_text().split("\n")[1]) for o in (ours, theirs)
    )
    assert our_line.keys() >= their_line.keys()
    assert our_line["percentage"] == their_line["percentage"]
