import json
import shutil

import pytest
from agent_model import write_agent_model
from manual import shell_in, write_example_files
from playwright.sync_api import sync_playwright
from program import run
from scripted_model import write_scripted_model
from serving import Server


@pytest.fixture(scope="session")
def scripted_model(tmp_path_factory):
    return write_scripted_model(tmp_path_factory.mktemp("scripted"))


@pytest.fixture(scope="session")
def scripted(scripted_model):
    with Server(scripted_model) as server:
        yield server


@pytest.fixture(scope="session")
def agent_model(tmp_path_factory):
    return write_agent_model(tmp_path_factory.mktemp("agent"))


@pytest.fixture(scope="session")
def agent(agent_model):
    with Server(agent_model, "-c", 4096) as server:
        yield server


@pytest.fixture(scope="session")
def real(real_model):
    with Server(real_model, "--max-model-len", 2048, "--gpu-memory-utilization", 0.3) as server:
        yield server


@pytest.fixture(scope="session")
def example_files(tmp_path_factory):
    return write_example_files(tmp_path_factory.mktemp("examples"))


@pytest.fixture
def shell(tmp_path, example_files, monkeypatch):
    with shell_in(tmp_path, example_files, monkeypatch) as shell:
        yield shell


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield browser.new_page()
        browser.close()


@pytest.fixture
def assert_encodes(tmp_path_factory):
    def check(model, reference, texts, *flags):
        folder = tmp_path_factory.mktemp("texts")
        for index, text in enumerate(texts):
            (folder / str(index)).write_bytes(text.encode())
        files = [f"--file={folder / str(index)}" for index in range(len(texts))]
        lines = run("tokenize", "-m", model, *files, *flags).splitlines()
        for text, line in zip(texts, lines, strict=True):
            assert json.loads(line) == reference(text), repr(text[:80])

    return check
