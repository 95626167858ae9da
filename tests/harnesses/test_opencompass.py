"""OpenCompass on our model class, beside `chaski eval mmlu` and transformers."""

import json
import os
import subprocess

import pytest
import torch
import transformers
from opencompass.utils.text_postprocessors import first_capital_postprocess
from program import run_json

SUBJECTS = ["abstract_algebra", "global_facts", "medical_genetics"]
QUESTIONS = int(os.environ.get("CHASKI_MMLU_QUESTIONS", "4"))
CONFIGS = {"ppl": "mmlu_ppl_ac766d", "gen": "mmlu_gen_4d595a"}
# The model is Enflame's published one, but for its import, type, path and dtype.
CONFIG = """
from mmengine.config import read_base
from chaski.opencompass import Chaski

with read_base():
    from opencompass.configs.datasets.mmlu.{config} import mmlu_datasets

datasets = [dataset for dataset in mmlu_datasets if dataset["name"] in {subjects}]
for dataset in datasets:
    dataset["path"] = "{data}"
    dataset["reader_cfg"]["test_range"] = "[:{questions}]"

models = [
    dict(
        type=Chaski,
        abbr="ours",
        path="{model}",
        max_out_len=8,
        max_seq_len=420,
        batch_size=32,
        generation_kwargs=dict(temperature=0),
        run_cfg=dict(num_gpus=0, num_procs=1),
        model_kwargs=dict(
            device="gcu", gpu_memory_utilization=0.7, enforce_eager=True, dtype="float32"
        ),
    )
]
"""


def run_opencompass(protocol, model, data, folder):
    """Its predictions, and its scores by subject."""
    fields = {"subjects": SUBJECTS, "data": data, "questions": QUESTIONS, "model": model}
    (folder / "config.py").write_text(CONFIG.format(config=CONFIGS[protocol], **fields))
    subprocess.run(["opencompass", "config.py", "--debug"], cwd=folder, check=True)

    def read(part, subject):
        (path,) = folder.glob(f"outputs/*/*/{part}/ours/lukaemon_mmlu_{subject}.json")
        return json.loads(path.read_text())

    predictions = [row for subject in SUBJECTS for row in read("predictions", subject).values()]
    assert len(predictions) == len(SUBJECTS) * QUESTIONS
    return predictions, {subject: read("results", subject)["accuracy"] for subject in SUBJECTS}


def run_ours(protocol, model, data, folder):
    (scores,) = run_json(
        *(
            "eval",
            "mmlu",
            "-m",
            model,
            "--data",
            data,
            "--protocol",
            protocol,
            "--dtype",
            "float32",
        ),
        *("--subjects", ",".join(SUBJECTS), "--limit", QUESTIONS, "--max-seq-len", 420),
        *("-o", folder / "answers", *(["--max-out-len", 8] if protocol == "gen" else [])),
    )
    lines = (folder / "answers").read_text().splitlines()[1:]
    return [json.loads(line)["answer"] for line in lines], scores["subjects"]


@pytest.fixture(scope="module")
def tokenizer(real_model):
    return transformers.AutoTokenizer.from_pretrained(real_model)


@pytest.fixture(scope="module")
def model(real_model):
    return transformers.AutoModelForCausalLM.from_pretrained(real_model, dtype=torch.float32)


@torch.no_grad()
def test_mmlu_ppl(real_model, reference_data, tmp_path, tokenizer, model):
    places = (real_model, reference_data / "data/mmlu", tmp_path)
    predictions, scores = run_opencompass("ppl", *places)
    answers, our_scores = run_ours("ppl", *places)
    assert answers == [row["prediction"] for row in predictions]
    assert our_scores == pytest.approx(scores)
    for row in predictions:
        labels = [row[f"label: {letter}"] for letter in "ABCD"]
        ids = torch.tensor([tokenizer.encode(label["prompt"]) for label in labels])
        logits = model(ids[:1, :-1]).logits[0]  # Only the last token differs.
        # On AVX2, torch's float32 sum over the vocabulary is off by more than the tolerance.
        losses = -logits.double().log_softmax(-1).gather(1, ids[:, 1:].T).mean(0)
        assert [label["PPL"] for label in labels] == pytest.approx(losses.tolist(), abs=1e-5)
        assert losses["ABCD".index(row["prediction"])] - losses.min() < 1e-6


def test_mmlu_gen(real_model, reference_data, tmp_path, tokenizer, model):
    places = (real_model, reference_data / "data/mmlu", tmp_path)
    predictions, _ = run_opencompass("gen", *places)
    answers, _ = run_ours("gen", *places)
    assert answers == [first_capital_postprocess(row["prediction"]) for row in predictions]
    for row in predictions:
        inputs = tokenizer(row["origin_prompt"], return_tensors="pt")
        ids = model.generate(**inputs, do_sample=False, max_new_tokens=8)[0]
        reply = tokenizer.decode(ids[inputs.input_ids.shape[1] :], skip_special_tokens=True)
        assert row["prediction"] == reply
