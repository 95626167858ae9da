"""Whole runs: their bits, their checkpoints and their ranks."""

import json
import shutil
import signal
import subprocess
import time

import program
import pytest
import torch
from chat_models import write_chat_model
from program import assert_is_cut_short, launch, refusal, run, run_json
from reference import tiny_llama
from training import (
    arguments,
    conversations,
    history,
    results,
    train,
    weights_in,
    write_letter_tokenizer,
    write_lines,
    write_random_texts,
)

MPIRUN = ("mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", "2")
JOB = {"max_steps": 12, "save_steps": 4, "logging_steps": 3, "per_device_train_batch_size": 4}
JOB |= {"learning_rate": 1e-3, "val_size": 5, "eval_strategy": "steps", "eval_steps": 6}
METHODS = {"lora": {"lora_dropout": 0.1}, "full": {"finetuning_type": "full", "weight_decay": 0.1}}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    (folder / "base").mkdir()
    return write_chat_model(folder / "base"), write_lines(folder / "chats.jsonl", conversations(35))


@pytest.fixture(scope="module", params=METHODS)
def job(request):
    return JOB | METHODS[request.param]


@pytest.fixture(scope="module")
def whole(source, job, tmp_path_factory):
    return train(*source, tmp_path_factory.mktemp("whole"), "-t", 2, **job)


def assert_same_bits(output, expected):
    (file,) = expected.glob("*model.safetensors")
    assert (output / file.name).read_bytes() == file.read_bytes()
    for key in ("loss", "grad_norm", "eval_loss"):
        assert history(output, key) == history(expected, key) != []


def assert_same_within_rounding(output, expected):
    for key in ("loss", "grad_norm", "eval_loss"):
        assert history(output, key) == pytest.approx(history(expected, key), rel=1e-4)
    ours, theirs = (
        torch.cat([t.flatten() for t in weights_in(o).values()]) for o in (output, expected)
    )
    assert (ours - theirs).norm() < 1e-4 * theirs.norm()


@pytest.mark.parametrize("threads", [1, 5])
def test_threads_change_no_bit(source, job, whole, tmp_path, threads):
    assert_same_bits(train(*source, tmp_path, "-t", threads, **job), whole)


@pytest.mark.parametrize("how", ["killed", "full"])
def test_a_checkpoint_that_is_cut_short_harms_nothing(source, job, whole, tmp_path, how):
    shutil.copytree(whole / "checkpoint-4", tmp_path / "checkpoint-4")
    assert_is_cut_short(how, 20000, *arguments(*source, tmp_path, **job))
    assert [path.name for path in tmp_path.glob("checkpoint*")] == ["checkpoint-4"]
    assert_same_bits(train(*source, tmp_path, **job), whole)
    assert not list(tmp_path.glob(".*"))
    steps = [
        [json.loads(line)["current_steps"] for line in (o / "trainer_log.jsonl").open()]
        for o in (tmp_path, whole)
    ]
    assert steps[0] == steps[1] == [3, 6, 6, 9, 12, 12]


def test_a_run_that_is_killed_again_and_again_ends_the_same(source, tmp_path):
    job = JOB | {"max_steps": 60, "save_steps": 1, "save_total_limit": 2, "lora_dropout": 0.1}
    command = [program.PROGRAM, *map(str, arguments(*source, tmp_path / "cut", **job))]
    for step in (5, 20, 35):
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            while process.poll() is None and not any(
                int(p.name[11:]) >= step for p in tmp_path.glob("cut/checkpoint-*")
            ):
                time.sleep(0.001)
            process.send_signal(signal.SIGKILL)
    assert_same_bits(
        train(*source, tmp_path / "cut", **job), train(*source, tmp_path / "one", **job)
    )
    assert sorted(p.name for p in tmp_path.glob("one/checkpoint*")) == [
        "checkpoint-59",
        "checkpoint-60",
    ]


def test_two_ranks_match_one_and_resume_on_any_number(source, job, tmp_path):
    flags, halved = ("--dtype", "float32", "-t", 1), job | {"per_device_train_batch_size": 2}
    one = train(*source, tmp_path / "one", *flags, **job)
    two = train(*source, tmp_path / "two", *flags, "--dp", 2, **halved)
    assert_same_within_rounding(two, one)
    run(*arguments(*source, tmp_path / "mpi", *flags, **halved), launcher=MPIRUN)
    assert_same_bits(tmp_path / "mpi", two)
    resume = {"resume_from_checkpoint": two / "checkpoint-4"}
    assert_same_bits(train(*source, tmp_path / "again", *flags, "--dp", 2, **halved | resume), two)
    four = job | resume | {"per_device_train_batch_size": 1}
    assert_same_within_rounding(train(*source, tmp_path / "four", *flags, "--dp", 4, **four), one)


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_loss_that_is_no_number_stops_the_run(source, tmp_path, ranks):
    keys = {
        "learning_rate": 1000,
        "weight_decay": 1000,
        "save_steps": 1,
        "max_steps": 50,
        "warmup_ratio": 0,
    }
    message = refusal(*arguments(*source, tmp_path, "--dp", ranks, finetuning_type="full", **keys))
    assert "lower learning_rate" in message
    assert not (tmp_path / "model.safetensors").exists()
    checkpoints = list(tmp_path.glob("checkpoint-*"))
    assert checkpoints
    assert all(t.isfinite().all() for folder in checkpoints for t in weights_in(folder).values())


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"learning_rate": 2e-3}, "differs in learning_rate"),
        ({"cutoff_len": 60}, "differs in the examples"),
        ({"gradient_accumulation_steps": 2}, "differs in the examples in an update"),
        ({"max_steps": 3}, "is past the job's 3 updates"),
    ],
)
def test_another_job_does_not_resume(source, job, whole, keys, cause):
    assert cause in refusal(*arguments(*source, whole, **job | keys))


def test_a_finished_run_can_be_made_longer(source, job, whole, tmp_path):
    longer = train(*source, shutil.copytree(whole, tmp_path / "longer"), **job | {"max_steps": 18})
    assert history(longer)[:4] == history(whole)
    assert results(longer)["eval_loss"] < results(whole)["eval_loss"]


def test_a_checkpoint_needs_its_state_in_a_known_format(source, tmp_path):
    train(*source, tmp_path / "bare", **JOB, save_only_model=True)
    assert "save_only_model" in refusal(*arguments(*source, tmp_path / "bare", **JOB))
    state = train(*source, tmp_path / "out", **JOB) / "checkpoint-12/chaski_state.json"
    for text, cause in (
        ('{"format_version": 2}', "later release"),
        ('{"format_version": 1}', "is damaged"),
    ):
        state.write_text(text)
        assert cause in refusal(*arguments(*source, tmp_path / "out", **JOB))


def test_the_stored_formats_are_those_of_version_1(tmp_path):
    """A change to any of these needs a new version, and a way to read this one."""
    data = write_lines(tmp_path / "one.jsonl", [{"text": "一丁丂七"}])
    base = write_letter_tokenizer(tmp_path / "base")
    tiny_llama().save_pretrained(base)
    folder = (
        train(base, data, tmp_path / "out", stage="pt", cutoff_len=4, max_steps=1) / "checkpoint-1"
    )
    state = json.loads((folder / "chaski_state.json").read_text())
    assert " ".join(state) == (
        "format_version history loss_sum seconds settings step tokens "
        "unlogged_loss_sum unlogged_steps"
    )
    assert (
        " ".join(state["history"][0])
        == "epoch gradient_norm is_evaluation loss rate seconds step tokens"
    )
    digests = [setting["value"] for setting in state["settings"][2:5:2]]
    assert digests == ["5689bb9e4187db6a", "21535b4143975ec6"]
    assert json.loads((folder / "chaski_training.json").read_text()) == {
        "format_version": 1,
        "end_tokens": [2],
        "quantization": "",
        "has_chat_template": False,
        "has_tool_template": False,
    }


def test_no_file_is_overwritten_unasked(source, tmp_path, tmp_path_factory):
    (tmp_path / "README.md").write_text("mine")
    assert "holds README.md already" in refusal(*arguments(*source, tmp_path, max_steps=1))
    other = train(*source, tmp_path_factory.mktemp("other"), max_steps=1) / "checkpoint-1"
    assert "holds README.md already" in refusal(
        *arguments(*source, tmp_path, max_steps=1, resume_from_checkpoint=other)
    )
    assert (tmp_path / "README.md").read_text() == "mine"
    forced = {"max_steps": 1, "overwrite_output_dir": True}
    assert "the model's own folder" in refusal(*arguments(*source, source[0], **forced))
    (tmp_path / "tokenizer.model").write_text("of an earlier run")
    assert not (train(*source, tmp_path, **forced) / "tokenizer.model").exists()
    assert "another kind of model" in refusal(
        *arguments(*source, tmp_path, **forced, finetuning_type="full")
    )
    locked = launch(*arguments(*source, tmp_path, **forced), launcher=("flock", tmp_path))
    assert "another run is writing" in locked.stderr


def test_a_job_that_cannot_fit_is_refused_before_it_starts(tmp_path):
    tokens = 1 << 20
    base = write_letter_tokenizer(tmp_path / "base")
    tiny_llama(intermediate_size=1 << 16, max_position_embeddings=tokens).save_pretrained(base)
    write_random_texts(tmp_path / "long.jsonl", [tokens])
    command = arguments(base, tmp_path / "long.jsonl", tmp_path / "out", stage="pt")
    assert "a lower cutoff_len" in refusal(*command, f"cutoff_len={tokens}")
    assert not list((tmp_path / "out").iterdir())


@pytest.mark.parametrize(
    "keys", [{"finetuning_type": "full"}, {"quantization_bit": 4}, {}], ids=str
)
def test_the_plan_has_the_memory_of_a_run(real_model, tmp_path, keys):
    (tmp_path / "text.txt").write_text("one two three " * 400)
    keys |= {"stage": "pt", "cutoff_len": 256, "per_device_train_batch_size": 2}
    keys |= {"model_name_or_path": real_model}
    (tmp_path / "job.yaml").write_text("".join(f"{key}: {value}\n" for key, value in keys.items()))
    (plan,) = run_json("plan", "train", tmp_path / "job.yaml")
    flags = (
        "--data",
        tmp_path / "text.txt",
        "-o",
        tmp_path / "out",
        "max_steps=1",
        "save_strategy=no",
    )
    run("train", tmp_path / "job.yaml", *flags)
    assert plan["peak_memory_bytes"] == pytest.approx(
        results(tmp_path / "out")["peak_memory_bytes"], rel=0.1
    )
    assert plan["tokens_per_s"] > 0
