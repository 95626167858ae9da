"""`chaski plan`, against published figures, PyTorch and the engine itself."""

import csv
import io
import json
import re
import shlex

import peft
import program
import pytest
import torch
import transformers
from program import SIMULATED, launch, refusal, run, run_json
from reference import tiny_llama

SERVE = ("plan", "serve", "-m", "llama2-70b", "--quantization", "fp8", "--kv-cache-dtype", "fp8")
ORCA = ("--input-len", 220, "--output-len", 294)
LIMITS = ("--max-ttft-ms", 2000, "--max-tpot-ms", 200)
TRAIN = ("plan", "train", "--device", "ascend-910b")


def rows_of(reference_data, name):
    return list(csv.DictReader((reference_data / "data/sizing" / name).read_text().splitlines()))


def test_training_needs_no_more_cards_than_published(reference_data):
    for row in rows_of(reference_data, "training-cards.csv"):
        (plan,) = run_json(
            *TRAIN, "-m", row["model"], "--method", row["method"], "--cutoff-len", row["cutoff_len"]
        )
        assert plan["cards"] <= int(row["nodes"]) * int(row["cards_per_node"]), row
        assert sum(plan["bytes_per_card"].values()) <= 64 << 30
        assert plan["cards"] == 1 or sum(plan["too_small"]["bytes_per_card"].values()) > 64 << 30


def test_serving_needs_no_more_cards_than_published(reference_data):
    for row in rows_of(reference_data, "serving-cards.csv"):
        command = ("plan", "serve", "--device", "enflame-s60", "-m", row["model"])
        command += ("-c", row["max_model_len"], "--kv-cache-dtype", row["kv_cache"])
        command += ("--dtype", "bfloat16" if row["weights"] == "bfloat16" else "float16")
        command += ("--quantization", row["weights"]) if row["weights"][0] == "w" else ()
        (plan,) = run_json(*command)
        assert plan["cards"] <= int(row["cards"]), row
        assert plan["cards"] == 1 or "more than the" in refusal(
            *command, "--tp", plan["cards"] // 2
        )


def test_mlperf_throughput_is_within_30_percent_apart_from_the_known_misses(reference_data):
    misses = {}
    for row in rows_of(reference_data, "mlperf-v4.1-llama2-70b.csv"):
        if row["device"] in ("b200", "h100-nvl"):
            continue
        ranks = {"h100-sxm": 2, "h100-pcie": 2, "l40s": 4}.get(row["device"], 1)
        (plan,) = run_json(
            *SERVE,
            *ORCA,
            *LIMITS,
            "--device",
            row["device"],
            "--tp",
            ranks,
            "--dp",
            int(row["cards"]) // ranks,
        )
        for ours, theirs in (("output", "offline"), ("server", "server")):
            published = float(row[f"{theirs}_tokens_per_s"])
            error = abs(plan[f"{ours}_tokens_per_s"] / published - 1)
            if error > 0.3:
                misses[row["device"]] = max(error, misses.get(row["device"], 0))
    # docs/planner-accuracy.md reports it.
    assert misses == {"h100-pcie": pytest.approx(0.31, abs=0.005)}


def test_a_model_with_experts_holds_them_all_and_reads_those_that_a_step_touches():
    def plan_of(model, *flags):
        return run_json("plan", "serve", "-m", model, "--device", "h200", *ORCA, *flags)[0]

    sparse, dense = plan_of("qwen3-30b-a3b"), plan_of("qwen3-32b")
    assert sparse["bytes_per_card"]["weights"] == pytest.approx(2 * 30.5e9, rel=0.01)
    assert sparse["single_tokens_per_s"] > 3 * dense["single_tokens_per_s"]
    assert "experts_per_layer" not in dense
    pair = plan_of("qwen3-30b-a3b", "--max-num-seqs", 2)
    assert pair["experts_per_layer"] == pytest.approx(8 + 8 * 120 / 128)
    assert sparse["experts_per_layer"] == pytest.approx(128)

    text = run("plan", "serve", "-m", "gpt-oss-20b", "--device", "rtx-5090")
    assert "1 card" in text
    assert "does not run on CUDA" not in text


def saved_bytes(model, tokens, is_mixed):
    weights = {weight.untyped_storage().data_ptr() for weight in model.parameters()}
    saved = {}

    def keep(tensor):
        saved[tensor.untyped_storage().data_ptr()] = tensor
        return tensor

    ids = torch.randint(1000, (2, tokens // 2))
    with (
        torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor),
        torch.autocast("cpu", enabled=is_mixed),
    ):
        model(ids, labels=ids, use_cache=False)
    return sum(
        tensor.untyped_storage().nbytes()
        for address, tensor in saved.items()
        if address not in weights
    )


@pytest.mark.parametrize("recompute", ["none", "layers"])
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("targets", [None, "all", "q_proj,v_proj"])
def test_activations_are_what_pytorch_saves(tmp_path, targets, dtype, recompute):
    model = tiny_llama(
        vocab_size=1000,
        hidden_size=128,
        intermediate_size=352,
        num_hidden_layers=4,
        num_attention_heads=4,
    )
    model.to(getattr(torch, dtype)).train().config.save_pretrained(tmp_path)
    if recompute == "layers":
        model.gradient_checkpointing_enable({"use_reentrant": True})
    flags = ("--method", "full")
    if targets:
        model = peft.get_peft_model(
            model,
            peft.LoraConfig(
                target_modules="all-linear" if targets == "all" else targets.split(",")
            ),
        )
        flags = ("--lora-target", targets)
    (plan,) = run_json(
        *TRAIN,
        "-m",
        tmp_path,
        *flags,
        "--cutoff-len",
        256,
        "--batch-size",
        2,
        "--dtype",
        dtype,
        "--recompute",
        recompute,
    )
    real = saved_bytes(model, 512, is_mixed=bool(targets) and dtype == "bfloat16")
    print(f"{plan['bytes_per_card']['activations'] / real:.3f}")
    assert plan["bytes_per_card"]["activations"] == pytest.approx(real, rel=0.02)
    assert plan["trained_parameters"] == sum(
        weight.numel() for weight in model.parameters() if weight.requires_grad
    )


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("family", ["Llama", "Qwen3Moe"])
def test_a_qlora_base_is_what_bitsandbytes_holds(tmp_path, family, bits):
    experts = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 128}
    config = getattr(transformers, f"{family}Config")(
        vocab_size=1000,
        hidden_size=512,
        intermediate_size=1408,
        num_hidden_layers=2,
        num_attention_heads=8,
        **experts if family == "Qwen3Moe" else {},
    )
    transformers.AutoModelForCausalLM.from_config(config).bfloat16().save_pretrained(tmp_path)
    # These are LLaMA-Factory's settings.
    rounding = transformers.BitsAndBytesConfig(
        **{f"load_in_{bits}bit": True}, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True
    )
    base = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path, quantization_config=rounding, device_map="cpu"
    )
    (plan,) = run_json(*TRAIN, "-m", tmp_path, "--quantization-bit", bits)
    assert plan["bytes_per_card"]["weights"] - 2 * plan["trained_parameters"] == pytest.approx(
        sum(tensor.nbytes for tensor in base.state_dict().values()), rel=0.005
    )


def test_qlora_puts_a_70b_model_on_one_card():
    command = ("plan", "train", "-m", "llama3-70b", "--device", "h100-sxm", "--zero-stage", 0)
    assert "--quantization-bit 4" in refusal(*command)
    (plan,) = run_json(*command, "--quantization-bit", 4)
    assert plan["cards"] == 1
    # LLaMA-Factory's README estimates 48 GB.
    assert plan["peak_memory_bytes"] == pytest.approx(48e9, rel=0.15)


def test_the_engine_refuses_just_what_the_plan_does(tmp_path, monkeypatch):
    transformers.LlamaConfig(
        hidden_size=64,
        num_attention_heads=1,
        intermediate_size=64,
        vocab_size=256,
        max_position_embeddings=1 << 24,
        dtype="float16",
    ).save_pretrained(tmp_path)
    monkeypatch.setattr(program, "PROGRAM", SIMULATED)
    flags = ("-m", tmp_path, "-c", 1 << 24)
    planned = re.search(r"--max-model-len (\d+) would fit", refusal("plan", "serve", *flags))[1]
    assert f"lower --max-model-len to {planned}" in refusal(
        "generate", *flags, "--load-format", "dummy", "-p", "a"
    )


def test_a_rate_decides_the_replicas_and_limits_the_batch():
    command = (*SERVE, *ORCA, "--device", "h200", "--request-rate", 100, "--max-ttft-ms", 2000)
    (loose,), (tight,) = (run_json(*command, "--max-tpot-ms", limit) for limit in (200, 15))
    assert loose["cards"] < tight["cards"]
    assert tight["tensor_parallel_size"] > 1
    for plan in (loose, tight):
        assert (
            100
            <= plan["server_requests_per_s"]
            < 100 * plan["replicas"] / max(plan["replicas"] - 1, 0.1)
        )
    assert "--max-num-seqs" in tight["command"]
    assert "lone request" in refusal(*command, "--max-tpot-ms", 0.5)


def test_it_ends_with_a_command_and_keeps_names_as_text(tmp_path):
    folder = tmp_path / "=<b>it's|a $model"
    tiny_llama().half().config.save_pretrained(folder)
    command = ("plan", "serve", "-m", folder.name, "--device", "h100-sxm")
    assert shlex.split(run(*command, cwd=tmp_path).splitlines()[-1]) == [
        "chaski",
        "serve",
        "-m",
        folder.name,
        "--max-model-len",
        "256",
    ]
    command += ("--device", "Enflame S60")
    table = list(
        csv.DictReader(
            io.StringIO(run(*command, "--format", "csv", "--report", "page.html", cwd=tmp_path))
        )
    )
    assert [(row["model"], row["bound"] == "unknown") for row in table] == [
        (f"'{folder.name}", False),
        (f"'{folder.name}", True),
    ]
    assert r"=\<b\>it's\|a" in run(*command, "--format", "markdown", cwd=tmp_path)
    page = (tmp_path / "page.html").read_text()
    assert (page.count("<canvas"), page.count("<b>")) == (2, 0)


def test_a_users_device_may_leave_figures_unknown(tmp_path):
    path = tmp_path / "Cards.JSON"
    cards = {
        "known": {"memory_gib": 96, "bandwidth_tb_per_s": 1, "fp16_tflops": 100},
        "vague": {"memory_gib": 96, "bandwidth_tb_per_s": 1},
        "wee": {"memory_gib": 1},
    }
    path.write_text(json.dumps(cards, indent=1), encoding="utf-8-sig", newline="\r\n")
    known, vague, wee = run_json(*SERVE, "--device", path)
    assert vague["output_tokens_per_s"] is None
    assert vague["output_tokens_per_s_at_most"] > known["output_tokens_per_s"]
    assert "--quantization" in wee["problem"]
    path.write_text('{"a": {"memory_gb": 1}}')
    assert "memory_gib" in refusal(*SERVE, "--device", path)


def test_a_llama_factory_file_is_the_same_as_flags(tmp_path):
    recipe = tmp_path / "job.yaml"
    text = (
        "### model\nmodel_name_or_path: qwen2-72b\n\nfinetuning_type: lora\nlora_rank: 64\n"
        "lora_target: q_proj, v_proj\ncutoff_len: 4096 # long\nper_device_train_batch_size: 2\n"
        "deepspeed: examples/ds_z3_config.json\n"
    )
    recipe.write_text(
        text + "use_dora: false\nuse_galore: true\nquantization_bit: 4\n",
        encoding="utf-8-sig",
        newline="\r\n",
    )
    flags = (
        "-m",
        "qwen2-72b",
        "--lora-rank",
        64,
        "--lora-target",
        "q_proj,v_proj",
        "--cutoff-len",
        4096,
        "--batch-size",
        2,
        "--zero-stage",
        3,
        "--quantization-bit",
        4,
    )
    result = launch(*TRAIN, recipe)
    assert (result.stdout, re.findall(r"count what (\w+)", result.stderr)) == (
        run(*TRAIN, *flags),
        ["use_galore"],
    )
    assert "count what quantization_bit" in launch(*TRAIN, recipe, "--method", "full").stderr
    (tmp_path / "examples").mkdir()
    (tmp_path / "examples/ds_z3_config.json").write_text(
        '{"zero_optimization": {"stage": 3, "offload_param": {"device": "cpu"}}}'
    )
    assert run(*TRAIN, recipe) == run(*TRAIN, *flags, "--offload", "all")
    for wrong, named in (("4096", "line 7: cutoff_len"), ("lora\n", "finetuning_type")):
        recipe.write_text(text.replace(wrong, "freeze" + wrong))
        assert named in refusal(*TRAIN, recipe)


@pytest.mark.parametrize(
    ("command", "named"),
    [
        (
            ("plan", "serve", "-m", "Meta-Llama-3.1-8B-Instruct", "--device", "h200"),
            "nearest are llama3.1-8b",
        ),
        ((*SERVE, "--device", "4090"), "nearest are rtx-4090"),
        ((*SERVE, "--device", "h200", "--tp", 3), "use 1, 2, 4, 8"),
        ((*SERVE, "--device", "h200", "--input-len", 5000), "context"),
        ((*SERVE, "--device", "h200", "--efficiency", "link=2"), "link"),
        ((*SERVE, "--device", "h200", "--cutoff-len", 9), "--cutoff-len is not for"),
        ((*TRAIN, "-m", "llama3-70b", "--zero-stage", 2), "too much. Try --zero-stage 3"),
        ((*TRAIN, "-m", "yi-6b", "--lora-target", "qproj"), "q_proj"),
        ((*TRAIN, "-m", "yi-6b", "--quantization-bit", 3), "--quantization-bit"),
        ((*TRAIN, "-m", "yi-6b", "--quantization-bit", 4, "--method", "full"), "--method lora"),
        ((*TRAIN, "-m", "yi-6b", "--quantization-bit", 8, "--zero-stage", 3), "use 4 bits"),
    ],
)
def test_bad_input_is_refused_with_a_way_out(command, named):
    assert named in refusal(*command)
