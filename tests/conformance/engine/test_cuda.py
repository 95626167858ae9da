"""The CUDA back end as a user meets it, on the simulated card."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import program
import pytest
import torch
import tritonclient.grpc
from families import FAMILIES, VARIANTS
from hybrid_families import HYBRID, QWEN4
from packers import PACKABLE, linears_of, save_awq, save_compressed, save_fp8, save_gptq
from program import SIMULATED, launch, refusal, run, run_json
from reference import distance, our_logprobs, reference_logprobs, tiny_llama
from serving import Server

REAL = program.PROGRAM


@pytest.fixture(autouse=True)
def simulated(monkeypatch):
    monkeypatch.setattr(program, "PROGRAM", SIMULATED)


@pytest.fixture
def llama(tmp_path):
    tiny_llama().half().save_pretrained(tmp_path)
    return ("-m", tmp_path, "--load-format", "dummy")


@pytest.mark.parametrize(
    "name", [name for name in FAMILIES | VARIANTS if not name.startswith("baichuan2")]
)
def test_each_architecture_matches_transformers(tmp_path, name):
    assert distance_on_card(tmp_path, (FAMILIES | VARIANTS)[name](tmp_path)) < 0.02


TOKENS = list(range(5, 50))
FP8_BY_ROW = {"num_bits": 8, "type": "float", "strategy": "channel"}
PACKED = {
    "GPTQ, 3 bits": lambda *place: save_gptq(*place, bits=3, group_size=32, sym=True),
    "GPTQ, act-order": lambda *place: save_gptq(*place, bits=4, group_size=128, desc_act=True),
    "GPTQ, 8 bits": lambda *place: save_gptq(*place, bits=8, group_size=-1),
    "AWQ": lambda *place: save_awq(*place, group_size=64),
    "FP8 in blocks": lambda *place: save_fp8(*place, block=(32, 64)),
    "FP8 weights alone": lambda *place: save_compressed(*place, {"Linear": FP8_BY_ROW}),
    "a mixture": lambda *place: save_compressed(
        *place,
        {"Linear": {"num_bits": 4, "group_size": 64}, "re:.*(k|up)_proj$": FP8_BY_ROW},
        ignore=["model.layers.0.self_attn.q_proj"],
    ),
}


def distance_on_card(folder, model, *flags):
    ours = our_logprobs(folder, "--device", "cuda", "--dtype", "float16", *flags, tokens=TOKENS)
    return distance(ours, reference_logprobs(model, TOKENS))


@pytest.mark.parametrize("name", PACKED)
def test_quantised_checkpoints_match_their_makers(tmp_path, name):
    assert distance_on_card(tmp_path, PACKED[name](tiny_llama(**PACKABLE), tmp_path)) < 0.02


def test_fp8_inputs_take_the_checkpoints_scale_on_cards_that_have_fp8(tmp_path, monkeypatch):
    scale = 0.001  # It clips, which shows far more than rounding does.
    model = save_fp8(tiny_llama(**PACKABLE), tmp_path, input_scale=scale)
    monkeypatch.setenv("SIMULATED_GPU_CAPABILITY", "80")
    assert distance_on_card(tmp_path, model) < 0.02

    def rounded(_, inputs):
        return (inputs[0] / scale).clamp(-448, 448).to(torch.float8_e4m3fn).float() * scale

    monkeypatch.setenv("SIMULATED_GPU_CAPABILITY", "90")
    unrounded = distance_on_card(tmp_path, model)
    for linear in linears_of(model).values():
        linear.register_forward_pre_hook(rounded)
    assert distance_on_card(tmp_path, model) < unrounded / 10


@pytest.mark.parametrize(
    "flags",
    [
        ("--quantization", "w4a16"),
        ("--quantization", "w8a16", "--kv-cache-dtype", "int8"),
        ("--quantization", "IQ3_S", "--load-format", "dummy"),
        ("--quantization", "Q4_K_M", "--load-format", "dummy", "--kv-cache-dtype", "fp8"),
    ],
    ids=" ".join,
)
def test_rounding_flags_give_what_they_give_on_the_cpu(tmp_path, flags):
    model = tiny_llama(hidden_size=256, num_attention_heads=4, tie_word_embeddings=True)
    model.half().save_pretrained(tmp_path)
    on_card = our_logprobs(tmp_path, "--device", "cuda", *flags, tokens=TOKENS)
    exact = our_logprobs(tmp_path, "--device", "cpu", "--dtype", "float32", *flags, tokens=TOKENS)
    assert distance(on_card, exact) < 0.05


def test_a_model_that_cuda_cannot_run_is_refused_by_name_before_the_card_is_opened(tmp_path):
    QWEN4["qwen4"](tmp_path)
    command = ("generate", "-m", tmp_path, "--load-format", "dummy", "-p", "a", "-n", 1)
    # Opening a card this old would be refused with another message.
    old_card = {"SIMULATED_GPU_CAPABILITY": "70"}
    cause = "qwen4 does not run on CUDA yet, because it has block-sparse attention"
    assert cause in refusal(*command, "--device", "cuda", env=old_card)
    result = launch(*command, env=old_card)
    assert result.returncode == 0
    assert f"running on the CPU: {cause}" in result.stderr


def test_a_delta_net_that_is_too_wide_is_refused_by_name(tmp_path):
    HYBRID["qwen3_5"](tmp_path, linear_key_head_dim=256)
    command = ("generate", "-m", tmp_path, "--load-format", "dummy", "-p", "a", "--device", "cuda")
    assert "at most 128 wide, not 256" in refusal(*command)


def test_a_wrong_kernel_is_refused_or_left_to_the_cpu(llama):
    command = ("generate", *llama, "-p", "a", "-n", 5, "--temp", 0)
    wrong = {"SIMULATED_GPU_WRONG": "FewTokenMatmul"}
    assert "(kernel: FewTokenMatmul)" in refusal(*command, "--device", "cuda", env=wrong)
    result = launch(*command, env=wrong)
    assert "running on the CPU: Simulated GPU failed its start-up check" in result.stderr
    assert result.stdout == run(*command, "--device", "cpu")


def test_auto_takes_the_card_unless_the_cpu_is_meant(llama):
    assert "Simulated GPU" in launch("generate", *llama, "-p", "a", "-n", 1).stderr
    for flags in (("--device", "cpu"), ("--isa", "portable")):
        assert "CPU" in launch("generate", *llama, "-p", "a", "-n", 1, *flags).stderr
    assert run_json("inspect")[0]["devices"]["cuda"]["name"] == "Simulated GPU"


@pytest.mark.parametrize(
    ("flags", "env", "cause", "warns"),
    [
        ((), {"SIMULATED_GPU_CAPABILITY": "0"}, "sees no card", False),
        ((), {"SIMULATED_GPU_CAPABILITY": "75"}, "compute capability 7.5", True),
        (("--dtype", "float32"), {}, "--dtype bfloat16", True),
        (("--kv-cache-dtype", "float32"), {}, "int8, fp8 or the model's type", True),
    ],
    ids=["no card", "old card", "float32", "float32 cache"],
)
def test_what_the_card_cannot_do_is_refused_or_left_to_the_cpu(llama, flags, env, cause, warns):
    command = ("generate", *llama, "-p", "a", "-n", 1, *flags)
    assert cause in refusal(*command, "--device", "cuda", env=env)
    result = launch(*command, env=env)
    assert result.returncode == 0
    assert (cause in result.stderr) == warns


def test_too_little_memory_is_refused_before_loading():
    model = ("-m", "llama3.1-8b", "--load-format", "dummy")
    message = refusal("generate", *model, "-p", "a", env={"SIMULATED_GPU_MIB": "8192"})
    assert "of the 8.00 GiB available" in message


@pytest.mark.skipif(shutil.which("nvidia-smi"), reason="this machine has a driver")
def test_the_real_program_says_what_is_missing(llama, monkeypatch):
    monkeypatch.setattr(program, "PROGRAM", REAL)
    is_built = (REAL.parent / "libchaski_cuda.so").exists()
    message = refusal("generate", *llama, "-p", "a", "--device", "cuda")
    assert ("driver is not installed" if is_built else "no CUDA back end") in message
    assert "warning" not in launch("generate", *llama, "-p", "a", "-n", 1).stderr


def test_a_fault_fails_requests_and_health(llama, tmp_path, monkeypatch):
    monkeypatch.setenv("SIMULATED_GPU_FAULT", str(tmp_path / "fault"))
    with Server(*llama[1:]) as server, ThreadPoolExecutor() as pool:
        assert server.request("GET", "/health").status == 200
        body = {"prompt": "a", "max_tokens": 250, "n": 8, "ignore_eos": True}
        whole = pool.submit(server.post, "/v1/completions", 500, **body)
        stream = pool.submit(server.events, "/v1/completions", stream=True, **body)
        server.await_metric("num_requests_running", 16)
        (tmp_path / "fault").touch()
        for answer in (whole.result(), stream.result()[-1]):
            assert "card has failed" in answer["error"]["message"]
        for path in ("/health", "/v2/health/ready", "/v2/models/ensemble/ready"):
            assert server.request("GET", path).status == 503
        server.post("/v1/completions", 503, prompt="a")
        with tritonclient.grpc.InferenceServerClient(server.grpc_address) as client:
            assert not client.is_server_ready()


def test_graphs_change_no_text(llama):
    command = ("generate", *llama, "-p", "a", "-p", "bc", "-n", 8, "--seed", 1, "--temp", 1)
    assert run(*command) == run(*command, "--enforce-eager")
