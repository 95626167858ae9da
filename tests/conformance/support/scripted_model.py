"""A Llama whose next token depends only on the last, so that a test can choose what it says."""

import json

import torch
from reference import tiny_llama
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

BOS, EOS = 0, 1
CALL = '{"name": "weather", "arguments": {"city": "Lima", "days": 2}}'
MARKUP = '<img src=x onerror="document.title=1">'

# A prompt that ends with a key gets those tokens, and then the end token.
SCRIPTS = {
    "[count]": ["one", " two", " three", " report", ".\n", "Question", ": why"],
    "[glutton]": [b"\xe9\xa5", b"\x95\xe9", b"\xa4", b"\xae\xf0\x9f", b"\xa6", b"\xa9"],
    "[hermes]": ["Let me see.\n", "<tool", f"_call>\n{CALL}", "\n</tool_call>\n<tool_call>"]
    + ['{"name": "time", "arguments": {}}', "</tool_call>"],
    "[llama]": ['{"name": "weather", ', '"parameters": {"city": "Lima", "days": 2}}'],
    "[think]": ["<think>\n", "Hmm.", "\n</th", "ink>\n\n", "Yes."],
    "[markup]": [MARKUP],
    "[loop]": ["and on "],
}
TEMPLATE = (
    "{{ bos_token }}{{ tools | tojson if tools }}{{ messages | map(attribute='content') | join }}"
)


def byte_spellings():
    plain = [*range(33, 127), *range(161, 173), *range(174, 256)]
    moved = [byte for byte in range(256) if byte not in plain]
    return {byte: chr(byte) for byte in plain} | {b: chr(256 + i) for i, b in enumerate(moved)}


def write_scripted_model(
    folder, scripts=SCRIPTS, template=TEMPLATE, special=(), from_bytes=False, **more_sizes
):
    """The pieces in `special` are special tokens. With `from_bytes`, a prompt that ends with no key
    may get any script, and a small bias on its first token chooses one."""
    letters = byte_spellings()
    vocabulary = {word: token for token, word in enumerate(["<s>", "</s>", *letters.values()])}
    following = {}
    for key, script in scripts.items():
        pieces = (piece if isinstance(piece, bytes) else piece.encode() for piece in script)
        words = [key, *("".join(letters[byte] for byte in piece) for piece in pieces)]
        tokens = [vocabulary.setdefault(word, len(vocabulary)) for word in words]
        following |= zip(tokens, [*tokens[1:], tokens[-1] if key == "[loop]" else EOS], strict=True)
    for word in special:
        vocabulary.setdefault(word, len(vocabulary))

    size = len(vocabulary)
    sizes = {"vocab_size": size, "hidden_size": size, "head_dim": 16, "num_attention_heads": 1}
    model = tiny_llama(
        **sizes,
        **more_sizes,
        num_key_value_heads=1,
        max_position_embeddings=1 << 20,
        eos_token_id=EOS,
    )
    starts = [following[vocabulary[key]] for key in scripts]
    with torch.no_grad():
        for weight in model.parameters():
            weight.fill_(1 if weight.ndim == 1 else 0)
        model.model.embed_tokens.weight.copy_(torch.eye(size))
        for token in range(size):
            model.lm_head.weight[following.get(token, starts if from_bytes else EOS), token] = 2
    model.save_pretrained(folder)
    save_tokenizer(folder, vocabulary, special, list(scripts), template)
    return folder


def write_indifferent_model(folder):
    """Every byte is as likely as any other. Returns the tokens by their spellings."""
    words = ["<s>", "</s>", *byte_spellings().values()]
    vocabulary = {word: token for token, word in enumerate(words)}
    model = tiny_llama(
        vocab_size=len(words), eos_token_id=EOS, num_hidden_layers=1, max_position_embeddings=2048
    )
    with torch.no_grad():
        model.lm_head.weight.zero_()
    model.save_pretrained(folder)
    save_tokenizer(folder, vocabulary, (), [], TEMPLATE)
    return vocabulary


def save_tokenizer(folder, vocabulary, special, keys, template):
    tokenizer = Tokenizer(models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.post_processor = processors.TemplateProcessing(
        "<s> $A", special_tokens=[("<s>", BOS)]
    )
    tokenizer.add_special_tokens(["<s>", "</s>", *special])
    tokenizer.add_tokens(keys)
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": template}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
