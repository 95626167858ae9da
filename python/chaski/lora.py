"""LoRA adapters, chosen by each request."""

import functools
import os
from dataclasses import dataclass

from . import _core

MOST_KEPT = 64


@dataclass(frozen=True)
class LoRARequest:
    """A PEFT folder, a GGUF file or a hub name.

    It is read once, so give it a new `lora_int_id` when its files change.
    """

    lora_name: str
    lora_int_id: int
    lora_path: str | os.PathLike[str]


class Requests:
    """Makes an engine's requests, and keeps the adapters that they named last."""

    def __init__(self, engine: _core.Engine) -> None:
        @functools.lru_cache(MOST_KEPT)
        def read(lora: LoRARequest) -> _core.Adapter:
            return engine.open_adapter(os.fspath(lora.lora_path))

        self._read = read

    def adapter(self, lora: LoRARequest | None) -> _core.Adapter | None:
        return None if lora is None else self._read(lora)

    def make(
        self, prompt: list[int], sampling: _core.Sampling, lora: LoRARequest | None
    ) -> _core.Request:
        request = _core.Request(prompt, sampling)
        if lora is not None:
            request.adapter = self._read(lora)
        return request
