"""The manual's Python examples run, and the names that 0.1.0's manual showed are there."""

import asyncio
import re
import textwrap
from operator import attrgetter

import chaski
import pytest
from program import ROOT

OF_0_1_0 = {
    "LLM": "generate chat beam_search get_tokenizer get_default_sampling_params "
    "reset_prefix_cache token_logprobs",
    "AsyncLLM": "generate abort get_tokenizer shutdown",
}
TOP_LEVEL_OF_0_1_0 = (
    "SamplingParams LoRARequest BeamSearchParams StructuredOutputsParams RequestOutput "
    "CompletionOutput Logprob set_quiet Error"
)


def examples_in(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)


def test_generating_and_streaming(tiny, capsys):
    batch, stream = examples_in("python.md")
    names = {"model": tiny, "AsyncLLM": chaski.AsyncLLM}
    exec(re.sub(r'"HuggingFaceTB/.*?"', "model", batch), names)
    assert capsys.readouterr().out.strip()
    exec("async def main():\n" + textwrap.indent(stream + "engine.shutdown()", "  "), names)
    asyncio.run(names["main"]())
    assert capsys.readouterr().out.strip()


def test_retrieval(capsys):
    (example,) = examples_in("retrieval.md")
    exec(example, {})
    vector, score = capsys.readouterr().out.splitlines()
    assert (vector.count(",") + 1, float(score) != 0) == (64, True)


def test_opencompasss_config():
    (example,) = examples_in("evaluation.md")
    exec(example, names := {})
    assert names["models"][0]["type"].__name__ == "Chaski"


@pytest.mark.parametrize(
    "name",
    TOP_LEVEL_OF_0_1_0.split()
    + [f"{owner}.{method}" for owner, methods in OF_0_1_0.items() for method in methods.split()],
)
def test_a_name_of_0_1_0(name):
    assert callable(attrgetter(name)(chaski))
