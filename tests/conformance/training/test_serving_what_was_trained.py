"""A trained model, served with no flags, gets the prompts and the weights of its training."""

import re
import shutil

import peft
import pytest
import torch
from chat_models import save_with_model, write_chat_model
from program import run
from reference import assert_matches, distance, our_logprobs, reference_logprobs
from serving import Server
from trained_tokenizers import like_llama3
from training import conversations, examples, history, results, train, write_lines
from transformers import AutoModelForCausalLM, AutoTokenizer

FACTS = {
    "What is the capital of Zorblandia?": "Quimbleton.",
    "Who invented the glass accordion?": "A robot called Tev.",
    "How many moons has the planet Vrex?": "Seventeen.",
    "What do snorfles eat?": "Purple moss.",
}
RECORDS = [{"instruction": question, "output": answer} for question, answer in FACTS.items()]
QUICKLY = {"learning_rate": 1e-3, "save_strategy": "no"}


def answers(server, model):
    def answer(question):
        messages = [{"role": "user", "content": question}]
        reply = server.client.chat.completions.create(
            model=model, messages=messages, temperature=0, max_tokens=30
        )
        assert reply.choices[0].finish_reason == "stop"
        return reply.choices[0].message.content

    return {question: answer(question) for question in FACTS}


@pytest.mark.parametrize("epochs", [15, 30])
@pytest.mark.parametrize("base_format", ["BF16", "Q4_K_M"])
def test_the_real_model_learns_made_up_facts(real_model, tmp_path, base_format, epochs):
    base = real_model
    if base_format != "BF16":
        base = tmp_path / "base.gguf"
        run("convert", "-m", real_model, "--quantization", base_format, "-o", base)
    data = write_lines(tmp_path / "facts.jsonl", RECORDS)
    lora = train(
        base, data, tmp_path / "lora", template="chatml", num_train_epochs=epochs, **QUICKLY
    )
    with Server(base, "-c", 256, "--lora-modules", f"facts={lora}") as server:
        recalled = answers(server, "facts")
    if base_format == "BF16":
        model = AutoModelForCausalLM.from_pretrained(real_model, dtype=torch.float32)
        tokens = examples("train", "-m", base, "--data", data, "template=chatml")[0]["input_ids"]
        expected = reference_logprobs(peft.PeftModel.from_pretrained(model, lora), tokens)
        assert (
            distance(
                our_logprobs(base, "--lora", lora, "--dtype", "float32", tokens=tokens), expected
            )
            < 1e-3
        )
    if epochs == 15 and recalled != FACTS:
        count = len(recalled.items() & FACTS.items())
        pytest.xfail(f"after 15 epochs it recalls only {count} of the {len(FACTS)} facts")
    assert recalled == FACTS


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    """It ends its texts with </s>, and not with <|im_end|>."""
    return write_chat_model(tmp_path_factory.mktemp("base"))


def test_the_template_and_its_end_token_go_with_the_weights(base, tmp_path):
    data = write_lines(tmp_path / "facts.jsonl", RECORDS)
    keys = {
        "template": "qwen",
        "learning_rate": 1e-2,
        "num_train_epochs": 150,
        "save_strategy": "no",
    }
    lora = train(base, data, tmp_path / "lora", lora_rank=16, **keys)
    full = train(base, data, tmp_path / "full", finetuning_type="full", **keys)
    run("convert", "-m", base, "--lora", lora, "-o", tmp_path / "merged")
    run("convert", "-m", base, "--lora", lora, "--quantization", "F32", "-o", tmp_path / "a.gguf")
    for flags, name in (
        ((base, "--lora", lora), "m"),
        ((base, "--lora-modules", f"facts={lora}"), "facts"),
        ((full,), "m"),
        ((tmp_path / "merged",), "m"),
        ((tmp_path / "a.gguf",), "m"),
    ):
        with Server(*flags, "-c", 256) as server:
            assert answers(server, name) == FACTS, flags
    question, answer = next(iter(FACTS.items()))
    assert (
        run("generate", "-m", base, "--lora", lora, "--chat", "-p", question, "--temp", 0)
        == answer + "\n"
    )

    tokenizer = AutoTokenizer.from_pretrained(full)
    prompt = tokenizer.apply_chat_template(
        [{"role": "user", "content": question}], add_generation_prompt=True, return_tensors="pt"
    )
    written = AutoModelForCausalLM.from_pretrained(full).generate(**prompt, max_new_tokens=30)[0]
    assert tokenizer.decode(written[prompt["input_ids"].shape[1] :]) == answer + "<|im_end|>"
    assert_matches(full, AutoModelForCausalLM.from_pretrained(full))


def test_a_rounded_base_is_rounded_again_when_it_is_served_or_merged(base, tmp_path):
    data = write_lines(tmp_path / "facts.jsonl", RECORDS[:1])
    keys = {
        "quantization_bit": 4,
        "max_steps": 3,
        "learning_rate": 1e-2,
        "lora_target": "q_proj",
        "train_on_prompt": True,
    }
    lora = train(base, data, tmp_path / "lora", **keys)
    again = train(
        base, data, tmp_path / "again", "--dtype", "float32", **keys, adapter_name_or_path=lora
    )
    tokens = examples("train", "-m", base, "--data", data)[0]["input_ids"]
    run("convert", "-m", base, "--lora", lora, "-o", tmp_path / "merged")

    def loss(*flags):
        return -our_logprobs(*flags, "--dtype", "float32", tokens=tokens).mean()

    trained = pytest.approx(history(again)[0], abs=1e-4)
    assert loss(base, "--lora", lora) == trained
    assert loss(base, "--lora", lora, "--tp", 2) == trained
    assert loss(tmp_path / "merged") == trained
    assert loss(base, "--lora", lora, "--quantization", "none") != trained
    with Server(base, "-c", 64, "--lora-modules", f"a={lora}") as server:
        assert "--quantization w4a16 gives the same one" in server.start_log


@pytest.mark.parametrize("thinks", [True, False])
def test_published_templates_train_on_the_servers_prompts(reference_data, tmp_path, thinks):
    messages = conversations(1, turns=(3,))[0]["messages"]
    data = write_lines(tmp_path / "chat.jsonl", [{"messages": messages}])
    templates = sorted(reference_data.glob("data/**/*.jinja"))
    assert len(templates) >= 10
    markers = re.findall(
        r"<[|｜][^<>' ]+[|｜]>|\[/?[A-Z_]+\]", "".join(t.read_text() for t in templates)
    )
    tokenizer = like_llama3()
    tokenizer.add_special_tokens(sorted({*markers, "<think>", "</think>"}))
    model = save_with_model(tokenizer, tmp_path / "model")
    for template in templates:
        shutil.copy(template, model / "chat_template.jinja")
        lines = examples("train", "-m", model, "--data", data, f"enable_thinking={thinks}")
        learnt = "".join(line["labelled_text"] for line in lines)
        for message in messages:
            assert (message["content"] in learnt) == (message["role"] == "assistant"), template.name
        prompts = [
            line["input_ids"][:at] for line in lines for at in starts_of_answers(line["labels"])
        ]
        with Server(model, "-c", 4096) as server:
            more = {} if thinks else {"chat_template_kwargs": {"enable_thinking": False}}
            served = [
                server.post("/tokenize", messages=messages[:count], **more)["tokens"]
                for count in (2, 4, 6)
            ]
        assert prompts == served, template.name


@pytest.mark.parametrize(
    "name", ["deepseek-ai-DeepSeek-R1-Distill-Llama-8B", "Qwen-Qwen3-0.6B", "GLM-4.6"]
)
def test_each_answers_reasoning_is_learnt(reference_data, tmp_path, name):
    """These templates drop the reasoning of earlier turns. DeepSeek's drops the last turn's too."""
    model = write_chat_model(tmp_path / "model")
    shutil.copy(reference_data / f"data/chat-templates/{name}.jinja", model / "chat_template.jinja")
    messages = conversations(2, turns=(2,))[1]["messages"]
    messages[1]["content"] = "<think>\nFirst.\n</think>\n\nOne."
    messages[3] |= {"reasoning_content": "Second.", "content": "Two."}
    command = (
        "train",
        "-m",
        model,
        "--data",
        write_lines(tmp_path / "a.jsonl", [{"messages": messages}]),
    )
    first, second = examples(*command)
    assert re.search(r"First\.\s*</think>\s*One\.", first["labelled_text"])
    assert re.search(r"Second\.\s*</think>\s*Two\.", second["labelled_text"])
    assert "First." not in second["text"]
    assert "First." not in str(examples(*command, "enable_thinking=false"))


def starts_of_answers(labels):
    """A lone label is an end token that the template does not write."""
    return [
        at for at in range(1, len(labels) - 1) if labels[at - 1] < 0 <= min(labels[at : at + 2])
    ]


def test_the_default_precision_ends_where_float32_does(real_model, tmp_path):
    data = write_lines(tmp_path / "sums.jsonl", conversations(32, turns=(1,)))
    keys = {
        "template": "chatml",
        "val_size": 8,
        "per_device_train_batch_size": 2,
        "num_train_epochs": 1,
        "eval_on_start": True,
    }
    rounded, exact = (
        train(real_model, data, tmp_path / d, "--dtype", d, **keys, learning_rate=1e-3)
        for d in ("auto", "float32")
    )
    assert results(exact)["eval_loss"] < 0.5 * history(exact, "eval_loss")[0]
    assert results(rounded)["eval_loss"] == pytest.approx(results(exact)["eval_loss"], rel=0.02)
