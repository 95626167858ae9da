"""Tiny chat models whose tokenizers have control tokens, and conversations to try on them."""

import json

from reference import SAMPLES, tiny_llama
from tokenizers import (
    AddedToken,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    trainers,
)

SPECIAL = ["<|im_start|>", "<|im_end|>"]
# Qwen's tokenizer does not flag these as special, and DeepSeek's has its roles normalised.
UNFLAGGED = ["<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>"]
UNFLAGGED += ["<think>", "</think>"]
NORMALIZED = ["<|user|>", "<|system|>", "<|Assistant|>"]
ORDINARY = ["<br>", "chaski"]

TEMPLATE = """
{%- if tools or documents or note %}
  {{- '<|im_start|>system\n' ~ note ~ (documents or []) | map(attribute='text') | join }}
  {{- (tools | tojson if tools) ~ '<|im_end|>\n' }}
{%- endif %}
{%- for m in messages %}
  {{- '<|im_start|>' + m.role + m.get('name', '') + '\n' }}
  {{- '<think>' ~ m.reasoning_content ~ '</think>' if m.reasoning_content }}
  {{- '<tool_response>' ~ m.content ~ '</tool_response>' if m.role == 'tool' else m.content }}
  {%- for call in m.tool_calls %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}
  {{- '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
  {{- '<|im_start|>assistant\n' ~ ('<think></think>' if enable_thinking is false) }}
{%- endif %}"""


def save_with_model(tokenizer, folder, **config):
    tiny_llama(vocab_size=tokenizer.get_vocab_size(), max_position_embeddings=4096).save_pretrained(
        folder
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    usual = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<s>", "eos_token": "</s>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(usual | config))
    return folder


def write_chat_model(folder, more_tokens=()):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.NFKC()
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=900,
        special_tokens=["<unk>", "<s>", "</s>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
    )
    tokenizer.train_from_iterator(SAMPLES.values(), trainer)
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.add_tokens(
        [AddedToken(spelling, normalized=False) for spelling in [*UNFLAGGED, *more_tokens]]
    )
    tokenizer.add_tokens(NORMALIZED + ORDINARY)
    return save_with_model(tokenizer, folder, chat_template=TEMPLATE)


def user(text):
    return [{"role": "user", "content": text}]


def tool(name, description=""):
    parameters = {"type": "object", "properties": {}}
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


def called(name, arguments, **more):
    call = {"id": "abcdefghi", "type": "function"}
    call["function"] = {"name": name, "arguments": arguments}
    return {"role": "assistant", "content": "", "tool_calls": [call], **more}


def result(text):
    return {"role": "tool", "tool_call_id": "abcdefghi", "content": text}


def everywhere(text):
    """The fields of a request that has `text` in each string that a client chooses."""
    messages = [
        {"role": "system", "content": text},
        {"role": "user", "content": text, "name": text},
    ]
    messages += [called(text, {text: text}), result(text), {"role": "assistant", "content": "a"}]
    return {
        "messages": messages + user(text),
        "tools": [tool(text, text)],
        "documents": [{"title": text, "text": text}],
        "chat_template_kwargs": {"note": text},
    }
