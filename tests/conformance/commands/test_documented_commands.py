"""Every `chaski` command line of the manual and of the help, against the program's flags."""

import re
import shlex

import pytest
from program import ROOT, launch, run


def lines_in(text):
    """Each starts a line, or is between backticks."""
    text = text.replace("\\\n", " ")
    whole = re.findall(r"^ *chaski ([a-z]+ +[^|\n]*)", text, re.M)
    return whole + re.findall(r"`chaski ([a-z]+ [^`]*)`", text)


def documented():
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
        text = page.read_text()
        blocks = re.findall(r"```sh\n(.*?)```", text, re.S)
        yield from lines_in("".join(blocks) + " ".join(re.findall(r"`[^`\n]+`", text)))


def assert_parses(line, folder):
    words = shlex.split(re.sub(r"\s[<>].*|\[--[^]]*]", "", line), comments=True)
    (folder / "server.yaml").write_text("port: 8080")
    # Flags and their values are checked before the help is printed, and nothing runs.
    result = launch(words[0], *words[1:], "--help", cwd=folder)
    assert result.returncode == 0, (line, result.stderr)


def test_the_manuals_commands_parse(tmp_path):
    lines = set(documented())
    assert len(lines) > 40
    for line in lines:
        assert_parses(line, tmp_path)


def test_the_helps_examples_parse(tmp_path):
    for command in re.findall(r"^  ([a-z]+)  ", run("--help"), re.M):
        for line in lines_in(run(command, "--help").partition("Common flags")[0]):
            assert_parses(line, tmp_path)


@pytest.mark.parametrize("line", ["serve x --no-such-flag", "serve x --port many"])
def test_the_check_can_fail(line, tmp_path):
    with pytest.raises(AssertionError):
        assert_parses(line, tmp_path)
