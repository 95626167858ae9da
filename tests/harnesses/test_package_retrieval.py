"""`LLM.embed` and `LLM.score`, against the program."""

import chaski
import numpy as np
import pytest
from chaski import LLM, PoolingParams
from pooling_models import CROSS_ENCODER, MINILM, QUERY, TEXTS, embed, score


@pytest.fixture(scope="module")
def embedder():
    return LLM(MINILM, runner="pooling")


def vectors_of(outputs):
    return np.array([output.outputs.embedding for output in outputs], np.float32)


def test_embed_gives_the_programs_vectors(embedder):
    outputs = embedder.embed(TEXTS)
    assert np.array_equal(vectors_of(outputs), embed(MINILM, TEXTS))
    again = embedder.embed({"prompt_token_ids": outputs[0].prompt_token_ids})
    assert again[0].outputs == outputs[0].outputs
    params = PoolingParams(dimensions=9, normalize=False, instruction="q: ")
    short = embedder.embed(TEXTS, pooling_params=params, truncate_prompt_tokens=8)
    flags = ("--dimensions", 9, "--raw", "--instruction", "q: ", "--truncate", 8)
    assert np.array_equal(vectors_of(short), embed(MINILM, TEXTS, *flags))
    assert embedder.embed([]) == []


@pytest.mark.parametrize("model", [CROSS_ENCODER, MINILM])
def test_score_gives_the_programs_scores(model):
    llm, expected = LLM(model), np.float32(score(model, QUERY, TEXTS))
    for queries in (QUERY, [QUERY] * len(TEXTS)):
        assert np.array_equal([one.outputs.score for one in llm.score(queries, TEXTS)], expected)
    with pytest.raises(ValueError, match="2 queries and 1 documents"):
        llm.score(["a", "b"], "c")


def test_a_wrong_call_names_the_right_one(embedder, tiny):
    with pytest.raises(chaski.Error, match=r"LLM\.embed"):
        embedder.generate("a")
    with pytest.raises(chaski.Error, match="--task embed"):
        LLM(tiny).embed("a")
    with pytest.raises(chaski.Error, match=r"prompts\[1\] has 302 tokens"):
        embedder.embed(["a", "b " * 300])
    assert len(LLM(tiny, task="embed").embed("a")[0].outputs.embedding) > 1
