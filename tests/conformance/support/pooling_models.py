"""Embedding models and rerankers: published ones, and small random ones."""

import functools
import json
from pathlib import Path

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download
from program import REAL_MODEL, run
from reference import SAMPLES, randomise

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
E5 = "intfloat/e5-small-v2"
CROSS_ENCODER = "cross-encoder/ms-marco-MiniLM-L6-v2"
FLOAT32 = ("--dtype", "float32")

QUERY = "Which animals carried loads for the Incas?"
TEXTS = [
    "Llamas carried loads along the Inca roads.",
    "a",
    "  Naïve  CAFÉ owners,\tdon't   panic! ",
    "驿站的信使把消息送到京城。",
    "Der Läufer bringt die Nachricht über die Berge.",
    SAMPLES["english"][:500],
    SAMPLES["code"][:200],
]
QWEN_PAIR = (
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and "
    'the Instruct provided. Note that the answer can only be "yes" or "no".<|im_end|>\n'
    "<|im_start|>user\n<Instruct>: {instruction}\n<Query>: {query}\n<Document>: {document}"
    "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
)
QWEN_INSTRUCTION = "Given a web search query, retrieve relevant passages that answer the query"

# No size is a whole number of vectors, bands or panels.
ENCODER = {"hidden_size": 60, "intermediate_size": 550, "num_attention_heads": 3}
ENCODER |= {"num_hidden_layers": 2, "max_position_embeddings": 600}
DECODER = {"hidden_size": 64, "intermediate_size": 150, "num_attention_heads": 4, "head_dim": 32}
DECODER |= {"num_hidden_layers": 2, "num_key_value_heads": 2, "max_position_embeddings": 1024}


def results_of(model, texts, *flags):
    lines = "".join(json.dumps({"text": text}) + "\n" for text in texts)
    printed = [json.loads(line) for line in run("embed", model, *flags, stdin=lines).splitlines()]
    assert [line["index"] for line in printed] == list(range(len(texts)))
    return printed


def embed(model, texts, *flags):
    return np.array([line["embedding"] for line in results_of(model, texts, *flags)], np.float32)


def score(model, query, texts, *flags):
    return np.array([line["score"] for line in results_of(model, texts, "--query", query, *flags)])


def cosines(ours, theirs):
    lengths = np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
    return (ours * theirs).sum(axis=1) / lengths


def write_json(path, value):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(value))


def add_pooling(folder, mode, *, normalize=True, **settings):
    """sentence-transformers' files, in the form that most published models have."""
    modules = [("", "Transformer"), ("1_Pooling", "Pooling")]
    modules += [("2_Normalize", "Normalize")] * normalize
    listed = [
        {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for i, (path, kind) in enumerate(modules)
    ]
    write_json(folder / "modules.json", listed)
    hidden = json.loads((folder / "config.json").read_text())["hidden_size"]
    switches = {f"pooling_mode_{name}": name == mode for name in ("mean_tokens", mode)}
    write_json(folder / "1_Pooling/config.json", {"word_embedding_dimension": hidden} | switches)
    write_json(folder / "config_sentence_transformers.json", settings)


def copy_files(name, folder, *files):
    folder.mkdir(exist_ok=True)
    for file in files:
        (folder / file).write_bytes(Path(hf_hub_download(name, file)).read_bytes())


def save_bert(folder, kind=transformers.BertModel, **config):
    copy_files(MINILM, folder, "tokenizer.json", "tokenizer_config.json")
    model = randomise(kind(transformers.BertConfig(**ENCODER | config)))
    model.save_pretrained(folder)
    return model


def save_xlm_roberta(folder, kind=transformers.XLMRobertaModel, **config):
    copy_files(MULTILINGUAL, folder, "tokenizer.json", "sentencepiece.bpe.model")
    write_json(folder / "tokenizer_config.json", {"tokenizer_class": "XLMRobertaTokenizer"})
    sizes = ENCODER | {"vocab_size": 250002, "type_vocab_size": 1, "layer_norm_eps": 1e-5}
    model = randomise(kind(transformers.XLMRobertaConfig(**sizes | config)))
    model.save_pretrained(folder)
    return model


def save_qwen3(folder, kind=transformers.Qwen3ForCausalLM, *, appends_end=False, **config):
    """With a tokenizer that, like Qwen's, is byte-level and has ChatML's tokens, yes and no."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(REAL_MODEL)
    tokenizer.add_tokens(["<think>", "</think>"])
    tokenizer.eos_token = "<|endoftext|>"
    tokenizer.chat_template = None
    tokenizer.add_eos_token = appends_end
    tokenizer.save_pretrained(folder)
    sizes = DECODER | {"vocab_size": len(tokenizer), "pad_token_id": tokenizer.pad_token_id}
    model = randomise(kind(transformers.Qwen3Config(**sizes | config)))
    model.save_pretrained(folder)
    return model


@functools.lru_cache(1)
def tokenizer_of(folder):
    return transformers.AutoTokenizer.from_pretrained(folder)


def outputs_of(model, folder, *texts):
    """What transformers makes of one text, or of a pair."""
    with torch.no_grad():
        return model(**tokenizer_of(folder)(*texts, return_tensors="pt"))
