"""Every command line of the manual and of the help, run on small models."""

import re

import pytest
from manual import assert_parses, blocks_in, lines_of
from program import ROOT, run

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks_in(page.read_text())], ids=lambda page: page.name
)
def test_a_pages_examples_run(page, shell):
    for line in lines_of("".join(blocks_in(page.read_text()))):
        shell.enter(line)


def test_the_servers_python_examples_run(shell):
    examples = blocks_in((ROOT / "docs/server.md").read_text(), "python")
    assert len(examples) == 2
    shell.serve("MODEL", "--served-model-name", "local", "--max-model-len", 300)
    for example in examples:
        exec(shell.localised(example), {})


def test_the_helps_examples_run(shell):
    lines = []
    for command in re.findall(r"^  ([a-z]+)  ", run("--help"), re.M):
        lines += re.findall(r"^ +(chaski .*)", run(command, "--help"), re.M)
    assert len(lines) > 20
    for line in lines:
        shell.enter(line)


def test_the_commands_inside_sentences_parse(tmp_path):
    text = "".join(page.read_text() for page in PAGES)
    lines = set(re.findall(r"`(chaski [^`\n]+)`", text))
    assert len(lines) > 10
    for line in lines:
        assert_parses(line, tmp_path)


@pytest.mark.parametrize(
    "line",
    [
        "chaski generate missing.gguf -p Hello",
        "chaski serve MODEL --max-num-seqs many",
        "chaski serve MODEL --device cuda --no-such-flag",
        "curl localhost:8000/no/such/route",
        "benchmarks/serving.py --no-such-flag",
        "./dev nothing",
    ],
)
def test_the_check_can_fail(line, shell):
    with pytest.raises(AssertionError):
        shell.enter(line)


@pytest.mark.parametrize("line", ["serve x --no-such-flag", "serve x --port many"])
def test_the_parsing_check_can_fail(line, tmp_path):
    with pytest.raises(AssertionError):
        assert_parses(line, tmp_path)
