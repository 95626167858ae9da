import json
import re

import pytest
from program import refusal, run, run_json
from reference import tiny_llama


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """Flags for a model of random weights whose tokens are bytes."""
    folder = tmp_path_factory.mktemp("tiny")
    tiny_llama(vocab_size=256).config.save_pretrained(folder)
    return ("-m", folder, "--load-format", "dummy")


def prompts_read(tiny, *flags, **options):
    replies = run_json("generate", *tiny, "-n", 1, *flags, **options)
    return [bytes(reply["prompt_token_ids"]).decode() for reply in replies]


def test_prompts_stay_text(tiny):
    prompts = ["[1,2]", "{}", "a,b", "%%", " x ", "-n", "'q'"]
    assert prompts_read(tiny, *(f"--prompt={prompt}" for prompt in prompts)) == prompts
    assert prompts_read(tiny, stdin="two\nlines\n") == ["two\nlines"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plain.txt", "one\ntwo\n"),
        ("windows.txt", "\ufeffone\r\n\r\ntwo"),
        (
            "records.JSONL",
            '\ufeff{"prompt": "one"}\r\n\r\n{"prompt_token_ids": [116, 119, 111]}\r\n',
        ),
    ],
)
def test_an_input_file_as_users_save_it(tiny, tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    assert prompts_read(tiny, "--input-file", tmp_path / name) == ["one", "two"]


def test_a_bad_line_is_named(tiny, tmp_path):
    (tmp_path / "in.jsonl").write_text('{"prompt": "one"}\n{"text": "two"}\n')
    assert "line 2" in refusal("generate", *tiny, "--input-file", tmp_path / "in.jsonl")


def test_a_seed_repeats_a_reply(tiny):
    def tokens(*flags):
        return run_json("generate", *tiny, "-p", "a", "-n", 9, "--temp", 1, *flags)[0]["token_ids"]

    assert tokens("--seed", 1) == tokens("--seed", 2, "--seed=1") != tokens("--seed", 2)
    assert tokens() != tokens()


def test_a_stop_string_is_left_out(tiny):
    forced = ("--logit-bias", "97=100", "--stop", "aaa", "--min-tokens", 5)
    (reply,) = run_json("generate", *tiny, "-p", "x", *forced)
    assert (reply["text"], reply["finish_reason"]) == ("aa", "stop")


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (("--top-p", 2), "top_p"),
        (("--dtype", "int3"), "--dtype"),
        (("--isa", "mmx"), "portable"),
        (("--threads", 0), "--threads"),
        (("--quantization", "Q9"), "Q4_K_M"),
        (("--max-model-len", 999), "256"),
        (("-c", 4, "-p", "too long"), "prompt 2 of 2"),
        (("--no-such-flag",), "--no-such-flag"),
        (("-m", "no-such-model"), "no-such-model"),
        (("-m", "llama3.1-405b", "--gpu-memory-utilization", 0.01), "of weights"),
    ],
)
def test_bad_flags_are_refused_by_name(tiny, flags, named):
    assert named in refusal("generate", *tiny, "-p", "a", *flags)


@pytest.mark.parametrize(
    ("shape", "parameters"),
    [
        ("llama2-7b", 6738415616),
        ("llama3.1-70b", 70553706496),
        ("llama3.2-1b", 1235814400),
        ("qwen1.5-0.5b", 463987712),
        ("qwen1.5-1.8b", 1836828672),
        ("qwen1.5-4b", 3950369280),
        ("qwen1.5-7b", 7721324544),
        ("qwen1.5-14b", 14167290880),
        ("qwen2-0.5b", 494032768),
        ("qwen2-1.5b", 1543714304),
        ("qwen2-7b", 7615616512),
        ("qwen2-72b", 72706203648),
        ("yi-6b", 6061035520),
        ("yi-34b", 34388917248),
        ("falcon2-11b", 11102822400),  # transformers' count for its published config
        ("baichuan-7b", 7000559616),
    ],
)
def test_built_in_shapes_have_the_published_sizes(shape, parameters):
    assert run_json("inspect", "-m", shape, "--load-format", "dummy")[0]["parameters"] == parameters


def test_bench_prints_the_perf_block(tiny):
    output = run(
        "bench",
        *tiny,
        "--perf",
        "--input-len=200",
        "--output-len=56",
        "--num-prompts=3",
        "--no-csv",
    )
    block = json.JSONDecoder().raw_decode(output.split("***Perf Info***\n")[1])[0]
    assert (block["total_input_tokens"], block["total_output_tokens"]) == (600, 168)
    assert re.fullmatch(r"\d+\.\d\d tokens/s", block["decode_throughput"])
    assert "% of the bandwidth" in output
    assert output.splitlines()[-1].startswith("Request Latency: ")


def test_bench_json_has_every_figure(tiny):
    (report,) = run_json("bench", *tiny, "--input-len", 8, "--output-len", 4, "--num-prompts", 1)
    rates = ["prefill_tokens_per_s", "decode_tokens_per_s", "output_tokens_per_s"]
    shares = ["prefill_arithmetic_share", "decode_bandwidth_share"]
    for key in [*rates, *shares, "ttft_ms", "tpot_ms", "load_s", "peak_memory_bytes"]:
        assert report[key] > 0, key


def test_a_demo_ends_at_the_context(real_model):
    output = run("bench", "-m", real_model, "--demo=te", "--output-len=256", "--max-model-len=16")
    assert "Prompt: 'The capital of France is', Generated text: ' Paris" in output


def test_llama_cpps_command_lines(tiny):
    usual = ("generate", *tiny, "-p", "a", "--temp", 0.8, "--json")
    expected = run(*usual, "-n", 9, "--seed", 3, "--kv-cache-dtype", "int8")
    theirs = (
        "--predict 9 -s 3 -c 0 -t -1 -tb 2 -ngl 0 -b 2048 -ub 512 -np 1 -fa on -ctk q8_0 -ctv q8_0 "
        "--no-mmap --mlock -no-cnv --no-display-prompt --jinja -fa"
    )
    assert run(*usual, *theirs.split()) == expected
    assert len({run(*usual, "-n", 20, "-s", -1) for _ in range(2)}) == 2
    assert prompts_read(tiny, "-p", "-ngl", "-p", r"a\n") == ["-ngl", r"a\n"]
    assert prompts_read(tiny, "-e", "-p", r"a\n\\t\q") == ["a\n\\t\\q"]
    assert "Be brief" in prompts_read(tiny, "-cnv", "-st", "-sys", "Be brief", "-p", "a")[0]


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("-ctk q8_0 -ctv f16", "agree"),
        ("-ctk q4_0", "q4_0"),
        ("-ngl some", "--gpu-layers"),
        ("-fa maybe", "maybe"),
        ("-s -2", "--seed"),
        ("--rope-freq-base 1", "--rope-freq-base"),
    ],
)
def test_what_llama_cpps_flags_cannot_mean_here(tiny, flags, named):
    assert named in refusal("generate", *tiny, "-p", "a", *flags.split())
