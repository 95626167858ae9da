"""Each fuzzer's first inputs, from the libraries and samples that the other tests use."""

import base64
import io
import json
import struct
import tempfile
from pathlib import Path

import gguf
import numpy as np
import safetensors.torch
import torch
import trained_tokenizers
import tritonclient.http
from gguf_files import Type, write_llama
from program import ROOT
from schemas import CHECKED_SCHEMAS, SCHEMAS
from tritonclient.utils import np_to_triton_dtype

MATRIX = torch.arange(12.0).reshape(3, 4)
TENSORS = {"a.weight": MATRIX, "b": MATRIX.bfloat16(), "c": MATRIX[0].int(), "none": torch.ones(0)}


def written(write):
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder))
        (file,) = Path(folder).iterdir()
        return file.read_bytes()


def one_rule():
    """A character map that turns a carriage return into an é."""
    units = [0] * 16
    units[13], units[12] = 1 << 10 | 1 << 8 | 13, 1 << 31
    return struct.pack("<17I", 64, *units) + "é\0".encode()


def write_encoder(path, kind):
    """A reranker of one layer, with WordPiece ("bert") or Unigram ("t5")."""
    writer = gguf.GGUFWriter(path, "bert")
    for key in ("block_count", "embedding_length", "feed_forward_length", "context_length"):
        writer.add_uint32(f"bert.{key}", 1 if key == "block_count" else 2)
    writer.add_head_count(1)
    writer.add_layer_norm_eps(1e-5)
    writer.add_pooling_type(gguf.PoolingType.RANK)
    writer.add_tokenizer_model(kind)
    special = ["[UNK]", "[CLS]", "[SEP]"] if kind == "bert" else ["<unk>", "<s>", "</s>"]
    writer.add_token_list([*special, "▁th", "e", "é"])
    writer.add_token_types([gguf.TokenType(number) for number in (2, 3, 3, 1, 1, 1)])
    writer.add_token_scores([-float(rank) for rank in range(6)])
    writer.add_precompiled_charsmap(one_rule())
    rows = {"token_embd": 6, "token_types": 2, "position_embd": 2, "cls": 2, "cls.output": 1}
    rows |= {f"blk.0.{part}": 2 for part in ("attn_qkv", "attn_output", "ffn_up", "ffn_down")}
    for name, count in (rows | {"blk.0.attn_qkv": 6}).items():
        writer.add_tensor(f"{name}.weight", np.ones((count, 2), np.float32))
    norms = ("token_embd_norm", "blk.0.attn_output_norm", "blk.0.layer_output_norm")
    for name in (*(f"{norm}.{part}" for norm in norms for part in ("weight", "bias")), "cls.bias"):
        writer.add_tensor(name, np.ones(2, np.float32))
    writer.add_tensor("cls.output.bias", np.ones(1, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def gguf_files():
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    sizes |= {"vocab_size": 8, "num_hidden_layers": 1}

    def write(folder, kind):
        def add_vocabulary(writer):
            writer.add_tokenizer_model(kind)
            writer.add_token_list(["<unk>", "<s>", "</s>", "a", "b", "ab", "▁", "<0x0A>"])
            writer.add_token_types([gguf.TokenType(number) for number in (2, 3, 3, 1, 1, 1, 1, 6)])
            writer.add_token_scores([-float(rank) for rank in range(8)])
            writer.add_token_merges(["a b"])
            writer.add_eos_token_id(2)

        write_llama(folder / "m.gguf", [Type.Q4_0, Type.IQ4_NL], config=sizes, more=add_vocabulary)

    for kind in ("llama", "gpt2"):
        yield written(lambda folder, kind=kind: write(folder, kind))
    for kind in ("bert", "t5"):
        yield written(lambda folder, kind=kind: write_encoder(folder / "m.gguf", kind))


def pickles():
    for is_zip in (True, False):
        for protocol in (2, 4):
            file = io.BytesIO()
            tensors = TENSORS | {"view": MATRIX.T[1:], "parameter": torch.nn.Parameter(MATRIX)}
            torch.save(
                tensors, file, pickle_protocol=protocol, _use_new_zipfile_serialization=is_zip
            )
            yield file.getvalue()


def sentencepiece_models():
    yield written(trained_tokenizers.save_sentencepiece)
    yield b"YQ== 0\nYg== 1\nYWI= 2\n"


def tokenizers():
    llama2, llama3 = trained_tokenizers.like_llama2, trained_tokenizers.like_llama3
    for tokenizer in (llama2(True), llama2(False), llama3(trained_tokenizers.normalizers.NFC())):
        described = json.loads(tokenizer.to_str())
        # A short vocabulary leaves the mutations to the rest.
        words = ["<unk>", "<s>", "</s>", "T", "h", "e", "Th", "The", "▁", "Ġ", "<0x0A>"]
        described["model"]["vocab"] = {word: token for token, word in enumerate(words)}
        described["model"]["merges"] = [["T", "h"], ["Th", "e"]]
        yield json.dumps(described)
    bert = {"normalizer": {"type": "BertNormalizer"}, "pre_tokenizer": {"type": "BertPreTokenizer"}}
    bert["model"] = {"type": "WordPiece", "vocab": {"[UNK]": 0, "th": 1, "##e": 2, "s": 3}}
    yield json.dumps(bert | {"decoder": {"type": "WordPiece"}})
    rules = base64.b64encode(one_rule()).decode()
    pieces = [["<unk>", 0], ["T", -2], ["he", -3], ["é", -1], ["The", -4], ["<0x0A>", 0]]
    yield json.dumps(
        {
            "normalizer": {"type": "Precompiled", "precompiled_charsmap": rules},
            "model": {"type": "Unigram", "vocab": pieces, "unk_id": 0, "byte_fallback": True},
        }
    )


def templates():
    for file in sorted((ROOT / "tests/conformance/text/templates").iterdir()):
        yield from file.read_text().splitlines()


def requests():
    sampling = {"max_tokens": 3, "n": 2, "temperature": 0.5, "top_k": 3, "top_p": 0.9, "seed": 1}
    sampling |= {"stop": ["a"], "logit_bias": {"5": 1}, "bad_words": ["b"], "min_tokens": 1}
    chat = {"messages": [{"role": "user", "content": [{"type": "text", "text": "a"}]}]}
    chat |= {"max_tokens": 3}
    tools = [{"type": "function", "function": {"name": "f", "parameters": SCHEMAS[0]}}]
    form = {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMAS[3]}}
    triton = {"text_input": "a", "max_tokens": 3, "stop_words": ["b"], "bad_words": "c"}
    call = {"name": "f", "arguments": '{"a": "b'}
    history = [{"role": "assistant", "tool_calls": [{"id": "1", "function": call}]}]
    history += [{"role": "tool", "tool_call_id": "1", "content": "c"}]
    flat = {"type": "function", "name": "f", "parameters": SCHEMAS[0]}
    flat_form = {"type": "json_schema", "schema": SCHEMAS[3]}
    items = [{"type": "reasoning", "summary": []}, {"type": "function_call", "call_id": "1"} | call]
    items += [{"type": "function_call_output", "call_id": "1", "output": "c"}]
    use = {"type": "tool_use", "id": "1", "name": "f", "input": {}}
    blocks = [{"role": "assistant", "content": [{"type": "thinking", "thinking": "a"}, use]}]
    blocks += [{"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1"}]}]
    for path, body in [
        ("/v1/completions", {"prompt": ["a", "b"], "echo": True, "logprobs": 2} | sampling),
        ("/v1/completions", {"prompt": [[1, 2]], "stream": True, "prompt_logprobs": 1} | sampling),
        ("/v1/completions", {"prompt": "a", "use_beam_search": True, "n": 2, "max_tokens": 3}),
        ("/v1/completions", {"prompt": "a", "guided_regex": "a+b", "truncate_prompt_tokens": 1}),
        ("/v1/chat/completions", chat | sampling | {"logprobs": True, "top_logprobs": 2}),
        ("/v1/chat/completions", chat | {"tools": tools, "tool_choice": "required"}),
        ("/v1/chat/completions", chat | {"response_format": form, "stream": True}),
        (
            "/v1/chat/completions",
            chat | {"chat_template": "{{ a }}", "chat_template_kwargs": {"a": 1}},
        ),
        ("/v1/chat/completions", chat | {"tools": tools, "messages": history}),
        (
            "/v1/responses",
            {"input": items, "max_output_tokens": 3, "tools": [flat], "stream": True},
        ),
        ("/v1/responses", {"input": "a", "max_output_tokens": 3, "text": {"format": flat_form}}),
        ("/v1/messages", {"messages": blocks, "max_tokens": 3, "system": "a", "stream": True}),
        ("/v1/messages", chat | {"tools": [{"name": "f", "input_schema": SCHEMAS[0]}]}),
        ("/v1/messages/count_tokens", chat | {"thinking": {"type": "enabled"}}),
        ("/v1/embeddings", {"input": ["a", "bc"], "dimensions": 3, "encoding_format": "base64"}),
        ("/v1/embeddings", {"model": "embed", "input": [[1, 2, 3]], "truncate_prompt_tokens": 2}),
        ("/v1/rerank", {"query": "a", "documents": ["b", {"text": "cd"}], "top_n": 1}),
        ("/v1/score", {"text_1": ["a"], "text_2": "bcd", "instruction": "e", "truncate": True}),
        ("/v1/score", {"model": "embed", "queries": "a", "documents": ["b"], "normalize": False}),
        ("/tokenize", chat),
        ("/detokenize", {"tokens": [65, 200]}),
        ("/v2/models/ensemble/generate", triton | {"beam_width": 2, "return_log_probs": True}),
        ("/v2/models/tensorrt_llm_bls/generate_stream", triton | {"stream": True, "top_k": 2}),
        ("/v2/models/tensorrt_llm/generate", {"input_ids": [1, 2], "request_output_len": 2}),
    ]:
        yield f"{path}\n{json.dumps(body)}"


def replies():
    """Each is tried under every syntax, because a byte chooses that."""
    json_call = '{"name": "f", "arguments": {"a": "\\"", "b": [1, null]}}'
    for text in [
        f"<think>a</think>b<tool_call>{json_call}</tool_call>[TOOL_CALLS][{json_call}]",
        "<tool_call><function=f><parameter=b>\n['a']\n</parameter></function></tool_call>",
        "<tool_call>f<arg_key>a</arg_key><arg_value>b</arg_value></tool_call>",
        '<|tool_call>call:fg{a:<|"|>b<|"|>,c:[None]}<tool_call|>',
        "<|channel|>analysis<|message|>a<|end|> to=functions.f<|message|>{}",
        "[f(a='b', b=[True]), fg()]",
    ]:
        yield from (bytes([syntax, syntax, 0]) + text.encode() for syntax in range(22))


def binary_tensors():
    def whole(*rows):
        return np.array(rows, np.int32)

    text = np.array([["a"], ["b"]], object)
    ids = {
        "input_ids": whole([1, 2]),
        "input_lengths": whole([2]),
        "request_output_len": whole([2]),
    }
    for model, inputs in [
        ("ensemble", {"text_input": text, "max_tokens": whole([2], [3]), "stop_words": text}),
        ("preprocessing", {"QUERY": text, "REQUEST_OUTPUT_LEN": whole([2], [3])}),
        ("tensorrt_llm", ids | {"stop_words_list": whole([[5, 6], [2, -1]])}),
        (
            "tensorrt_llm",
            ids | {"temperature": np.float32([[0.5]]), "beam_width": np.uint32([[2]])},
        ),
        ("postprocessing", {"TOKENS_BATCH": whole([[65, 66]]), "SEQUENCE_LENGTH": whole([2])}),
    ]:
        tensors = []
        for name, array in inputs.items():
            tensors.append(
                tritonclient.http.InferInput(name, array.shape, np_to_triton_dtype(array.dtype))
            )
            tensors[-1].set_data_from_numpy(array)
        body, size = tritonclient.http.InferenceServerClient.generate_request_body(tensors)
        yield b"\n".join([model.encode(), body[:size], body[size:]])


CORPORA = {
    "gguf": gguf_files,
    "jinja": templates,
    "pickle": pickles,
    "regex": lambda: [r"^[A-Z]{2}-\d{3}(\.[^a-z\s]{1,3})?$", r"(?:a|é*?|\u4e00)+\W.\x41{2,}"],
    "reply": replies,
    "requests": requests,
    "safetensors": lambda: [safetensors.torch.save(TENSORS, {"format": "pt"})],
    "schema": lambda: map(json.dumps, SCHEMAS + CHECKED_SCHEMAS),
    "sentencepiece": sentencepiece_models,
    "tensors": binary_tensors,
    "tokenizer": tokenizers,
}
