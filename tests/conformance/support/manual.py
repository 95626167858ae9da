"""Runs the manual's shell examples as they are written, on small models and made-up files."""

import json
import re
import shlex
import shutil
import subprocess
from contextlib import ExitStack, contextmanager

import transformers
from adapters import adapted
from chat_models import write_chat_model
from local_hub import LocalHub
from pooling_models import CROSS_ENCODER, MINILM, add_pooling, save_bert
from program import PROGRAM, ROOT, launch, run
from reference import SAMPLES, tiny_llama
from serving import Server
from training import conversations, write_lines

# A published model, or a built-in shape that bench would fill, stands for a small one.
STAND_INS = {
    re.escape(MINILM): "embedder",
    re.escape(CROSS_ENCODER): "reranker",
    r"\b(HuggingFaceTB|Qwen|ibm-granite)/[\w.-]+": "owner/model",
    r"(?<=chaski bench )(-m )?[\w.-]+(?= --load-format dummy)": "MODEL",
    r"^git diff": "cat test.txt",
    r"^chaski rm": "chaski rm --yes",
}
NEEDS_MORE_THAN_THIS_MACHINE = r"--device cuda|^(mpirun|docker) "
# tests/harnesses and tests/conformance/commands/test_install.py run the like of these.
OTHER_PROGRAMS = r"(pip|sudo|lm_eval|python -m chaski\.mlperf|\.ci/run|echo .*\| sudo) ?"


def blocks_in(text, language="sh"):
    return re.findall(rf"```{language}\n(.*?)```", text, re.S)


def lines_of(block):
    return [line for line in block.replace("\\\n", " ").splitlines() if line.strip()]


def write_small_model(folder, **sizes):
    """Its rows are whole blocks of 32, and its heads can be shared among four ranks."""
    write_chat_model(folder)
    vocabulary = json.loads((folder / "config.json").read_text())["vocab_size"]
    config = {"hidden_size": 128, "intermediate_size": 128, "num_hidden_layers": 1}
    config |= {"num_attention_heads": 4, "num_key_value_heads": 4}
    model = tiny_llama(**config | sizes, vocab_size=vocabulary, max_position_embeddings=32768)
    model.save_pretrained(folder)
    return model


def write_mmlu(folder, questions=3):
    rows = [
        f"What is {n} + 1?,{n},{n + 1},{n + 2},{n + 3},{'BA'[n % 2]}\n" for n in range(questions)
    ]
    for part in ("dev", "test"):
        (folder / part).mkdir(parents=True, exist_ok=True)
        content = "".join(rows[:1] * 5 if part == "dev" else rows)
        (folder / part / f"virology_{part}.csv").write_text(content)


def write_example_files(folder):
    """Every file that an example names and does not write itself."""
    model = write_small_model(folder / "MODEL")
    shutil.copytree(folder / "MODEL", folder / "SMALLER_MODEL")
    for seed, name in enumerate(("adapter", "sql", "legal")):
        adapted(model, folder / name, seed)
    for name in ("model.gguf", "MODEL.gguf"):
        run("convert", "-m", folder / "MODEL", "--quantization", "Q8_0", "-o", folder / name)
    save_bert(folder / "embedder", hidden_size=96)
    add_pooling(folder / "embedder", "mean_tokens")
    save_bert(folder / "reranker", transformers.BertForSequenceClassification, num_labels=1)
    write_mmlu(folder / "mmlu")
    write_lines(folder / "chats.jsonl", conversations(2))
    write_lines(folder / "prompts.jsonl", [{"prompt": "One", "max_tokens": 4}])
    texts = dict.fromkeys(("test.txt", "text.txt", "calibration.txt"), SAMPLES["english"] * 3)
    texts |= dict.fromkeys(("more.txt", "passages.txt", "texts.txt"), "Loads\nRain\n")
    texts["my-template.jinja"] = "{% for m in messages %}{{ m.content }}{% endfor %}"
    texts["server.yaml"] = "model: MODEL\n"
    texts["dataset_info.json"] = json.dumps({"sums": {"file_name": "sums.jsonl"}})
    texts["sums.jsonl"] = '{"instruction": "1 + 1?", "output": "2"}\n' * 4
    texts["job.yaml"] = (
        "model_name_or_path: MODEL\nstage: sft\ndo_train: true\nfinetuning_type: lora\n"
        "dataset: sums\ndataset_dir: .\ncutoff_len: 64\noutput_dir: trained\n"
    )
    for name, text in texts.items():
        (folder / name).write_text(text)
    return folder


def assert_parses(line, folder):
    """Flags and their values are checked before the help is printed, and nothing runs."""
    line = re.sub(r"\s[<>].*|\[--[^]]*]", "", re.split(r"chaski (?=[a-z-])", line)[-1])
    result = launch(*shlex.split(line, comments=True), "--help", cwd=folder)
    assert result.returncode == 0, (line, result.stderr)


def assert_is_a_tool_of_ours(line):
    """`./dev` has the command, or the benchmark exists and its source has the flags."""
    for part in re.split(r" (?:&&|\|) ", line.partition(" #")[0]):
        words = [word for word in shlex.split(part) if not re.match(r"[A-Z_]+=|python$", word)]
        if words[0] == "./dev":
            assert f"\n  {words[1]} " in (ROOT / "dev").read_text(), line
        elif words[0].startswith("build/release/"):
            assert (PROGRAM.parent / words[0].removeprefix("build/release/")).exists(), line
        elif not re.match(OTHER_PROGRAMS, part):
            source = (ROOT / words[0]).read_text()
            assert all(f'"{word}"' in source for word in words if word[:2] == "--"), line


class Shell:
    """A user's terminal. A server keeps running, on a free port, until the next one starts."""

    def __init__(self, folder, stack):
        self.folder, self.stack, self.server = folder, stack, None

    def serve(self, *words):
        self.stack.close()
        server = Server.with_arguments(*words, "--port", 0, "--gpu-memory-utilization", 0.05)
        self.server = self.stack.enter_context(server)
        assert server.request("GET", "/health").status == 200

    def localised(self, text):
        """With small models, and the address of the running server."""
        for pattern, stand_in in STAND_INS.items():
            text = re.sub(pattern, stand_in, text)
        if "localhost:8000" not in text:
            return text
        if not self.server:
            self.serve("MODEL")
        return text.replace("localhost:8000", self.server.address)

    def enter(self, line):
        line = re.sub(r"\s+# .*", "", line)
        line = self.localised(re.sub(r"^qemu-.* build/\w+/chaski", "chaski", line))
        if re.search(NEEDS_MORE_THAN_THIS_MACHINE, line):
            assert_parses(line, self.folder)
        elif line.startswith("chaski serve"):
            self.serve(*shlex.split(line)[2:])
        elif re.match(r"(chaski|curl|cat|echo) ", line) and "sudo" not in line:
            self.execute(line.replace("curl ", "curl --fail-with-body ", 1))
        elif not re.match(OTHER_PROGRAMS, line):
            assert_is_a_tool_of_ours(line)

    def execute(self, line):
        # Examples do not follow from one another, so each finds its output's place free.
        outputs = ["trained", *re.findall(r" -o (\S+)", line)]
        subprocess.run(["rm", "-rf", *outputs], cwd=self.folder, check=True)
        script = f'chaski() {{ "{PROGRAM}" "$@"; }}; set -o pipefail; {line}'
        result = subprocess.run(
            ["bash", "-c", script], input=b"Hello\n", capture_output=True, timeout=600, check=False
        )
        assert result.returncode == 0, (line, result.stderr.decode(), result.stdout[-500:])


@contextmanager
def shell_in(folder, example_files, monkeypatch):
    shutil.copytree(example_files, folder, dirs_exist_ok=True)
    monkeypatch.chdir(folder)
    with LocalHub() as hub, ExitStack() as stack:
        hub.publish(folder / "MODEL")
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("HF_HUB_CACHE", str(folder / "cache"))
        yield Shell(folder, stack)
