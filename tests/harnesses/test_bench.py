"""`chaski bench` with data sets, demos and load tests."""

import csv
import json
import re
from types import SimpleNamespace

import pytest
import transformers
from program import refusal, run, run_json
from rouge_score.rouge_scorer import RougeScorer
from serving import Server

PAIRS = {
    "The capital of France is": " Paris.\nThe capital is the largest city.\nParis is in France.",
    "Count to ten: 1, 2, 3,": " 4, 5, 6, 7,\n8, 9, 10. That is ten, 4 and 6.",
    "def add(a, b):\n": "    total = a + b\n    return total\n\nprint(add(1, 2))",
}
LENGTHS = ("--input-len", 12, "--output-len", 5, "--num-prompts", 20)


@pytest.fixture
def dataset(tmp_path):
    records = [*PAIRS.items(), ("Hi", "too short a prompt to count"), ("Only one turn is here",)]
    records = [{"conversations": [{"value": turn} for turn in turns]} for turns in records]
    path = tmp_path / "=sharegpt, 1.json"
    path.write_text(json.dumps(records, indent=1), encoding="utf-8-sig", newline="\r\n")
    return path


def test_accuracy_is_rouge_scores_and_the_csv_keeps_text(real_model, dataset, tmp_path):
    flags = ("bench", "-m", real_model, "--acc", "--dataset")
    printed = run(*flags, dataset.name, "--perf", "--save-output", "out.json", cwd=tmp_path)
    ours = json.loads(re.search(r"\*\*\*Acc Info\*\*\*\n(\{.*?\})", printed, re.DOTALL)[1])
    saved = [
        [turn["value"] for turn in one["conversations"]]
        for one in json.loads((tmp_path / "out.json").read_text())
    ]
    assert sorted(prompt for prompt, _, _ in saved) == sorted(PAIRS)

    tokenizer = transformers.AutoTokenizer.from_pretrained(real_model)
    scorer = RougeScorer(list(ours), tokenizer=SimpleNamespace(tokenize=tokenizer.tokenize))
    scores = [scorer.score(PAIRS[prompt], reply) for prompt, reply, _ in saved]
    for name in ("rouge1", "rouge2", "rougeL", "rougeLsum"):
        mean = sum(score[name].fmeasure for score in scores) / len(scores)
        assert 0 < ours[name] == pytest.approx(100 * mean, abs=1e-4)
    for _, reply, ids in saved:
        assert tokenizer.decode(json.loads(f"[{ids}]"), skip_special_tokens=True) == reply
    assert run_json(*flags, tmp_path / "out.json")[0]["rouge1"] > 95

    *_, saved_to, last = printed.splitlines()
    assert last.startswith("Request Latency: ")
    with (tmp_path / re.fullmatch(r"save to (\d{14}\.csv)", saved_to)[1]).open(newline="") as file:
        table = dict(csv.reader(file))
    assert (table["Key"], table["dataset"], table["block_size"]) == (
        "Value",
        f"'{dataset.name}",
        "16",
    )
    assert float(table["rougeL"]) == ours["rougeL"]
    assert table["total_input_tokens"] == str(
        sum(len(tokenizer.encode(prompt)) for prompt in PAIRS)
    )


def test_prompts_are_cut_from_a_data_set_while_there_are_enough(tiny, dataset):
    command = (
        "bench",
        "-m",
        tiny,
        "--dataset-for-perf",
        dataset,
        "--input-len",
        6,
        "--output-len",
        2,
    )
    assert '"total_input_tokens": 12' in run(*command, "--num-prompts", 2, "--perf", "--no-csv")
    assert "only 2 prompts" in refusal(*command, "--num-prompts", 3)


@pytest.mark.parametrize("demo", ["te", "ch", "chc", "ci", "cin", "dch", "code-merge"])
def test_demos_go_through_the_template(tiny, demo):
    command = ("bench", "-m", tiny, "--demo", demo, "--output-len", 2)
    printed = run(*command, "--template", "default", "--add-generation-prompt", "True")
    assert "<|im_start|>assistant\\n" in printed.splitlines()[0]
    assert demo == "te" or "--template" in refusal(*command)


def test_a_search_brackets_the_limits_and_the_report_keeps_text(tiny, tmp_path):
    (model := tmp_path / "<b>model").symlink_to(tiny)
    command = ("bench", "-m", model, "--scenario", "server", *LENGTHS, "--max-ttft-ms", 1e9)
    (report,) = run_json(*command, "--report", tmp_path / "report.html")
    *searched, offline = report["trials"]
    assert report["highest_rate"] == pytest.approx(offline["requests_per_s"] * 31 / 32)
    assert all(trial["output_tokens"] == 100 and trial["meets_limits"] for trial in searched)
    page = (tmp_path / "report.html").read_text()
    assert (page.count("<canvas"), page.count("&#60;b&#62;model")) == (2, 1)
    assert "none of those tried" in run(*command, "--max-tpot-ms", 1e-9, "--request-rate", "90,200")


def test_a_server_is_tested_at_its_url(tiny, dataset):
    with Server(tiny, "--api-key", "secret", "-c", 64) as server:
        command = ("bench", "--scenario", "offline", "--base-url", f"http://{server.address}/v1/")
        assert "401" in refusal(*command, *LENGTHS)
        command += ("--api-key", "secret")
        (trial,) = run_json(*command, *LENGTHS)[0]["trials"]
        assert (trial["requests"], trial["input_tokens"], trial["output_tokens"]) == (20, 240, 100)
        assert server.metric("generation_tokens_total") == 101
        assert 0 < trial["ttft_ms"]["p50"] <= trial["ttft_ms"]["p99"] <= 1e3 * trial["seconds"]
        assert (
            run_json(*command, "--dataset", dataset, "--tokenizer", tiny)[0]["trials"][0][
                "requests"
            ]
            == 3
        )
        assert "context" in refusal(*command, *LENGTHS, "--input-len", 100)
    assert "failed" in refusal(*command, *LENGTHS, "--served-model-name", "m")
