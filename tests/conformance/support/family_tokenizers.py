"""Each family's kind of tokenizer files, with the ids that its makers' code gives a chat."""

import base64
import json
from functools import partial

import tiktoken
from families import FAMILIES
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
from trained_tokenizers import LLAMA3_PATTERN, VOCABULARY, like_llama3, save_sentencepiece, trained
from transformers import AutoTokenizer, Qwen2Tokenizer
from transformers.convert_slow_tokenizer import bytes_to_unicode

SYSTEM, FIRST, ANSWER, SECOND = "Be brief.", "Which people met a philosopher?", "驿站", "Why 12345?"
MESSAGES = [
    {"role": role, "content": content}
    for role, content in zip(
        ("system", "user", "assistant", "user"), (SYSTEM, FIRST, ANSWER, SECOND), strict=True
    )
]
CHATML = "".join(f"<|im_start|>{m['role']}\n{m['content']}<|im_end|>\n" for m in MESSAGES)
CHATML += "<|im_start|>assistant\n"


def save_config(folder, added=(), first=VOCABULARY, **config):
    if added:
        config["added_tokens_decoder"] = {
            first + index: {"content": token, "special": True} for index, token in enumerate(added)
        }
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return {token: first + index for index, token in enumerate(added)}


def save_tiktoken(folder):
    byte_of = {letter: byte for byte, letter in bytes_to_unicode().items()}
    vocabulary = like_llama3().get_vocab()
    spellings = sorted(vocabulary, key=vocabulary.get)[3:]
    ranks = {bytes(map(byte_of.get, token)): rank for rank, token in enumerate(spellings)}
    lines = (f"{base64.b64encode(token).decode()} {rank}\n" for token, rank in ranks.items())
    (folder / "tokenizer.model").write_text("".join(lines))
    encoding = tiktoken.Encoding(
        "small", pat_str=LLAMA3_PATTERN, mergeable_ranks=ranks, special_tokens={}
    )
    return encoding.encode, len(ranks)


def save_byte_level(folder, steps):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    tokenizer.decoder = decoders.ByteLevel()
    trained(tokenizer, initial_alphabet=pre_tokenizers.ByteLevel.alphabet())
    tokenizer.post_processor = None
    tokenizer.save(str(folder / "tokenizer.json"))
    save_config(folder, eos_token="</s>")
    tokenizer.encode_special_tokens = True
    return lambda text: tokenizer.encode(text).ids


def meta_llama3(folder):
    encode, begin = save_tiktoken(folder)

    def header(role):
        return [begin + 6, *encode(role), begin + 7, *encode("\n\n")]

    turns = ([*header(m["role"]), *encode(m["content"]), begin + 9] for m in MESSAGES)
    return encode, sum(turns, [begin]) + header("assistant")


def mistral(folder):
    encode = save_sentencepiece(folder).encode
    first = encode(f"[INST] {SYSTEM}\n\n{FIRST} [/INST] {ANSWER}")
    return encode, [1, *first, 2, *encode(f"[INST] {SECOND} [/INST]")]


def yi(folder):
    markers = ["<|im_start|>", "<|im_end|>"]
    pieces = save_sentencepiece(folder, user_defined_symbols=markers, add_dummy_prefix=False)
    save_config(folder, tokenizer_class="LlamaTokenizer", add_bos_token=False)
    return pieces.encode, pieces.encode(CHATML)


def qwen(folder):
    like_llama3().model.save(str(folder))
    markers = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    save_config(folder, markers, tokenizer_class="Qwen2Tokenizer", eos_token="<|im_end|>")
    tokenizer = Qwen2Tokenizer.from_pretrained(folder)
    return lambda text: tokenizer.encode(text, split_special_tokens=True), tokenizer.encode(CHATML)


def baichuan(folder, user=102):
    reserved = [f"<reserved_{user + token - 195}>" for token in range(100, 200)]
    symbols = [f"<unused_{token}>" for token in range(3, 100)] + reserved
    encode = save_sentencepiece(folder, control_symbols=symbols, add_dummy_prefix=False).encode
    save_config(folder, tokenizer_class="BaichuanTokenizer", add_bos_token=False)
    first = [*encode(SYSTEM), 195, *encode(FIRST), 196, *encode(ANSWER)]
    return encode, [*first, 195, *encode(SECOND), 196]


def chatglm2(folder):
    encode = save_sentencepiece(folder).encode
    save_config(folder, tokenizer_class="ChatGLMTokenizer", name_or_path="THUDM/chatglm2-6b")
    text = f"{SYSTEM}\n\n[Round 1]\n\n问：{FIRST}\n\n答：{ANSWER}\n\n"
    text += f"[Round 2]\n\n问：{SECOND}\n\n答："
    return encode, [VOCABULARY + 1, VOCABULARY + 3, *encode(text)]


def glm_chat(encode, start, roles):
    turns = ([roles[m["role"]], *encode("\n"), *encode(m["content"])] for m in MESSAGES)
    return [*sum(turns, start), roles["assistant"]]


def chatglm3(folder):
    encode = save_sentencepiece(folder).encode
    save_config(folder, tokenizer_class="ChatGLMTokenizer", name_or_path="THUDM/chatglm3-6b")
    roles = {"system": VOCABULARY + 5, "user": VOCABULARY + 6, "assistant": VOCABULARY + 7}
    return encode, glm_chat(encode, [VOCABULARY + 1, VOCABULARY + 3], roles)


def glm4(folder):
    encode, first = save_tiktoken(folder)
    markers = ["<|endoftext|>", "[gMASK]", "<sop>", "<|system|>", "<|user|>", "<|assistant|>"]
    config = {"tokenizer_class": "ChatGLM4Tokenizer", "eos_token": "<|endoftext|>"}
    ids = save_config(folder, markers, first, **config)
    roles = {role: ids[f"<|{role}|>"] for role in ("system", "user", "assistant")}
    return encode, glm_chat(encode, [ids["[gMASK]"], ids["<sop>"]], roles)


def bloom(folder):
    words = pre_tokenizers.Split(Regex(r" ?[^(\s|[.,!?…。，、।۔،])]+"), "isolated")
    spelling = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    encode = save_byte_level(folder, [words, spelling])
    text = f"{SYSTEM}\nUser: {FIRST}\nAssistant: {ANSWER}\nUser: {SECOND}\nAssistant:"
    return encode, encode(text)


def falcon(folder):
    steps = [
        pre_tokenizers.Punctuation("contiguous"),
        pre_tokenizers.ByteLevel(add_prefix_space=False),
        pre_tokenizers.Digits(individual_digits=False),
        pre_tokenizers.Split(Regex("[0-9][0-9][0-9]"), "isolated"),
    ]
    encode = save_byte_level(folder, steps)
    return encode, encode(f"{SYSTEM}\nUser: {FIRST}\nFalcon:{ANSWER}\nUser: {SECOND}\nFalcon:")


def gemma(folder):
    markers = ["<start_of_turn>", "<end_of_turn>"]
    names = {"bos_piece": "<bos>", "eos_piece": "<eos>"}
    pieces = save_sentencepiece(folder, control_symbols=markers, add_dummy_prefix=False, **names)
    tokens = {"bos_token": "<bos>", "eos_token": "<eos>", "additional_special_tokens": markers}
    save_config(folder, tokenizer_class="GemmaTokenizer", add_bos_token=True, **tokens)
    start, end = map(pieces.piece_to_id, markers)
    chat = [pieces.bos_id()]
    for text in (f"user\n{SYSTEM}\n\n{FIRST}", f"model\n{ANSWER}", f"user\n{SECOND}"):
        chat += [start, *pieces.encode(text), end, *pieces.encode("\n")]
    return pieces.encode, [*chat, start, *pieces.encode("model\n")]


def gemma_as_json(folder):
    _, chat = gemma(folder)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.save_pretrained(folder)
    (folder / "tokenizer.model").unlink()
    return partial(tokenizer.encode, add_special_tokens=False, split_special_tokens=True), chat


def phi3(folder):
    encode = save_sentencepiece(folder).encode
    markers = ["<|endoftext|>", "<|assistant|>", "<|system|>", "<|end|>", "<|user|>"]
    ids = save_config(folder, markers, tokenizer_class="LlamaTokenizer", add_bos_token=False)
    config = json.loads((folder / "tokenizer_config.json").read_text())
    for token in config["added_tokens_decoder"].values():
        token["rstrip"] = token["content"] != "<|endoftext|>"
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    turns = ([ids[f"<|{m['role']}|>"], *encode(m["content"]), ids["<|end|>"]] for m in MESSAGES)
    return encode, [*sum(turns, []), ids["<|assistant|>"]]


def granite(folder):
    steps = [
        pre_tokenizers.Digits(individual_digits=True),
        pre_tokenizers.ByteLevel(add_prefix_space=False),
    ]
    encode = save_byte_level(folder, steps)
    markers = ["<|start_of_role|>", "<|end_of_role|>", "<|end_of_text|>"]
    start, middle, end = save_config(folder, markers, eos_token=markers[2]).values()
    turns = (
        [start, *encode(m["role"]), middle, *encode(m["content"]), end, *encode("\n")]
        for m in MESSAGES
    )
    return encode, [*sum(turns, []), start, *encode("assistant"), middle]


# The name of an architecture in FAMILIES, and what saves a tokenizer for it.
TOKENIZERS = {
    "llama3": ("llama", meta_llama3),
    "yi": ("llama", yi),
    "mistral": ("mistral", mistral),
    "qwen2": ("qwen2", qwen),
    "qwen3": ("qwen3", qwen),
    "baichuan": ("baichuan 7B", baichuan),
    "baichuan2": ("baichuan 13B", lambda folder: baichuan(folder, user=106)),
    "chatglm2": ("chatglm3", chatglm2),
    "chatglm3": ("chatglm3", chatglm3),
    "glm-4": ("glm-4 as chatglm", glm4),
    "glm4": ("glm4", glm4),
    "bloom": ("bloom", bloom),
    "falcon": ("falcon 7B", falcon),
    "falcon 40B": ("falcon 40B", falcon),
    "falcon2": ("falcon2", falcon),
    "gemma2": ("gemma2", gemma),
    "gemma3": ("gemma3 with a tower", gemma_as_json),
    "phi3.5": ("phi3.5", phi3),
    "phi4-mini": ("phi4-mini", qwen),
    "granite": ("granite", granite),
    "smollm3": ("smollm3", qwen),
    "ministral3": ("ministral3", mistral),
}


def save_family(name, folder):
    """Returns a function from text to ids, and the ids of MESSAGES."""
    architecture, save_tokenizer = TOKENIZERS[name]
    FAMILIES[architecture](folder, vocab_size=VOCABULARY + 260)
    return save_tokenizer(folder)
