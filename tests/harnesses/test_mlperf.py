"""The system under test, on the real LoadGen."""

import json
import subprocess
import sys
from array import array

import pandas
import pytest
from chaski import LLM, SamplingParams

TEXTS = ["The capital of France is", "Count: 1, 2, 3,", "Once upon a time", "def add(a, b):"]


def mlperf(folder, *flags):
    command = [sys.executable, "-m", "chaski.mlperf", "--output-log-dir", folder, *flags]
    return subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=300, check=False
    )


@pytest.mark.parametrize(
    ("scenario", "benchmark", "file"),
    [("Offline", "llama2-70b", "orca.pkl"), ("Server", "llama3_1-8b", "cnn_eval.json")],
)
def test_the_accuracy_log_decodes_to_the_replies(real_model, tmp_path, scenario, benchmark, file):
    llm = LLM(real_model)
    outputs = llm.generate(TEXTS, SamplingParams(temperature=0, max_tokens=10))
    table = pandas.DataFrame(
        {"input": TEXTS, "tok_input": [one.prompt_token_ids for one in outputs]}
    )
    table.to_pickle(tmp_path / "orca.pkl")
    text = table.to_json(orient="records", indent=1)
    (tmp_path / "cnn_eval.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    result = mlperf(
        *(tmp_path, "--accuracy", "--scenario", scenario, "--benchmark", benchmark),
        *(
            "--model",
            real_model,
            "--dataset-path",
            tmp_path / file,
            "--max-new-tokens",
            10,
            "--target-qps",
            20,
        ),
    )
    assert result.returncode == 0, result.stderr
    log = json.loads((tmp_path / "mlperf_log_accuracy.json").read_text())
    assert sorted(entry["qsl_idx"] for entry in log) == list(range(len(TEXTS)))
    for entry in log:
        ids = array("i", bytes.fromhex(entry["data"]))
        assert llm.get_tokenizer().decode(ids, True) == outputs[entry["qsl_idx"]].outputs[0].text
        assert entry["token_count"] == len(ids)
        if scenario == "Server":
            assert entry["token_data"] == entry["data"][:8]


@pytest.mark.parametrize("scenario", ["Offline", "Server"])
def test_a_performance_run_follows_the_rules(tiny, tmp_path, scenario):
    """Whether it is VALID depends on the machine's speed, which no test asserts."""
    (tmp_path / "data.json").write_text(json.dumps([{"tok_input": [5, 6, 7]}] * 3))
    (tmp_path / "mine.conf").write_text("\ufeff*.*.min_query_count = 30\r\n")
    result = mlperf(
        *(tmp_path, "--scenario", scenario, "--benchmark", "llama2-70b-interactive"),
        *("--model", tiny, "--dataset-path", tmp_path / "data.json", "--max-new-tokens", 3),
        *("--target-qps", 50, "--min-duration", 0.1, "--user-conf", tmp_path / "mine.conf"),
        *("--engine", "max-num-seqs=4"),
    )
    assert result.returncode == 0, result.stderr
    for line in ("Min queries satisfied : Yes", "No errors encountered", "okens per second"):
        assert line in result.stdout
    assert scenario == "Offline" or "ttft_latency (ns): 450000000" in result.stdout


def test_its_inputs_are_not_written_over(tiny, tmp_path):
    data, conf = tmp_path / "data.json", tmp_path / "user.conf"
    data.write_text(json.dumps([{"tok_input": [5, 6, 7]}]))
    conf.write_text("# mine\n")
    flags = ("--accuracy", "--benchmark", "llama2-70b", "--model", tiny, "--max-new-tokens", 1)
    assert mlperf(tmp_path, *flags, "--dataset-path", data).returncode == 0
    assert conf.read_text() == "# mine\n"
    data = data.replace(tmp_path / "mlperf_log_accuracy.json")
    assert "write over" in mlperf(tmp_path, *flags, "--dataset-path", data).stderr
    assert "tok_input" in data.read_text()


@pytest.mark.parametrize(
    ("rows", "named"),
    [
        ([{"input": "a"}], "tok_input"),
        ([{"tok_input": [1]}, {"tok_input": None}], "row 2"),
        ([{"tok_input": [1]}, {"tok_input": [10**6]}], "row 2"),
    ],
)
def test_bad_data_is_named(tiny, tmp_path, rows, named):
    (tmp_path / "data.json").write_text(json.dumps(rows))
    result = mlperf(
        tmp_path,
        "--benchmark",
        "llama2-70b",
        "--model",
        tiny,
        "--dataset-path",
        tmp_path / "data.json",
    )
    assert result.returncode == 1
    assert named in result.stderr.splitlines()[-1]
