"""Times all-MiniLM-L6-v2 on paragraphs of WikiText, by turns with other engines.

It needs sentence-transformers and onnxruntime. Each time runs from texts to vectors, with the model
loaded. Texts are cut to the model's 256 tokens, and each engine's vectors are compared with those
of sentence-transformers.
"""

import argparse
import functools
import json
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
import onnxruntime
import torch
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from sentence_transformers import SentenceTransformer
from tokenizers import Tokenizer

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
ONNX_MODEL = "Xenova/all-MiniLM-L6-v2"
LENGTH = 256

Vectors: TypeAlias = NDArray[np.float32]
# An engine gives its seconds and its vectors.
Engine = Callable[[Sequence[str]], tuple[float, Vectors]]


def timed(embed: Callable[[Sequence[str]], Vectors]) -> Engine:
    def engine(texts: Sequence[str]) -> tuple[float, Vectors]:
        embed(texts[:8])
        start = time.perf_counter()
        vectors = embed(texts)
        return time.perf_counter() - start, vectors

    return engine


def cutting_tokenizer() -> Tokenizer:
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.enable_truncation(LENGTH)
    tokenizer.no_padding()
    return tokenizer


def with_onnx(file: str, threads: int, batch: int) -> Engine:
    """Texts are sorted by length, so that a batch has little padding."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(hf_hub_download(ONNX_MODEL, file), options)
    tokenizer = cutting_tokenizer()

    def embed(texts: Sequence[str]) -> Vectors:
        encoded = [one.ids for one in tokenizer.encode_batch(list(texts))]
        order = sorted(range(len(texts)), key=lambda index: -len(encoded[index]))
        vectors = np.empty((len(texts), 384), np.float32)
        for first in range(0, len(texts), batch):
            chosen = order[first : first + batch]
            ids = np.zeros((len(chosen), len(encoded[chosen[0]])), np.int64)
            for row, index in enumerate(chosen):
                ids[row, : len(encoded[index])] = encoded[index]
            mask = (ids != 0).astype(np.int64)
            feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
            vectors[chosen] = np.einsum("btd,bt->bd", session.run(None, feed)[0], mask.astype("f"))
        return vectors

    return timed(embed)


def with_chaski(program: Path, *arguments: object) -> Engine:
    def engine(texts: Sequence[str]) -> tuple[float, Vectors]:
        command = [str(program), "embed", *map(str, arguments), "--truncate", str(LENGTH)]
        done = subprocess.run(
            command, input="\n".join(texts), capture_output=True, text=True, check=True
        )
        (seconds,) = re.findall(r"tokens in ([\d.]+) s", done.stderr)
        vectors = [json.loads(line)["embedding"] for line in done.stdout.splitlines()]
        return float(seconds), np.array(vectors, np.float32)

    return engine


def with_llama_cpp(program: Path, file: Path, threads: int, batch: int) -> Engine:
    """It cannot cut a text, so it is given cut ones. A run on one word is taken off for loading.

    Printing is not timed. The vectors are those of a few texts, from a run of their own.
    """
    tokenizer = cutting_tokenizer()

    def run(texts: Sequence[str], *flags: str) -> tuple[float, str]:
        with tempfile.NamedTemporaryFile("w") as lines:
            lines.write("\n".join(texts))
            lines.flush()
            command = [program, "-m", file, "-f", lines.name, "-t", threads, "--no-escape", *flags]
            command += ["-c", batch, "-b", batch, "--embd-output-format", "array"]
            start = time.perf_counter()
            done = subprocess.run(
                list(map(str, command)), capture_output=True, text=True, check=True
            )
        return time.perf_counter() - start, done.stdout

    def engine(texts: Sequence[str]) -> tuple[float, Vectors]:
        ends = [one.offsets[-2][1] for one in tokenizer.encode_batch(list(texts))]
        cut = [text[:end] for text, end in zip(texts, ends, strict=True)]
        seconds = run(cut, "--log-disable")[0] - run(["a"], "--log-disable")[0]
        # llama-embedding may exit before it has printed its last vectors.
        rows = re.findall(r"\[[^][]+]", run(cut[:32])[1])
        return seconds, np.array([json.loads(row) for row in rows], np.float32)

    return engine


def engines_for(options: argparse.Namespace) -> dict[str, Engine]:
    torch.set_num_threads(options.threads)
    ours = functools.partial(with_chaski, options.program, "-t", options.threads)
    encode = functools.partial(SentenceTransformer(MODEL).encode, batch_size=options.batch)
    engines = {
        "sentence-transformers, float32": timed(lambda texts: np.asarray(encode(list(texts)))),
        "chaski, float32": ours(MODEL, "--dtype", "float32"),
        "ONNX Runtime, float32": with_onnx("onnx/model.onnx", options.threads, options.onnx_batch),
        "chaski, default": ours(MODEL),
        "ONNX Runtime, int8": with_onnx(
            "onnx/model_quantized.onnx", options.threads, options.onnx_batch
        ),
    }
    for file in options.gguf:
        engines[f"llama.cpp, {file.stem}"] = with_llama_cpp(
            options.llama_embedding, file, options.threads, options.llama_batch
        )
        if "f32" not in file.stem.lower() and "f16" not in file.stem.lower():
            engines[f"chaski, {file.stem}"] = ours(file)
    return {name: engine for name, engine in engines.items() if re.search(options.only, name)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="WikiText-2's test file")
    parser.add_argument("--program", type=Path, default=Path("build/release/chaski"))
    parser.add_argument("--llama-embedding", type=Path, default=Path("llama-embedding"))
    parser.add_argument("--gguf", type=Path, nargs="*", default=[], help="copies of the model")
    parser.add_argument("--paragraphs", type=int, default=2000)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--batch", type=int, default=4, help="texts, for sentence-transformers")
    parser.add_argument("--onnx-batch", type=int, default=4, help="texts")
    parser.add_argument("--llama-batch", type=int, default=LENGTH, help="tokens")
    parser.add_argument("--only", default="", help="a pattern of the engines' names")
    options = parser.parse_args()

    lines = (line.strip() for line in options.text.read_text().splitlines())
    texts = [line for line in lines if line and not line.startswith("=")][: options.paragraphs]
    engines = engines_for(options)
    seconds: dict[str, list[float]] = {name: [] for name in engines}
    units = {}
    for _ in range(options.rounds):
        for name, engine in engines.items():
            taken, vectors = engine(texts)
            seconds[name].append(taken)
            units[name] = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    tokens = sum(len(one.ids) for one in cutting_tokenizer().encode_batch(texts))
    print(f"{len(texts)} paragraphs, {tokens} tokens; cosines are with the first row\n")
    print("| Engine | Paragraphs a second | Seconds | Lowest cosine |\n|---|---|---|---|")
    for name, times in seconds.items():
        cosine = (units[name] * next(iter(units.values()))[: len(units[name])]).sum(axis=1).min()
        rate = len(texts) / statistics.median(times)
        print(f"| {name} | {rate:.1f} | {', '.join(f'{t:.1f}' for t in times)} | {cosine:.6f} |")


if __name__ == "__main__":
    main()
