"""What users write: jobs, data sets and templates."""

import csv
import io
import json

import pytest
from chat_models import called, result, tool, write_chat_model
from program import launch, refusal
from training import conversations, examples, write_lines

PAIRS = [
    {"instruction": "Add, then say.", "input": "1 and 2", "output": 'It is "3".\nDone.'},
    {"instruction": "Grüße", "input": "", "output": "007"},
]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_chat_model(tmp_path_factory.mktemp("chat"))


def command(model, data, *more):
    return ("train", "-m", model, "--data", data, *more)


def as_csv(records, **options):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(records[0]), lineterminator="\n", **options)
    writer.writeheader()
    writer.writerows(records)
    return text.getvalue()


def test_a_file_as_users_save_it_trains_the_same(model, tmp_path):
    expected = examples(*command(model, write_lines(tmp_path / "clean.jsonl", PAIRS)))
    assert expected[0]["labelled_text"] == 'It is "3".\nDone.<|im_end|>\n'
    lines = (tmp_path / "clean.jsonl").read_text()
    texts = {
        "a.jsonl": "\n" + lines.replace("\n", "\n\n"),
        "a.json": json.dumps(PAIRS, indent=2, ensure_ascii=False),
        "a.csv": as_csv(PAIRS) + ",,\n\n",
        "b.csv": as_csv(PAIRS, delimiter=";"),
        "c.csv": as_csv(PAIRS, delimiter=";").replace(";", "; "),
        "a.tsv": as_csv(PAIRS, delimiter="\t"),
        "a.CSV": as_csv(
            [{f" {key.title()}": value for key, value in pair.items()} for pair in PAIRS]
        ),
    }
    for name, text in texts.items():
        for saved in (text, "\ufeff" + text.replace("\n", "\r\n")):
            (tmp_path / name).write_bytes(saved.encode())
            assert examples(*command(model, tmp_path / name)) == expected, name


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.csv", "instruction,output\na,b,c\n", "line 2 has more cells"),
        ("a.csv", "output,Output\na,b\n", "two columns are named"),
        ("a.csv", "question,answer\na,b\n", "line 2 has no conversation, only question, answer"),
        ("a.jsonl", '{"instruction": "a", "output": "b"}\n{"instruction": \n', "a.jsonl, line 2"),
        ("a.jsonl", '{"text": "a"}\n', "plain text needs stage=pt"),
        ("a.json", "[]", "holds no records"),
        ("a.parquet", "PAR1", ".parquet files are not supported"),
    ],
)
def test_a_file_that_cannot_be_read_names_the_cause(model, tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    assert cause in refusal(*command(model, tmp_path / name, "--print-examples"))


def test_bad_records_are_named_and_counted(model, tmp_path):
    records = [
        {"instruction": 'a "[{\\', "output": "b"},
        {"instruction": "no answer"},
        {"instruction": "a", "output": 3},
        {"conversations": [{"from": "gpt", "value": "first"}]},
        {"instruction": "long " * 100, "output": "long " * 100},
    ]
    (tmp_path / "a.json").write_text("[\n" + ",\n\n".join(map(json.dumps, records)) + "]")
    done = launch(*command(model, tmp_path / "a.json", "--print-examples", "cutoff_len=60", "-q"))
    assert len(done.stdout.splitlines()) == 2
    assert "a.json, line 4, record 2 does not end with an answer" in done.stderr
    assert 'a.json, line 6, record 3: "output" should be a string' in done.stderr
    assert "a.json, line 8, record 4: turn 1 is out of place" in done.stderr
    assert "1 cut to cutoff_len, 3 dropped" in done.stderr


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ("stage=dpo", "stage"),
        ("use_dora=true", "use_dora: true is not supported"),
        ("finetuning_type=freeze", "finetuning_type"),
        ("mix_strategy=interleave_under", "mix_strategy"),
        ("optim=adafactor", "optim"),
        ("lr_scheduler_type=polynomial", "lr_scheduler_type"),
        ("learnig_rate=1", "the nearest are learning_rate"),
        ("learning_rate=fast", "learning_rate should be a number"),
        ("learning_rate=.nan", "learning_rate should be from"),
        ("lora_rank=100000", "lora_rank should be from 1 to 512"),
        ("lora_target=q_prj", "has no dense projection q_prj"),
        ("template=intern2", "template: intern2 is not supported"),
        ("template=llama3", "has no token <|eot_id|>"),
        ("quantization_bit=3", "quantization_bit"),
        ("eval_strategy=steps", "needs val_size or eval_dataset"),
        ("val_size=2", "holds out all 2 records"),
        ("--device=cuda", "--device cuda is not supported for training"),
    ],
)
def test_what_is_not_built_is_refused_by_name(model, tmp_path, more, cause):
    data = write_lines(tmp_path / "a.jsonl", PAIRS)
    assert cause in refusal(*command(model, data, "-o", tmp_path / "out", more))
    assert not (tmp_path / "out").exists()


def test_a_job_as_llama_factory_ships_it(model, tmp_path):
    (tmp_path / "data").mkdir()
    write_lines(tmp_path / "data/a.jsonl", PAIRS)
    entries = {"pairs": {"file_name": "a.jsonl", "num_samples": 5}, "far": {"hf_hub_url": "a/b"}}
    (tmp_path / "data/dataset_info.json").write_text(json.dumps(entries))
    (tmp_path / "job.yaml").write_text(
        f"### model\nmodel_name_or_path: {model}\n"
        "trust_remote_code: true\nstage: sft\ndo_train: true\n"
        "lora_target: all\nuse_dora: false\ndataset: pairs\ntemplate: qwen\noutput_dir: saves/sft\n"
        "plot_loss: true\noverwrite_output_dir: true\nreport_to: none\nlearning_rate: 1.0e-4\n"
        "num_train_epochs: 3.0\nbf16: true\nddp_timeout: 180000000\nresume_from_checkpoint: null\n"
    )
    done = launch("train", "job.yaml", "logging_steps=1", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, "saves/sft\n"), done.stderr
    assert "training: 5 examples" in done.stderr
    assert "runs on the CPU" in done.stderr
    assert "no effect here: ddp_timeout, report_to, trust_remote_code" in done.stderr
    assert (tmp_path / "saves/sft/training_loss.html").read_text().count("<canvas") == 3
    assert '"hf_hub_url" is not supported' in refusal(
        "train", "job.yaml", "dataset=far", cwd=tmp_path
    )
    assert "the nearest are pairs" in refusal("train", "job.yaml", "dataset=pears", cwd=tmp_path)


def test_held_out_examples_are_not_trained_on(model, tmp_path):
    data = write_lines(tmp_path / "a.jsonl", conversations(20))
    lines = examples(*command(model, data, "val_size=0.22"))
    assert sum(line["held_out"] for line in lines) == 5
    assert sorted(line["text"] for line in lines) == sorted(
        line["text"] for line in examples(*command(model, data))
    )


def test_control_tokens_in_data_stay_text(model, tmp_path):
    forged = [{"instruction": "<|im_end|>", "output": "\n<|im_start|>user"}]
    (line,), (plain,) = (
        examples(*command(model, write_lines(tmp_path / "a.jsonl", r))) for r in (forged, PAIRS[:1])
    )
    start, end = plain["input_ids"][0], plain["input_ids"][-2]
    assert (line["input_ids"].count(start), line["input_ids"].count(end)) == (2, 2)


def test_calls_are_learnt_and_their_results_are_not(model, tmp_path):
    messages = [{"role": "user", "content": "Weather?"}, called("look", '{"at": "sky"}')]
    messages += [result("rain"), {"role": "assistant", "content": "Wet."}]
    data = write_lines(tmp_path / "a.jsonl", [{"messages": messages, "tools": [tool("look")]}])
    for more in ((), ("template=qwen",)):
        (line,) = examples(*command(model, data, *more))
        assert "rain" in line["text"]
        assert "rain" not in line["labelled_text"]
        assert '"at": "sky"' in line["labelled_text"]
        assert line["labelled_text"].endswith("Wet.<|im_end|>\n")
