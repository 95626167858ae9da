"""Real embedding models and a real cross-encoder, against sentence-transformers and llama.cpp."""

import json
import subprocess

import gguf
import numpy as np
import pytest
import transformers
from huggingface_hub import snapshot_download
from pooling_gguf import write_gguf
from pooling_models import (
    CROSS_ENCODER,
    E5,
    FLOAT32,
    MINILM,
    MULTILINGUAL,
    QUERY,
    TEXTS,
    cosines,
    embed,
    score,
)
from program import run_json
from reference import SAMPLES
from sentence_transformers import CrossEncoder, SentenceTransformer

(MACHINE,) = run_json("inspect")
PATHS = MACHINE["devices"]["cpu"]["usable_isas"]
# The last three are longer than any of these models reads.
ALL_TEXTS = [*TEXTS, "", "The title [SEP] its <unk> abstract", *SAMPLES.values()]


@pytest.mark.parametrize("name", [MINILM, MULTILINGUAL, E5])
def test_vectors_match_sentence_transformers(name):
    expected = SentenceTransformer(name).encode(ALL_TEXTS)
    largest = abs(embed(name, ALL_TEXTS, "--truncate", *FLOAT32) - expected).max()
    lowest = cosines(embed(name, ALL_TEXTS, "--truncate"), expected).min()
    print("largest difference in float32:", largest, "lowest cosine by default:", lowest)
    assert largest < 1e-4
    assert lowest > 0.9995


@pytest.mark.parametrize("path", PATHS)
def test_each_kernel_path_gives_the_vectors(path):
    expected = SentenceTransformer(MINILM).encode(TEXTS)
    assert cosines(embed(MINILM, TEXTS, "--isa", path), expected).min() > 0.9995


def test_a_cross_encoder_gives_its_scores():
    documents = [*TEXTS, *SAMPLES.values()]
    reference = CrossEncoder(CROSS_ENCODER)
    for query in (QUERY, SAMPLES["english"]):
        expected = reference.predict([(query, text) for text in documents])
        exact = score(CROSS_ENCODER, query, documents, "--truncate", *FLOAT32)
        rounded = score(CROSS_ENCODER, query, documents, "--truncate")
        print("largest differences:", abs(exact - expected).max(), abs(rounded - expected).max())
        assert abs(exact - expected).max() < 1e-4
        assert abs(rounded - expected).max() < 0.02


@pytest.mark.parametrize("flags", [(), FLOAT32, ("--quantization", "w8a16")], ids=" ".join)
def test_a_vector_has_the_same_bits_alone_and_in_any_batch(flags):
    together = embed(MINILM, ALL_TEXTS, "--truncate", *flags)
    for more in (("--max-num-seqs", 1), ("-t", 1), ("-t", 3, "--max-num-batched-tokens", 300)):
        backwards = embed(MINILM, ALL_TEXTS[::-1], "--truncate", *flags, *more)
        assert np.array_equal(backwards[::-1], together)


@pytest.mark.parametrize(("kind", "lowest"), [("F16", 0.9999), ("Q8_0", 0.999)])
def test_a_gguf_file_gives_llama_cpps_vectors(tmp_path, llama_cpp_programs, kind, lowest):
    folder = tmp_path / "folder"
    folder.symlink_to(snapshot_download(MINILM))
    model = transformers.AutoModel.from_pretrained(folder)
    file = write_gguf(
        tmp_path / "m.gguf", folder, model, gguf.PoolingType.MEAN, gguf.GGMLQuantizationType[kind]
    )
    texts = [text for text in TEXTS if "\n" not in text]
    command = [llama_cpp_programs / "llama-embedding", "-m", file, "-p", "\n".join(texts)]
    command += ["--embd-output-format", "array"]
    # llama-embedding may exit before it has printed everything.
    runs = (subprocess.run(command, capture_output=True, check=True) for _ in range(20))
    printed = next(run for run in runs if run.stdout.rstrip().endswith(b"]]"))
    ours = embed(file, texts)
    assert cosines(ours, np.array(json.loads(printed.stdout))).min() > lowest
    assert cosines(ours, SentenceTransformer(MINILM).encode(texts)).min() > lowest
