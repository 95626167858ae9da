"""Data sets, prompts and job files are read as they are meant, or refused with the cause."""

import json
import re

import pytest
import torch
import transformers
from program import launch, refusal, run, run_json
from reference import SAMPLES, tiny_llama
from trained_tokenizers import VOCABULARY, like_llama3

TEMPLATE = (
    "{{ bos_token }}{{ tools | tojson if tools }}{% for m in messages %}[{{ m.role }}]\n"
    "{% if m.role == 'assistant' %}{% generation %}{{ m.content }}"
    "{{ m.tool_calls[0].function | tojson if m.tool_calls }}{{ eos_token }}{% endgeneration %}"
    "{% else %}{{ m.content }}{% endif %}{{ '\\n' }}{% endfor %}"
    "{{ '[assistant]\\n' if add_generation_prompt }}"
)
SYSTEM = "You answer in one short sentence."
TURNS = ["What is the capital of Peru?", "It is Lima, on the coast.", "And of Chile?", "Santiago."]
MESSAGES = [{"role": "system", "content": SYSTEM}] + [
    {"role": role, "content": turn}
    for role, turn in zip(["user", "assistant"] * 2, TURNS, strict=True)
]
SPOKEN = [
    {"from": who, "value": turn} for who, turn in zip(["human", "gpt"] * 2, TURNS, strict=True)
]
RECORDS = {
    "ShareGPT": {"conversations": [{"from": "system", "value": SYSTEM}, *SPOKEN]},
    "system column": {"id": 7, "system": SYSTEM, "conversations": SPOKEN},
    "OpenAI": {"messages": MESSAGES},
    "Alpaca": {
        "system": SYSTEM,
        "history": [TURNS[:2]],
        "instruction": TURNS[2],
        "input": "",
        "output": TURNS[3],
    },
}


@pytest.fixture(scope="module")
def llama():
    return tiny_llama(vocab_size=VOCABULARY)


@pytest.fixture(scope="module")
def model(llama, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    llama.save_pretrained(folder)
    like_llama3().save(str(folder / "tokenizer.json"))
    config = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


@pytest.fixture(scope="module")
def tokenizer(model):
    return transformers.PreTrainedTokenizerFast.from_pretrained(model)


def save(path, *records):
    """As Windows would, with an empty line."""
    is_list = path.suffix == ".json"
    text = json.dumps(records, indent=1) if is_list else "\n\n".join(map(json.dumps, records))
    path.write_text(text + "\n", encoding="utf-8-sig", newline="\r\n")
    return path


def bench(model, data, *flags):
    """The counts of tokens, and the saved records."""
    saved = data.with_name("saved.json")
    flags = ("--dataset", data, "--save-output", saved, "--perf", "--no-csv", *flags)
    counts = re.findall(r'"total_(\w+)": (\d+)', run("bench", "-m", model, *flags))
    return {name: int(count) for name, count in counts}, json.loads(saved.read_text())


@pytest.mark.parametrize(("form", "name"), [("ShareGPT", "d.json"), ("OpenAI", "d.jsonl")])
def test_bench_asks_the_users_question_after_the_system_turn(
    model, tokenizer, tmp_path, form, name
):
    data = save(tmp_path / name, RECORDS[form], {"conversations": SPOKEN[:1]})
    report, (saved,) = bench(model, data, "--template", "default", "--add-generation-prompt")
    prompt = tokenizer.apply_chat_template(MESSAGES[:2], add_generation_prompt=True)["input_ids"]
    assert (saved["system"], saved["conversations"][0]["value"]) == (SYSTEM, TURNS[0])
    assert report["input_tokens"] == len(prompt)
    assert report["output_tokens"] == len(tokenizer.encode(TURNS[1], add_special_tokens=False))


def test_bench_passes_over_a_greeting_and_keeps_the_system_turn_as_text(model, tokenizer, tmp_path):
    data = save(tmp_path / "d.json", {"system": SYSTEM, "conversations": SPOKEN[1:]})
    report, (saved,) = bench(model, data, "--output-len", 4)
    assert saved["conversations"][0]["value"] == TURNS[2]
    assert report["input_tokens"] == len(tokenizer.encode(f"{SYSTEM}\n\n{TURNS[2]}"))


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (
            '[{"conversations": [{"from": "narrator", "value": "Once"}]}]',
            'record 1: the role "narrator"',
        ),
        ('[{"conversations": [{"from": "human", "value": "a", "value": "b"}]}]', '"value" twice'),
        ('{"messages": []}\n{"mesages": []}', "line 2"),
    ],
)
def test_a_bad_record_is_named(model, tmp_path, text, named):
    (tmp_path / "d.json").write_text(text)
    assert named in refusal("bench", "-m", model, "--no-csv", "--dataset", tmp_path / "d.json")


def answers_loss(llama, tokenizer, messages, **options):
    """transformers' count of the assistant's tokens, and their perplexity."""
    chat = tokenizer.apply_chat_template(
        messages, return_assistant_tokens_mask=True, return_tensors="pt", **options
    )
    labels = chat["input_ids"].where(chat["assistant_masks"] == 1, -100)
    with torch.no_grad():
        loss = llama(chat["input_ids"], labels=labels).loss
    return chat["assistant_masks"].sum().item(), pytest.approx(loss.exp().item(), rel=1e-4)


def perplexity(model, file, *flags):
    (result,) = run_json(
        "eval", "perplexity", "-m", model, "-f", file, "--dtype", "float32", *flags
    )
    return result["tokens"], result["perplexity"]


@pytest.mark.parametrize("name", ["d.json", "d.jsonl", "d.txt"])
@pytest.mark.parametrize("form", RECORDS)
def test_chat_records_are_scored_on_their_answers(llama, model, tokenizer, tmp_path, form, name):
    data = save(tmp_path / name, RECORDS[form])
    assert perplexity(model, data) == answers_loss(llama, tokenizer, MESSAGES)


def test_a_call_of_a_tool_is_an_answer(llama, model, tokenizer, tmp_path):
    tool, call = (
        {"name": "map", "description": "Finds"},
        {"name": "map", "arguments": {"of": "Peru"}},
    )
    turns = [
        SPOKEN[0],
        {"from": "function_call", "value": json.dumps(call)},
        {"from": "observation", "value": "Lima"},
        SPOKEN[1],
    ]
    data = save(tmp_path / "d.json", {"conversations": turns, "tools": json.dumps([tool])})
    messages = [
        MESSAGES[1],
        {"role": "assistant", "content": "", "tool_calls": [{"function": call}]},
        {"role": "tool", "content": "Lima"},
        MESSAGES[2],
    ]
    tools = [{"type": "function", "function": tool}]
    assert perplexity(model, data) == answers_loss(llama, tokenizer, messages, tools=tools)


def test_a_template_that_rewrites_earlier_turns(llama, model, tokenizer, tmp_path):
    template = TEMPLATE.replace(
        "[{{ m.role }}]", "[{{ m.role }}{{ '!' if loop.last and m.role == 'user' }}]"
    )
    (tmp_path / "chat.jinja").write_text(template)
    data = save(tmp_path / "d.jsonl", RECORDS["OpenAI"])
    flags = ("--chat-template", tmp_path / "chat.jinja")
    assert perplexity(model, data, *flags) == answers_loss(
        llama, tokenizer, MESSAGES, chat_template=template
    )


def test_records_of_text_are_scored_as_their_text(model, tmp_path):
    (tmp_path / "plain.txt").write_text("\n\n".join(TURNS))
    data = save(tmp_path / "d.jsonl", *({"text": turn} for turn in TURNS))
    assert perplexity(model, data) == perplexity(model, tmp_path / "plain.txt")


@pytest.mark.parametrize(
    ("records", "flags", "named"),
    [
        ([{"question": "Why?", "answer": "So."}], (), "line 1"),
        ([{"messages": MESSAGES[:2]}], (), "no record"),
        ([RECORDS["OpenAI"], {"text": "More."}], (), "mixed"),
        (
            [RECORDS["OpenAI"], {"messages": [{"role": "narrator", "content": "Once"}]}],
            (),
            "line 3",
        ),
        ([RECORDS["OpenAI"]], ("--second-half",), "--second-half"),
    ],
)
def test_records_that_cannot_be_scored_are_refused(model, tmp_path, records, flags, named):
    data = save(tmp_path / "d.jsonl", *records)
    assert named in refusal("eval", "perplexity", "-m", model, "-f", data, *flags)


def test_calibration_takes_chat_records_through_the_template(tmp_path):
    source = tmp_path / "source"
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 4}
    tiny_llama(vocab_size=VOCABULARY, **sizes).save_pretrained(source)
    like_llama3().save(str(source / "tokenizer.json"))
    (source / "chat_template.jinja").write_text(
        "{% for m in messages %}{{ m.role }}: {{ m.content }}{% endfor %}"
    )
    text = next(iter(SAMPLES.values()))
    save(tmp_path / "chat.json", {"conversations": [{"from": "human", "value": text}]})
    (tmp_path / "plain.txt").write_text(f"user: {text}")

    def weights(name):
        flags = ("-f", tmp_path / name, "--calibration-length", 32, "--calibration-samples", 4)
        run(
            "convert", "-m", source, "--quantization", "gptq", *flags, "-o", tmp_path / f"of {name}"
        )
        return (tmp_path / f"of {name}/model.safetensors").read_bytes()

    assert weights("chat.json") == weights("plain.txt")


def test_a_lines_fields_take_the_place_of_flags(model, tmp_path):
    sampled = {"temperature": 1.5, "seed": 3, "top_k": 50}
    lines = [
        {"prompt": "The", "max_tokens": 2},
        {"prompt": "The", "id": 5},
        {"prompt": "The"} | sampled,
    ]
    command = ("generate", "-m", model, "-n", 6, "--ignore-eos")
    result = launch(*command, "--json", "--input-file", save(tmp_path / "in.jsonl", *lines))
    short, plain, drawn = (json.loads(line)["token_ids"] for line in result.stdout.splitlines())
    assert (len(plain), short) == (6, plain[:2])
    (flagged,) = run_json(*command, "-p", "The", "--temperature", 1.5, "--seed", 3, "--top-k", 50)
    assert plain != drawn == flagged["token_ids"]
    assert "not used: id\n" in result.stderr


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ('{"prompt": "a", "n": 2}', '"n"; give --replies'),
        ('{"prompt": "a", "max_new_tokens": 2}', '"max_tokens"'),
        ('{"prompt": "a", "top_p": 7}', "line 1: top_p"),
        ('{"prompt": "a", "prompt": "b"}', '"prompt" twice'),
    ],
)
def test_a_field_that_a_line_cannot_have_is_named(model, line, named):
    assert named in refusal("generate", "-m", model, "--input-file", "/dev/stdin", stdin=line)


JOB = "model_name_or_path: qwen2-7b\ncutoff_len: 512\n"
TRAIN = ("plan", "train", "job.yaml", "--device", "card.json")


@pytest.fixture
def job(tmp_path):
    (tmp_path / "job.yaml").write_text(JOB + "deepspeed: zero.json\n")
    (tmp_path / "zero.json").write_text('{"zero_optimization": {"stage": 2}}')
    (tmp_path / "card.json").write_text('{"card": {"memory_gib": 80}}')
    return tmp_path


@pytest.mark.parametrize(
    ("name", "text", "named"),
    [
        ("job.yaml", JOB + "cutoff_len: 8192\n", "line 3: cutoff_len is set on line 2"),
        ("job.yaml", JOB + "lora_rnak: 64\n", "lora_rnak is not known; did you mean lora_rank"),
        ("job.yaml", JOB + "Finetuning-Type: full\n", "finetuning_type"),
        ("job.yaml", JOB + "<<: {lora_rank: 64}\n", "line 3: the merge key"),
        ("job.yaml", JOB + "---\nlora_rank: 64\n", "second job"),
        ("zero.json", '{"zero_optimisation": {"stage": 3}}', "zero_optimisation"),
        (
            "zero.json",
            '{"zero_optimization": {"stage": 3, "offload_params": {}}}',
            "offload_params",
        ),
        ("zero.json", '{"zero_optimization": {"stage": 3, "stage": 2}}', '"stage" twice'),
        ("card.json", '{"card": {"memory_gib": 24, "memory_gib": 80}}', '"memory_gib" twice'),
        ("card.json", '{"card": {"memory_gib": 80, "fp16_tflop": 9}}', "fp16_tflop"),
    ],
)
def test_a_repeated_or_misspelt_key_is_named(job, name, text, named):
    (job / name).write_text(text)
    assert named in refusal(*TRAIN, cwd=job)


def test_keys_that_the_plan_does_not_read_are_named(job):
    plain = run(*TRAIN, cwd=job)
    with (job / "job.yaml").open("a") as file:
        file.write("lora_alpha: 16\nlocal_rank: 0\nsequence_length: 9\n---\n")
    result = launch(*TRAIN, cwd=job)
    assert result.stdout == plain
    assert "local_rank, lora_alpha, sequence_length" in result.stderr


def test_mmlu_answers_are_not_resumed_with_another_adapter(model, tmp_path):
    for part in ("dev", "test"):
        (tmp_path / part).mkdir()
        (tmp_path / part / f"anatomy_{part}.csv").write_text("Which?,a,b,c,d,A\n")
    command = (
        "eval",
        "mmlu",
        "-m",
        model,
        "--data",
        tmp_path,
        "--shots",
        0,
        "-o",
        tmp_path / "a.jsonl",
    )
    run(*command)
    assert "holds answers for lora" in refusal(*command, "--lora", tmp_path)
