"""The installed Python package."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import chaski
import pytest
import torch
import transformers
from chaski import LLM, AsyncLLM, SamplingParams
from program import ROOT, run_json

GREEDY = SamplingParams(temperature=0, max_tokens=8)
ENDLESS = SamplingParams(max_tokens=30000, ignore_eos=True, n=8)
PROMPTS = ["The capital of France is", "熊猫 eats"]
MESSAGES = [{"role": "user", "content": "Name a colour."}]


@pytest.fixture(scope="module")
def llm(real_model):
    return LLM(real_model, gpu_memory_utilization=0.2)


def test_it_gives_the_ids_and_scores_of_the_program(llm, real_model):
    params = SamplingParams(
        temperature=0.8, seed=3, n=2, max_tokens=8, logprobs=2, prompt_logprobs=0
    )
    flags = ("--temp", 0.8, "--seed", 3, "--n", 2, "-n", 8, "--logprobs", 2, "-p", PROMPTS[0])
    expected = run_json("generate", "-m", real_model, *flags)
    (output,) = llm.generate(PROMPTS[0], params)
    assert (output.prompt, output.finished) == (PROMPTS[0], True)
    pairs = list(zip(output.prompt_logprobs, output.prompt_token_ids, strict=True))
    assert pairs[0][0] is None
    assert [at[token].logprob for at, token in pairs[1:]] == pytest.approx(
        expected[0]["prompt_logprobs"][1:], rel=1e-7
    )
    for reply, theirs in zip(output.outputs, expected, strict=True):
        assert (reply.token_ids, reply.text) == (theirs["token_ids"], theirs["text"])
        scores = [
            at[token].logprob for at, token in zip(reply.logprobs, reply.token_ids, strict=True)
        ]
        assert scores == pytest.approx(theirs["token_logprobs"], rel=1e-7)
        assert reply.cumulative_logprob == pytest.approx(sum(scores))
        assert all({1, 2} <= {entry.rank for entry in at.values()} for at in reply.logprobs)


def test_every_form_of_prompt_gives_the_same_reply(llm):
    expected = [output.outputs for output in llm.generate(PROMPTS, GREEDY)]
    ids = llm.get_tokenizer()(PROMPTS)["input_ids"]
    for outputs in (
        llm.generate(None, GREEDY, ids, False),
        llm.generate([{"prompt": PROMPTS[0]}, {"prompt_token_ids": ids[1]}], [GREEDY] * 2),
    ):
        assert [output.outputs for output in outputs] == expected


def test_the_tokenizer_and_chat_follow_transformers(llm, real_model):
    ours, theirs = llm.get_tokenizer(), transformers.AutoTokenizer.from_pretrained(real_model)
    for call in (
        lambda t: t(PROMPTS, truncation=True, max_length=3)["input_ids"],
        lambda t: t.tokenize(PROMPTS[1]),
        lambda t: t.decode([1, 504, 2], skip_special_tokens=True) + t.decode([1, 504]),
        lambda t: (len(t), t.eos_token, t.eos_token_id, t.bos_token_id, t.pad_token),
        lambda t: t.apply_chat_template(MESSAGES, tokenize=False),
        lambda t: t.apply_chat_template(MESSAGES, continue_final_message=True),
    ):
        assert call(ours) == call(theirs)
    (output,) = llm.chat(MESSAGES, GREEDY)
    assert output.prompt_token_ids == theirs.apply_chat_template(
        MESSAGES, add_generation_prompt=True
    )
    assert [one.outputs for one in llm.chat([MESSAGES] * 2, GREEDY)] == [output.outputs] * 2


def test_shared_starts_get_the_scores_that_they_get_alone(llm):
    start = "One, two, three, four, five. " * 6
    texts = [start + "Six", start + "Seven, eight", start, start + "Six", "A"]
    outputs = llm.generate(texts, SamplingParams(max_tokens=0, prompt_logprobs=0))
    alone = [[next(iter(at.values())).logprob for at in one.prompt_logprobs[1:]] for one in outputs]
    assert llm.token_logprobs(texts[:2]) + llm.token_logprobs(texts[2:]) == alone


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda llm: llm.generate("a", SamplingParams(top_p=7)), "top_p"),
        (lambda llm: llm.generate("a", SamplingParams(n=-1)), "n should"),
        (lambda llm: llm.generate("a", SamplingParams(max_tokens="3")), "max_tokens"),
        (lambda llm: llm.generate({"prompt_token_ids": [10**6]}), "token 1000000"),
        (lambda llm: llm.generate({"prompt_token_ids": [2**40]}), "vocabulary"),
        (lambda llm: llm.generate({"prompt_token_ids": []}), "prompt"),
        (lambda llm: llm.generate({"prompt": "a", "multi_modal_data": 1}), "a prompt is"),
        (lambda llm: llm.generate("a " * 9000), "context"),
        (lambda llm: llm.generate(["a"], [GREEDY] * 2), "1 prompts"),
        (lambda llm: llm.token_logprobs({"prompt_token_ids": [1, 10**6]}), "token 1000000"),
        (lambda llm: llm.chat(["hello"]), "a message is"),
        (lambda llm: llm.chat(MESSAGES, chat_template="{% if %}"), "template"),
        (lambda _: LLM("./nowhere"), "nowhere"),
        (lambda _: LLM("a/b", enable_magic=True), "enable_magic"),
    ],
)
def test_bad_input_raises_and_leaves_the_engine_working(llm, call, named):
    with pytest.raises((chaski.Error, TypeError, ValueError), match=named):
        call(llm)
    assert "Paris" in llm.generate(PROMPTS[0], GREEDY)[0].outputs[0].text


def test_other_threads_run_and_ctrl_c_stops_a_batch(tiny):
    with pytest.warns(UserWarning, match="swap_space"):
        llm = LLM(tiny, swap_space=4, gpu_memory_utilization=0.1)
    # A shell's background job starts with SIGINT ignored, and the batch would never end.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # The timer can only fire if the GIL is free.
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        llm.generate(["a"] * 8, ENDLESS)
    assert len(llm.generate("a", GREEDY)[0].outputs[0].token_ids) == 8


def test_streams_grow_to_the_whole_reply_and_can_be_ended(tiny):
    expected = [output.outputs for output in LLM(tiny).generate(PROMPTS, GREEDY)]
    engine = AsyncLLM(tiny)

    async def whole(prompt):
        outputs = [output async for output in engine.generate(prompt, GREEDY)]
        assert [output.finished for output in outputs] == [False] * (len(outputs) - 1) + [True]
        assert all(outputs[-1].outputs[0].text.startswith(one.outputs[0].text) for one in outputs)
        return outputs[-1].outputs

    async def ended_by(end):
        async for output in engine.generate("a", ENDLESS, "endless"):  # noqa: B007
            await end()
        return {reply.finish_reason for reply in output.outputs}

    async def main():
        assert await asyncio.gather(*map(whole, PROMPTS)) == expected
        assert await ended_by(lambda: engine.abort("endless")) == {"abort"}
        assert await ended_by(lambda: asyncio.to_thread(engine.shutdown)) == {"abort"}

    asyncio.run(main())


def python(*words, cwd):
    result = subprocess.run(
        [sys.executable, *map(str, words)],
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_it_needs_no_other_package_and_starts_its_own_ranks(tiny, tmp_path):
    (tmp_path / "chaski").symlink_to(Path(chaski.__file__).parent)
    script = f"""if True:
        from chaski import LLM, SamplingParams
        llm = LLM({str(tiny)!r}, tensor_parallel_size=2)
        print(llm.generate("a", SamplingParams(temperature=0))[0].outputs[0].token_ids)"""
    (expected,) = run_json("generate", "-m", tiny, "--tp", 2, "-p", "a", "-n", 16)
    assert json.loads(python("-S", "-c", script, cwd=tmp_path)) == expected["token_ids"]


def test_it_installs_the_program_and_benchmark_test(tiny, tmp_path):
    script = Path(sys.executable).with_name("chaski")
    assert python(script, "--version", cwd=tmp_path) == f"chaski {chaski.__version__}\n"
    flags = (f"--model={tiny}", "--demo=te", "--output-len=4", "--device=gcu")
    assert python("-m", "chaski.benchmark_test", *flags, cwd=tmp_path).count("Generated text") == 4


def test_beams_drafts_and_structured_output(real_model, llm):
    (found,) = llm.beam_search(
        PROMPTS[0], chaski.BeamSearchParams(beam_width=3, max_tokens=4, length_penalty=0)
    )
    totals = [beam.cum_logprob for beam in found.sequences]
    assert totals == sorted(set(totals), reverse=True)
    assert found.sequences[0].text.startswith(f"{PROMPTS[0]} Paris")

    with pytest.raises(ValueError, match="takes no model"):
        LLM(real_model, speculative_config={"method": "ngram", "model": "other"})
    drafting = LLM(real_model, speculative_config={"method": "ngram", "num_speculative_tokens": 3})
    params = SamplingParams(
        temperature=0,
        max_tokens=30,
        structured_outputs=chaski.StructuredOutputsParams(regex="( la){9}"),
    )
    assert drafting.generate("Sing:", params)[0].outputs[0].text == " la" * 9
    with pytest.raises(chaski.Error, match="multipleOf"):
        llm.generate(
            "a", SamplingParams(guided_decoding=chaski.GuidedDecodingParams(json={"multipleOf": 0}))
        )


def test_each_prompt_may_have_an_adapter(tiny, tmp_path):
    (tmp_path / "adapter_config.json").write_text('{"peft_type": "LORA"}')
    module = "base_model.model.model.layers.0.mlp.up_proj"
    torch.manual_seed(0)
    torch.save(
        {
            f"{module}.lora_A.weight": torch.randn(2, 72),
            f"{module}.lora_B.weight": torch.randn(107, 2),
        },
        tmp_path / "adapter_model.bin",
    )
    lora = chaski.LoRARequest("a", 1, tmp_path)
    outputs = LLM(tiny, enable_lora=True).generate(["Hello"] * 2, GREEDY, lora_request=[lora, None])
    assert (
        outputs[1].outputs
        != outputs[0].outputs
        == LLM(tiny, lora=tmp_path).generate("Hello", GREEDY)[0].outputs
    )
    with pytest.raises(chaski.Error, match="enable-lora"):
        LLM(tiny).generate("Hello", lora_request=lora)


def test_the_example(real_model):
    example = [
        sys.executable,
        ROOT / "examples/generate.py",
        real_model,
        "The capital of France is",
    ]
    assert "Paris" in subprocess.check_output(example, text=True)
