"""A model that ranks share gives the answers of one process."""

import json
import shlex
import shutil

import program
import pytest
from families import FAMILIES, VARIANTS
from gguf_files import TYPES, write_llama
from packers import save_awq, save_compressed, save_fp8, save_gptq, write_scales
from program import SIMULATED, launch, refusal, run, run_json
from reference import TOKENS, distance, our_logprobs, reference_logprobs, tiny_llama

FLOAT32 = ("--dtype", "float32")
FEW_TOKENS = TOKENS[:36]
# Four ranks outnumber the KV heads, and cut through groups and tiles.
PACKABLE = {"hidden_size": 384, "intermediate_size": 640, "num_attention_heads": 12}
FP8_BY_ROW = {"num_bits": 8, "type": "float", "strategy": "channel"}
PACKED = {
    "GPTQ, 2 bits": lambda *place: save_gptq(*place, bits=2, group_size=64),
    "GPTQ, 3 bits": lambda *place: save_gptq(*place, bits=3, group_size=32, sym=True),
    "GPTQ, act-order": lambda *place: save_gptq(*place, bits=4, group_size=128, desc_act=True),
    "GPTQ, 8 bits": lambda *place: save_gptq(*place, bits=8, group_size=-1),
    "AWQ": lambda *place: save_awq(*place, group_size=128),
    "FP8": save_fp8,
    "FP8 in blocks": lambda *place: save_fp8(*place, block=(64, 128)),
    "a mixture": lambda *place: save_compressed(
        *place,
        {"Linear": {"num_bits": 4, "group_size": 64}, "re:.*(k|up)_proj$": FP8_BY_ROW},
        ignore=["model.layers.0.self_attn.q_proj"],
    ),
}


def assert_ranks_agree(model, *flags, bound=1e-4):
    alone = our_logprobs(model, *flags)
    for ranks in (2, 4):
        assert distance(our_logprobs(model, *flags, "--tp", ranks), alone) < bound


@pytest.mark.parametrize("name", FAMILIES | VARIANTS)
def test_each_architecture(tmp_path, name):
    (FAMILIES | VARIANTS)[name](tmp_path, hidden_size=144, num_attention_heads=12)
    assert_ranks_agree(tmp_path, *FLOAT32)


@pytest.mark.parametrize("kind", TYPES, ids=lambda kind: kind.name)
def test_each_gguf_type(tmp_path, kind):
    write_llama(tmp_path / "model.gguf", [kind])
    assert_ranks_agree(tmp_path / "model.gguf", *FLOAT32)


@pytest.mark.parametrize("name", PACKED)
def test_each_packed_format(tmp_path, name):
    PACKED[name](tiny_llama(**PACKABLE), tmp_path)
    assert_ranks_agree(tmp_path, *FLOAT32)
    assert_ranks_agree(tmp_path, bound=0.1)


@pytest.mark.parametrize(
    ("flags", "bound"),
    [
        (("--quantization", "w4a16"), 1e-4),
        (("--quantization", "w8a16"), 1e-4),
        (("--quantization", "fp8"), 1e-4),
        (("--quantization", "Q4_K_M", "--load-format", "dummy"), 1e-4),
        # A value on the edge of a code may round either way.
        (("--kv-cache-dtype", "int8"), 0.01),
        (("--kv-cache-dtype", "fp8"), 0.03),
    ],
    ids=str,
)
def test_rounding_at_load_and_in_the_cache(tmp_path, flags, bound):
    tiny_llama(hidden_size=256, num_attention_heads=4).half().save_pretrained(tmp_path)
    assert_ranks_agree(tmp_path, *FLOAT32, *flags, bound=bound)


@pytest.mark.parametrize("ranks", [2, 4])
def test_a_reply_has_the_same_bits_in_any_batch(tmp_path, ranks):
    save_gptq(tiny_llama(**PACKABLE), tmp_path, bits=4, group_size=32, desc_act=True)
    lines = [json.dumps({"prompt_token_ids": TOKENS[i : 20 * i + 3]}) for i in range(8)]
    command = ("generate", "-m", tmp_path, "--tp", ranks, "--input-file", "/dev/stdin")
    command += ("-n", 6, "--logprobs", "--temp", 0)

    def scores(*flags):
        replies = run_json(*command, *flags, stdin="\n".join(lines))
        return [(reply["token_ids"], reply["token_logprobs"]) for reply in replies]

    together = scores()
    assert len(together) == len(lines)
    assert scores("--max-num-seqs", 1) == together
    assert scores("--max-num-seqs", 3, "--max-num-batched-tokens", 7, "-t", 2) == together


def test_a_size_that_does_not_divide_is_refused_with_those_that_do(tmp_path):
    tiny_llama(**PACKABLE).save_pretrained(tmp_path)
    for size in (3, 5, 24):
        message = refusal("generate", "-m", tmp_path, "-p", "a", "--tp", size)
        assert "use 1, 2, 4, 6, 12" in message


def test_one_host_needs_only_the_program_under_any_name(tmp_path, monkeypatch):
    tiny_llama().save_pretrained(tmp_path)
    monkeypatch.setattr(program, "PROGRAM", shutil.copy(program.PROGRAM, tmp_path / "renamed"))
    command = (
        "generate",
        "-m",
        tmp_path,
        "--load-format",
        "dummy",
        "-p",
        "a",
        "-n",
        4,
        "--temp",
        0,
    )
    assert run(*command, "--tp", 2, env={"PATH": ""}) == run(*command)
    as_under_mpirun = {"OMPI_COMM_WORLD_SIZE": "2", "OMPI_COMM_WORLD_RANK": "0"}
    assert "apt install openmpi-bin" in refusal(*command, "--tp", 2, env=as_under_mpirun)


class TestOnSimulatedCards:
    @pytest.fixture(autouse=True)
    def simulated(self, monkeypatch):
        monkeypatch.setattr(program, "PROGRAM", SIMULATED)

    def assert_matches(self, folder, model, *flags, bound=0.02):
        for ranks in (2, 4):
            on_cards = ("--device", "cuda", "--dtype", "float16", "--tp", ranks, *flags)
            ours = our_logprobs(folder, *on_cards, tokens=FEW_TOKENS)
            assert distance(ours, reference_logprobs(model, FEW_TOKENS)) < bound

    @pytest.mark.parametrize("name", ["qwen2", "glm4", "bloom", "falcon 7B", "falcon 40B"])
    def test_architectures(self, tmp_path, name):
        model = FAMILIES[name](tmp_path, hidden_size=144, num_attention_heads=12)
        self.assert_matches(tmp_path, model)

    @pytest.mark.parametrize("name", ["GPTQ, act-order", "AWQ", "FP8 in blocks", "a mixture"])
    def test_packed_formats(self, tmp_path, name):
        self.assert_matches(tmp_path, PACKED[name](tiny_llama(**PACKABLE), tmp_path))

    @pytest.mark.parametrize("kind", ["w8a16", "fp8"])
    def test_rounding_at_load_and_in_the_cache(self, tmp_path, kind):
        model = tiny_llama(hidden_size=256, num_attention_heads=4)
        model.save_pretrained(tmp_path)
        flags = ("--quantization", kind, "--kv-cache-dtype", "int8")
        on_one = our_logprobs(
            tmp_path, "--device", "cuda", "--dtype", "float16", *flags, tokens=FEW_TOKENS
        )
        error = distance(on_one, reference_logprobs(model, FEW_TOKENS))
        self.assert_matches(tmp_path, model, *flags, bound=2 * error)

    def test_graphs_and_drawn_weights_give_the_text_of_one_card(self, tmp_path):
        tiny_llama().half().save_pretrained(tmp_path)
        command = ("generate", "-m", tmp_path, "--load-format", "dummy", "--device", "cuda")
        command += ("-p", "a", "-p", "bc", "-n", 8, "--seed", 1, "--temp", 1)
        assert run(*command, "--tp", 2) == run(*command, "--tp", 2, "--enforce-eager")
        assert run(*command, "--tp", 2) == run(*command)

    def test_more_ranks_than_cards_are_refused(self, tmp_path):
        tiny_llama().half().save_pretrained(tmp_path)
        command = ("generate", "-m", tmp_path, "--load-format", "dummy", "-p", "a", "--tp", 2)
        assert "need a GPU each, and it has 1" in refusal(
            *command, env={"SIMULATED_GPU_COUNT": "1"}
        )


def test_the_published_benchmark_commands_run(tmp_path, reference_data, real_model):
    sizes = {"hidden_size": 128, "intermediate_size": 128, "num_attention_heads": 8}
    sizes |= {"vocab_size": 49152, "max_position_embeddings": 32768}
    tiny_llama(**sizes).save_pretrained(tmp_path / "floats")
    (tmp_path / "gptq").mkdir()
    save_gptq(tiny_llama(**sizes), tmp_path / "gptq", bits=4, group_size=32)
    for folder in ("floats", "gptq"):
        for file in real_model.glob("tokenizer*"):
            shutil.copy(file, tmp_path / folder)
    scales = write_scales(tmp_path / "scales.json", {"0": {"0": 0.02, "1": 0.02}})

    lines = (reference_data / "data/benchmark-commands.txt").read_text().splitlines()
    assert len(lines) == 44
    for line in lines:
        folder = tmp_path / ("gptq" if "gptq" in line else "floats")
        words = [
            f"{word.split('=')[0]}={folder}" if "=MODELS/" in word else word
            for word in shlex.split(line.replace("KV_SCALES", str(scales)))
        ]
        result = launch("bench", *words, "--output-len=3", "--json")
        assert result.returncode == 0, f"{line}\n{result.stderr}"
        assert json.loads(result.stdout)["output_tokens_per_s"] > 0
        assert result.stderr.count("no GCU back end") == ("gcu" in line)
