"""The part of transformers' tokenizers that harnesses use."""

import json
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from . import _core
from .prompts import as_ids

Message = Mapping[str, Any]


class Encoding(dict[str, Any]):
    @property
    def input_ids(self) -> Any:
        return self["input_ids"]


class Tokenizer:
    def __init__(self, model: _core.Model, special_tokens_in_messages: bool = False) -> None:
        self._model = model
        self._special_tokens_in_messages = special_tokens_in_messages

    def __len__(self) -> int:
        return self._model.vocabulary_size()

    def __call__(
        self,
        text: str | Sequence[str],
        add_special_tokens: bool = True,
        truncation: bool = False,
        max_length: int | None = None,
    ) -> Encoding:
        if isinstance(text, str):
            ids = self.encode(text, add_special_tokens, truncation, max_length)
            return Encoding(input_ids=ids, attention_mask=[1] * len(ids))
        rows = [self.encode(one, add_special_tokens, truncation, max_length) for one in text]
        return Encoding(input_ids=rows, attention_mask=[[1] * len(ids) for ids in rows])

    def encode(
        self,
        text: str,
        add_special_tokens: bool = True,
        truncation: bool = False,
        max_length: int | None = None,
    ) -> list[int]:
        if truncation != (max_length is not None):
            raise ValueError("truncation=True and max_length need each other")
        return self._model.encode(text, add_special_tokens)[:max_length]

    def decode(self, token_ids: int | Iterable[int], skip_special_tokens: bool = False) -> str:
        ids = as_ids([token_ids] if isinstance(token_ids, int) else token_ids)
        return self._model.decode(ids, skip_special_tokens)

    def batch_decode(
        self, sequences: Iterable[Iterable[int]], skip_special_tokens: bool = False
    ) -> list[str]:
        return [self.decode(ids, skip_special_tokens) for ids in sequences]

    def tokenize(self, text: str) -> list[str]:
        return self.convert_ids_to_tokens(self.encode(text, add_special_tokens=False))

    def convert_ids_to_tokens(self, ids: Iterable[int]) -> list[str]:
        return [self._model.spelling(token) for token in as_ids(ids)]

    def convert_tokens_to_ids(self, tokens: str | Iterable[str]) -> int | None | list[int | None]:
        if isinstance(tokens, str):
            return self._model.find(tokens)
        return [self._model.find(token) for token in tokens]

    def apply_chat_template(
        self,
        conversation: Sequence[Message],
        tools: Sequence[Message] | None = None,
        chat_template: str | None = None,
        add_generation_prompt: bool = False,
        continue_final_message: bool = False,
        tokenize: bool = True,
        **variables: object,
    ) -> str | list[int]:
        if add_generation_prompt and continue_final_message:
            raise ValueError("continue_final_message needs add_generation_prompt=False")
        request = {
            "messages": [_with_plain_content(message) for message in conversation],
            "tools": tools,
            "chat_template_kwargs": variables,
            "add_generation_prompt": add_generation_prompt,
            "continue_final_message": continue_final_message,
        }
        return self._model.apply_chat_template(
            chat_template or "",
            json.dumps(request),
            bool(tokenize),
            self._special_tokens_in_messages,
        )

    @cached_property
    def special_tokens_map(self) -> dict[str, str]:
        return {name: token for name, token in self._model.special_tokens().items() if token}

    @property
    def bos_token(self) -> str | None:
        return self.special_tokens_map.get("bos_token")

    @property
    def eos_token(self) -> str | None:
        return self.special_tokens_map.get("eos_token")

    @property
    def pad_token(self) -> str | None:
        return self.special_tokens_map.get("pad_token")

    @property
    def bos_token_id(self) -> int | None:
        return self._model.find(self.bos_token or "")

    @property
    def eos_token_id(self) -> int | None:
        return self._model.find(self.eos_token or "")

    @property
    def pad_token_id(self) -> int | None:
        return self._model.find(self.pad_token or "")


def checked_message(message: object) -> dict[str, Any]:
    if not isinstance(message, Mapping) or "role" not in message:
        raise TypeError(f"a message is a dict with a role, not {message!r:.100}")
    return dict(message)


def _with_plain_content(given: object) -> Message:
    message = checked_message(given)
    parts = message.get("content")
    if not isinstance(parts, list):
        return message
    if any(part.get("type") != "text" for part in parts):
        raise ValueError("only text is supported in a message's content")
    return {**message, "content": "\n".join(part["text"] for part in parts)}
