"""The files that each release wrote still open, and what its manual showed still works."""

import json
import shutil
from pathlib import Path

import pytest
from manual import lines_of
from program import ROOT, run_json
from record import MMLU, PLAN, interface, reading_of

RELEASES = {
    path.parent: json.loads(path.read_text())
    for path in sorted(Path(__file__).parent.glob("*/expected.json"))
}
# What a release had and today's code lacks, with the words of its step in the changelog.
UPGRADE_STEPS = {}


def each(part):
    return [
        pytest.param(folder, name, value, id=f"{folder.name}-{name}")
        for folder, expected in RELEASES.items()
        for name, value in expected[part].items()
    ]


each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


@pytest.fixture
def files(release, tmp_path, monkeypatch):
    shutil.unpack_archive(release / "files.tar.xz", tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_there_is_a_release_to_check():
    assert "0.1.0" in [folder.name for folder in RELEASES]


@pytest.mark.parametrize(("release", "name", "expected"), each("readings"))
def test_a_converted_model_reads_as_it_did(files, name, expected):
    reading = reading_of(name)
    assert reading["tokens"] == expected["tokens"]
    assert reading["logprobs"] == pytest.approx(expected["logprobs"], abs=1e-4)


@each_release
@pytest.mark.parametrize("protocol", ["ppl", "gen"])
def test_mmlu_resumes_from_its_answers(files, protocol):
    answers = files / f"answers-{protocol}.jsonl"
    command = (*MMLU.split(), "--protocol", protocol, "-o", answers)
    whole = answers.read_text()
    run_json(*command)
    assert answers.read_text() == whole
    answers.write_text("".join(whole.splitlines(keepends=True)[:-3]))
    run_json(*command)
    assert answers.read_text() == whole


@each_release
def test_mmlu_scores_the_stored_answers(release, files):
    answers = files / "answers-ppl.jsonl"
    assert run_json(*MMLU.split(), "-o", answers) == RELEASES[release]["scores"]
    # The score follows the file, so its answers are read and not computed again.
    answers.write_text(answers.read_text().replace('"answer":"A"', '"answer":"D"'))
    assert run_json(*MMLU.split(), "-o", answers)[0]["mmlu"] == 0


@each_release
def test_a_device_file_opens(release, files):
    for plan, expected in zip(run_json(*PLAN.split()), RELEASES[release]["plans"], strict=True):
        for key in ("device", "cards", "bound", "efficiencies"):
            assert plan[key] == expected[key]
        # The engine's working memory moves the rates a little.
        for key in ("ttft_ms", "single_tokens_per_s", "output_tokens_per_s"):
            assert plan[key] == (expected[key] and pytest.approx(expected[key], rel=0.01))


@each_release
def test_no_flag_key_route_or_metric_is_gone(release, files):
    today, changelog = interface(), (ROOT / "CHANGELOG.md").read_text()
    gone = {
        (place, name)
        for place, names in RELEASES[release]["interface"].items()
        for name in set(names) - set(today[place])
    }
    assert gone == set(UPGRADE_STEPS)
    assert [words for words in UPGRADE_STEPS.values() if words not in changelog] == []


@pytest.mark.parametrize(("release", "page", "examples"), each("examples"))
def test_a_pages_examples_still_run(release, page, examples, shell):
    for line in lines_of(examples):
        shell.enter(line)
