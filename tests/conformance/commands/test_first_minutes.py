"""The command line as a newcomer types it, or a user of vLLM, llama.cpp or Ollama."""

import json
import os
import pty
import re
import subprocess

import pytest
from program import PROGRAM, launch, refusal, run, run_json
from reference import tiny_llama
from scripted_model import write_scripted_model
from serving import Server

COUNTED = "one two three report.\nQuestion: why\n"
COMMANDS = (
    "run chat generate embed serve pull list rm bench eval convert train plan tokenize inspect"
)
ECHO = "{{ enable_thinking }}|{{ tone }}"
ECHO += "{% for m in messages %}|{{ m.role }}:{{ m.content }}{% endfor %}"


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    tiny_llama(vocab_size=256, max_position_embeddings=4096).config.save_pretrained(folder)
    return (folder, "--load-format", "dummy")


def test_ppl_is_perplexity(tiny, tmp_path):
    (text := tmp_path / "text.txt").write_text("a few words " * 20)
    flags = ("-m", *tiny, "-f", text, "-c", 32)
    assert run("eval", "ppl", *flags) == run("eval", "perplexity", *flags)


@pytest.mark.parametrize("before", [(), ("-m",), ("-hf",), ("-q",), ("-n", 9), ("-n9",)])
def test_ways_to_name_the_model(scripted_model, before):
    assert run("chat", *before, scripted_model, stdin="[count]\n") == COUNTED


def test_run_answers_a_question_or_a_pipe(scripted_model):
    assert run("run", scripted_model, "Please", "[count]") == COUNTED
    assert run("run", "-m", scripted_model, "-n", 2, "--", "-x [count]") == "one two\n"
    assert run("run", scripted_model, "[markup]", stdin="two\nlines [count]\n") == COUNTED
    assert "give a question" in refusal("run", scripted_model)


@pytest.mark.parametrize(
    ("words", "named"),
    [
        (("genrate",), "nearest are generate"),
        (("help", "sreve"), "nearest are serve"),
        (("generate", "-m", "x", "--temprature", 0.2), "nearest are --temperature"),
        (("serve", "x", "-hots", "y"), "no flag -hots"),
        (("generate", "-m", "x", "-p", "two", "words"), '"words" was not expected'),
        (("serve", "x", "y"), "name the model once"),
        (("convert", "x", "-o", "y"), "--quantization Q4_K_M"),
        (("serve", "x", "--max-model-len", "32q"), "--max-model-len"),
        (("serve", "x", "--max-model-len", "9999m"), "--max-model-len"),
        (("serve", "x", "--speculative-config", '{"method": "eagle"}'), "ngram, mtp"),
        (("serve", "x", "--speculative-config", '{"model": "y", "typo": 1}'), "typo"),
        (("serve", "x", "--default-chat-template-kwargs", "[]"), "JSON object"),
        (("serve", "x", "--default-chat-template-kwargs", '{"messages": 1}'), "messages"),
    ],
)
def test_a_mistake_names_the_fix(words, named):
    assert named in refusal(*words)


def test_an_adapter_is_not_a_model_and_an_unknown_family_lists_the_known(tmp_path):
    (tmp_path / "adapter_config.json").write_text('{"base_model_name_or_path": "owner/base"}')
    assert f"-m owner/base --lora {tmp_path}" in refusal("chat", tmp_path)
    (tmp_path / "config.json").write_text('{"model_type": "mystery"}')
    assert re.search("mystery.*llama.*qwen3", refusal("chat", tmp_path))


def test_an_empty_completion_suggests_chat(scripted_model):
    assert "add --chat" in launch("generate", scripted_model, "-p", "Why?").stderr
    assert "--chat" not in launch("generate", scripted_model, "-p", "[count]").stderr


@pytest.mark.parametrize(
    ("text", "tokens"), [("2k", 2000), ("2K", 2048), ("1.5k", 1500), ("auto", 4096)]
)
def test_lengths_as_vllm_spells_them(tiny, text, tokens):
    with Server(*tiny, "--max_model_len", text) as server:
        assert server.client.models.list().data[0].max_model_len == tokens


def test_more_of_vllms_flags(tiny):
    with Server(*tiny, "--served-model-name", "a", "b") as server:
        assert [model.id for model in server.client.models.list()] == ["m", "a", "b"]
    generate = ("generate", *tiny, "-p", "a b a b a", "-n", 30, "--logprobs")
    assert run_json(*generate, "-q", "w4a16") == run_json(*generate, "--quantization", "w4a16")
    assert run_json(*generate, "-q", "w4a16") != run_json(*generate, "-q")

    repeat = ("generate", *tiny, "-p", "aaaaaa", "-n", 30, "--logit-bias", "97=100")
    config = '{"method": "ngram", "num_speculative_tokens": 2, "prompt_lookup_max": 4}'
    notes = launch(*repeat, "--speculative-config", config).stderr
    same = launch(*repeat, "--speculative-model", "ngram", "--num-speculative-tokens", 2).stderr
    assert same.splitlines()[-1] in notes
    assert "drafted tokens" in same
    assert "prompt_lookup_max changes nothing" in notes


def test_the_model_may_follow_its_served_name(tiny):
    words = [PROGRAM, "serve", "--port=0", "--no-grpc", "--served-model-name", "a", *tiny]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as server:
        serves = any("http://127.0.0.1" in line for line in server.stderr)
        server.terminate()
    assert serves


def test_a_config_file_fills_in_what_the_command_line_leaves_out(tiny, tmp_path):
    (config := tmp_path / "server.yaml").write_text(
        "model: another\nport: 1\nload_format: dummy\nmax-model-len: 1K\n"
        "enable-prefix-caching: no\n"
        f"chat-template: '{ECHO}'\n"
        "default-chat-template-kwargs:\n  tone: '1'\n  enable_thinking: no\n",
        encoding="utf-8-sig",
        newline="\r\n",
    )
    with Server(tiny[0], "--config", config) as server:

        def prompt(**fields):
            messages = [{"role": "user", "content": "Hi"}]
            return bytes(server.post("/tokenize", messages=messages, **fields)["tokens"]).decode()

        assert server.client.models.list().data[0].max_model_len == 1024
        assert prompt() == "False|1|user:Hi"
        assert prompt(chat_template_kwargs={"tone": "dry"}) == "False|dry|user:Hi"
        assert prompt(reasoning_effort="high") == "True|1|user:Hi"


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("port: 0\nprot: 1", "line 2: there is no flag --prot"),
        ("port: 0\nport: 1", "set twice"),
        ("api-key:", "api-key is empty"),
        ("api-key: []", "api-key is empty"),
        ("offline: maybe", "true or false"),
        ("hf-overrides: &a {b: *a}", "over 1000 values"),
        ("- port", "should hold lines"),
    ],
)
def test_a_bad_config_file_is_refused(tmp_path, text, named):
    (config := tmp_path / "server.yaml").write_text(text)
    assert named in refusal("serve", "x", "--config", config)


def test_rows_of_messages_go_through_the_template(tiny, tmp_path):
    user, system = ({"role": role, "content": role[0]} for role in ("user", "system"))
    rows = [{"messages": [user]}, {"messages": [system, user]}, {"prompt": "plain"}]
    rows.append({"messages": [user], "chat_template_kwargs": {"tone": "dry"}})
    (file := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    flags = ("--chat-template", ECHO, "--system", "S", "--chat-template-kwargs", '{"tone": 1}')
    replies = run_json("generate", *tiny, "--input-file", file, "-n", 1, *flags)
    assert [bytes(reply["prompt_token_ids"]).decode() for reply in replies] == [
        "|1|system:S|user:u",
        "|1|system:s|user:u",
        "plain",
        "|dry|system:S|user:u",
    ]


def test_chats_own_commands_do_not_reach_the_model(scripted_model):
    printed = run("chat", scripted_model, stdin="/help\n/bye\n[count]\n")
    assert "/reset" in printed
    assert "one two" not in printed


@pytest.mark.filterwarnings("ignore:.*fork")
def test_pasted_lines_are_one_message(tmp_path):
    model = write_scripted_model(tmp_path)
    child, terminal = pty.fork()
    if child == 0:
        os.execve(PROGRAM, [PROGRAM, "chat", model], os.environ | {"TERM": "xterm"})

    def until(text):
        seen = b""
        while text not in seen:
            seen += os.read(terminal, 1)
        return seen

    until(b"> ")
    os.write(terminal, b"[markup]\r\r[count]\r")
    assert b"onerror" not in until(b"one two")
    until(b"> ")
    os.write(terminal, b"/hepl\r")
    until(b"there is no /hepl")
    until(b"> ")
    os.write(terminal, b"/bye\r")
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("command", COMMANDS.split())
def test_help_is_short_and_opens_with_examples(command):
    short = run(command, "--help")
    assert re.search(f"^  {command} ", run("help"), re.M)
    assert run("help", command) == short
    assert short.splitlines()[3].startswith(f"  chaski {command}")
    assert len(short.splitlines()) <= 24
    assert set(re.findall(r"--[a-z-]+", short)) <= set(
        re.findall(r"--[a-z-]+", run(command, "--help-all"))
    )


def test_bench_gives_one_rate_of_decoding_or_says_whose_each_is(tiny):
    command = ("bench", *tiny, "--perf", "--input-len", 8, "--output-len", 8, "--no-csv")
    alone = run(*command, "--num-prompts", 1)
    (rate,) = re.findall(r'"decode_throughput": "([\d.]+)', alone)
    assert f"Decode:  {rate} tokens/s," in alone
    assert "together (decode_throughput is for one)" in run(*command, "--num-prompts", 4)


def test_a_plan_agrees_with_its_command_and_its_page_leads_with_the_answer(tmp_path):
    limits = ("--request-rate", 50, "--max-ttft-ms", 500, "--max-tpot-ms", 40)
    flags = ("-m", "llama3.1-8b", "--device", "l40s", *limits, "--report", tmp_path / "p.html")
    text = run("plan", "serve", *flags)
    assert re.findall(r"(\d+) run at once", text) == re.findall(r"--max-num-seqs (\d+)", text)
    page = (tmp_path / "p.html").read_text()
    parts = ("cards, as", "<table", "--max-tpot-ms</dt><dd>40", "Memory on each", "against latency")
    places = [page.index(part) for part in parts]
    assert places == sorted(places)
    assert page.count("<canvas") == 2


def test_a_load_test_names_its_hardware(tiny, tmp_path):
    command = ("bench", *tiny, "--scenario", "offline", "--input-len", 4, "--output-len", 4)
    command += ("--num-prompts", 2, "--report", tmp_path / "load.html")
    assert "host processor" in run_json(*command)[0]["hardware"]
    run(*command, "--hardware", "Two <H100>s")
    assert "Hardware</dt><dd>Two &#60;H100&#62;s" in (tmp_path / "load.html").read_text()
