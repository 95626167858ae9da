"""What clients of other engines send to say "none"."""

import pytest
from chat_models import user
from program import run_json
from serving import Server

HOT = {"temperature": 1000, "max_tokens": 20, "ignore_eos": True, "return_token_ids": True}
ROUTES = pytest.mark.parametrize(
    ("path", "prompt"),
    [("/v1/completions", lambda text: {"prompt": text})]
    + [("/v1/chat/completions", lambda text: {"messages": user(text)})],
    ids=["completions", "chat"],
)


@pytest.fixture(scope="module")
def server(scripted_model):
    with Server(scripted_model, "-c", 40) as server:
        yield server


@ROUTES
@pytest.mark.parametrize(("seed", "different"), [(-1, 3), (2**32 - 1, 3), (0, 1), (-7, 1)])
def test_seeds(server, path, prompt, seed, different):
    replies = [server.post(path, seed=seed, **prompt("a"), **HOT) for _ in range(3)]
    assert len({tuple(reply["choices"][0]["token_ids"]) for reply in replies}) == different


@ROUTES
@pytest.mark.parametrize("length", [-1, -2])
def test_no_limit_fills_the_context(server, path, prompt, length):
    reply = server.post(path, max_tokens=length, temperature=0, **prompt("[loop]"))
    assert reply["usage"]["total_tokens"] == 40


@ROUTES
def test_empty_values_change_nothing(server, path, prompt):
    empty = dict.fromkeys(["stop", "guided_grammar", "chat_template", "reasoning_effort"], "")
    empty |= {name: [] for name in ("logit_bias", "functions", "tools", "logits_processors")}
    empty |= {"response_format": {}, "logprobs": False, "bad_words": [""], "top_k": -1}
    plain, filled = (
        server.post(path, temperature=0, **prompt("[count]"), **more) for more in ({}, empty)
    )
    assert filled["choices"] == plain["choices"]


@pytest.mark.parametrize("length", [-1, -2])
def test_the_programs_length(scripted_model, length):
    (reply,) = run_json("generate", "-m", scripted_model, "-c", 40, "-p", "[loop]", "-n", length)
    assert len(reply["token_ids"]) == 38


@pytest.mark.parametrize("seed", [-1, 2**32 - 1])
def test_the_programs_seed(scripted_model, seed):
    flags = ("-p", "a", "-n", 20, "--ignore-eos", "--temp", 1000, "--seed", seed)
    first, second = (run_json("generate", "-m", scripted_model, *flags) for _ in range(2))
    assert first != second


def test_other_engines_fields_are_used_or_refused(server):
    def text(**fields):
        reply = server.post("/v1/completions", prompt="[loop]", temperature=0, **fields)
        return reply["choices"][0]["text"]

    assert text(json_schema={"const": 7}) == "7"
    assert text(repeat_penalty=1e6) == text(repetition_penalty=1e6)
    assert text(mirostat=0, typical_p=1.0, dry_multiplier=0.0, grammar="") == text()
    for key, value in {"grammar": 'root ::= "a"', "mirostat": 2, "typical_p": 0.5}.items():
        assert (
            server.post("/v1/completions", 400, prompt="a", **{key: value})["error"]["param"] == key
        )
    assert "repetition_penalty" in str(
        server.post("/v1/completions", 400, prompt="a", repeat_penalty=0)
    )


def test_tritons_newer_names(server):
    def text(**fields):
        fields |= {"text_input": "a", "max_tokens": 20, "temperature": 1000, "top_k": 200}
        return server.post("/v2/models/ensemble/generate", **fields)["text_output"]

    assert text(seed=5, min_tokens=20) == text(random_seed=5, min_length=20) != text()
