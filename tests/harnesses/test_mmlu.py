"""`chaski eval mmlu` on files of its own."""

import csv
import io
import json

import pytest
from chaski import LLM
from opencompass.configs.summarizers.groups.mmlu import mmlu_summary_groups
from program import assert_is_cut_short, launch, refusal, run_json

ROWS = [
    [f'Is "{n}, {n + 1}"\nrising? ', "yes", " no", "", f"={n}", "ABCD"[n % 4]] for n in range(9)
]


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue()


def write_data(folder, subjects, text=None):
    for part in ("dev", "test"):
        (folder / part).mkdir(exist_ok=True)
        for subject, count in subjects.items():
            content = text or as_csv(ROWS[: 5 if part == "dev" else count])
            (folder / part / f"{subject}_{part}.csv").write_bytes(content.encode())


def answers_in(path):
    return [json.loads(line) for line in path.read_text().splitlines()[1:]]


@pytest.fixture
def command(tiny, tmp_path):
    return ("eval", "mmlu", "-m", tiny, "--data", tmp_path, "-o", tmp_path / "answers")


def test_groups_and_means_are_opencompasss(command, tmp_path):
    groups = {
        group["name"]: [name.removeprefix("lukaemon_mmlu_") for name in group["subsets"]]
        for group in mmlu_summary_groups
    }
    counts = {name: 1 + index % 4 for index, name in enumerate(groups["mmlu"])}
    write_data(tmp_path, counts)
    (scores,) = run_json(*command, "--shots", 0)
    right = [line["answer"] == line["expected"] for line in answers_in(tmp_path / "answers")]
    assert scores["mmlu-weighted"] == pytest.approx(100 * sum(right) / sum(counts.values()))
    for name in groups.keys() - {"mmlu-weighted"}:
        members = [scores["subjects"][subject] for subject in groups[name]]
        assert scores[name] == pytest.approx(sum(members) / len(members))
    (stem,) = run_json(*command, "--shots", 0, "--subjects", "stem,virology")
    assert sorted(stem["subjects"]) == sorted([*groups["mmlu-stem"], "virology"])


def test_letters_of_unequal_tokens_are_judged_by_the_whole_loss(tiny, tmp_path):
    # Without this merge, " A" is two tokens and the other letters are one.
    tokenizer = json.loads((tiny / "tokenizer.json").read_text())
    tokenizer["model"]["merges"].remove("Ġ A")
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    write_data(tmp_path, {"virology": 9})
    flags = ("-m", tiny, "--tokenizer", tmp_path, "--shots", 0, "-o", tmp_path / "answers")
    run_json("eval", "mmlu", "--data", tmp_path, *flags)

    llm = LLM(tiny, tmp_path)
    head = "The following are multiple choice questions (with answers) about  virology.\n\n"
    for row, line in zip(ROWS, answers_in(tmp_path / "answers"), strict=True):
        prompt = head + "{}\nA. {}\nB. {}\nC. {}\nD. {}\nAnswer: ".format(*row)
        scores = llm.token_logprobs([prompt + letter for letter in "ABCD"])
        assert len(scores[0]) > len(scores[1])
        means = [sum(own) / len(own) for own in scores]
        assert line["answer"] == "ABCD"[means.index(max(means))]


def test_a_run_that_was_cut_short_goes_on(command, tmp_path):
    write_data(tmp_path, {"anatomy": 6, "virology": 9})
    whole = run_json(*command)
    path = tmp_path / "answers"
    saved = path.read_text()
    path.write_text("\n".join(saved.split("\n")[:9])[:-7])
    result = launch(*command, "--json")
    assert "7 of the 15 questions were answered before" in result.stderr
    assert ([json.loads(result.stdout)], path.read_text()) == (whole, saved)
    assert 'protocol "ppl", not "gen"' in refusal(*command, "--protocol", "gen")
    assert "an input of --data" in refusal(*command, "-o", tmp_path / "dev/anatomy_dev.csv")
    (tmp_path / "notes.txt").write_text("Not answers\n")
    assert "no file of answers" in refusal(*command, "-o", tmp_path / "notes.txt")
    assert path.read_text() == saved


@pytest.mark.parametrize("how", ["full", "killed"])
@pytest.mark.parametrize("file_bytes", [20, 900])
def test_a_full_disk_or_a_kill_loses_nothing(command, tmp_path, how, file_bytes):
    write_data(tmp_path, {"anatomy": 6, "virology": 9})
    assert_is_cut_short(how, file_bytes, *command)
    assert run_json(*command) == run_json(*command, "-o", tmp_path / "whole")
    assert answers_in(tmp_path / "answers") == answers_in(tmp_path / "whole")


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + as_csv(ROWS).replace("\n", "\r\n"),
        as_csv([[], *ROWS[:2], [""] * 6, *ROWS[2:], []]),
        as_csv([[*row[:5], f" {row[5].lower()}"] for row in ROWS], quoting=csv.QUOTE_ALL).rstrip(),
    ],
    ids=["BOM and CRLF", "empty rows", "small letters"],
)
def test_files_as_users_save_them_give_the_same_questions(command, tmp_path, text):
    write_data(tmp_path, {"virology": 9}, as_csv(ROWS))
    clean = run_json(*command)
    write_data(tmp_path, {"virology": 9}, text)
    result = launch(*command, "--json")
    assert "9 of the 9 questions were answered before" in result.stderr
    assert [json.loads(result.stdout)] == clean


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (as_csv([*ROWS[:2], [], ROWS[2][1:]]), "line 6: expected a question"),
        (as_csv([["question", *"ABCD", "answer"], *ROWS]), "line 1: the answer"),
        (as_csv(ROWS[:1]) + '"open,a,b,c,d,A\n', "line 3: a quotation mark"),
        (as_csv(ROWS, delimiter=";"), "separated by commas"),
    ],
    ids=["a cell short", "a header", "an open quote", "semicolons"],
)
def test_a_bad_row_is_named_by_file_and_line(command, tmp_path, text, named):
    write_data(tmp_path, {"virology": 9}, text)
    message = refusal(*command)
    assert "virology_dev.csv" in message
    assert named in message
