"""What `cmake --install` leaves, used from another folder."""

import shutil
import subprocess

import program
import pytest
from program import PROGRAM, ROOT, run
from reference import tiny_llama
from serving import Server

# zsh calls bash's completions with arrays that start at 0.
SHELL_SETUP = {
    "bash": "true",
    "zsh": "autoload compinit bashcompinit; compinit -uD; bashcompinit; setopt ksh_arrays",
}
# Its ranks outlast the thread that started them, a fork's exit, and a change of folder.
WITH_RANKS = """
#include <filesystem>
#include <iostream>
#include <thread>
#include <chaski/engine.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int, char** argv) {
  chaski::EngineOptions options;
  options.model = argv[1];
  options.load_format = "dummy";
  options.tensor_parallel_size = 2;
  std::thread([&] { chaski::Engine first(options); }).join();
  if (const pid_t child = fork()) waitpid(child, nullptr, 0); else std::exit(0);

  std::filesystem::current_path(options.model);
  options.model = ".";
  chaski::Engine engine(options);
  engine.submit({.prompt = engine.encode("a"), .sampling = {.max_tokens = 8, .temperature = 0}});
  while (engine.busy()) {
    for (const chaski::Event& event : engine.step()) std::cout << event.added.text;
  }
}
"""


def output_of(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    output_of("cmake", "--install", PROGRAM.parent, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved here")


def test_the_program_finds_its_modules(prefix, scripted_model, monkeypatch):
    monkeypatch.setattr(program, "PROGRAM", prefix / "bin/chaski")
    with Server(scripted_model, "--grpc-port", 0) as server:
        assert run("--version").split()[1] in server.request("GET", "/version").text


def test_the_example_builds_against_the_package(prefix, real_model, tmp_path):
    examples = prefix / "share/doc/chaski/examples"
    output_of("cmake", "-GNinja", "-S", examples, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of("cmake", "--build", tmp_path)
    prompt = "The capital of France is"
    (reply,) = program.run_json("generate", "-m", real_model, "-p", prompt, "-n", 16, "--temp", 0)
    assert output_of(tmp_path / "generate", real_model, prompt) == reply["text"] + "\n"


def test_a_program_that_links_the_library_starts_ranks(prefix, tmp_path):
    model, source = tmp_path / "model", tmp_path / "source"
    tiny_llama(vocab_size=256).save_pretrained(model)
    shutil.copytree(prefix / "share/doc/chaski/examples", source)
    (source / "generate.cpp").write_text(WITH_RANKS)
    output_of("cmake", "-GNinja", "-S", source, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of("cmake", "--build", tmp_path)
    command = ("generate", "-m", model, "--load-format", "dummy", "-p", "a", "-n", 8, "--temp", 0)
    (reply,) = program.run_json(*command, "--tp", 2)
    assert subprocess.check_output([tmp_path / "generate", model]) == reply["text"].encode() != b""


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["c"], {"chat", "convert"}),
        (["--v"], {"--version"}),
        (["serve", "--grpc"], {"--grpc-port"}),
        (["plan", "serve", "--request"], {"--request-rate"}),
        (["serve", "-m", "c"], set()),
    ],
)
@pytest.mark.parametrize("shell", SHELL_SETUP)
def test_completion(shell, words, expected):
    script = f'{SHELL_SETUP[shell]}; source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); '
    script += '_chaski; echo "${COMPREPLY[@]}"'
    found = output_of(shell, "-c", script, ROOT / "packaging/chaski.bash", PROGRAM, *words)
    # zsh itself drops the words that do not match.
    assert {word for word in found.split() if word.startswith(words[-1])} == expected
