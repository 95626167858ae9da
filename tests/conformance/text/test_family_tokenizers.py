import pytest
from family_tokenizers import MESSAGES, TOKENIZERS, save_family
from program import run
from serving import Server
from trained_tokenizers import TEXTS


@pytest.mark.parametrize("name", TOKENIZERS)
def test_text_and_chat_get_their_makers_ids(tmp_path, assert_encodes, name):
    folder, gguf = tmp_path / "folder", tmp_path / "model.gguf"
    encode, chat = save_family(name, folder)
    run("convert", "-m", folder, "--quantization", "F16", "-o", gguf)
    assert_encodes(folder, encode, TEXTS, "--no-special")
    assert_encodes(gguf, encode, TEXTS, "--no-special")
    for model in (folder, gguf):
        with Server(model) as server:
            assert server.post("/tokenize", messages=MESSAGES)["tokens"] == chat


@pytest.mark.parametrize(("name", "file"), [("qwen2", "merges.txt"), ("glm4", "tokenizer.model")])
def test_a_list_as_windows_saves_it(tmp_path, assert_encodes, name, file):
    encode, _ = save_family(name, tmp_path)
    text = (tmp_path / file).read_text() + "\n"
    (tmp_path / file).write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert_encodes(tmp_path, encode, TEXTS[:10], "--no-special")
