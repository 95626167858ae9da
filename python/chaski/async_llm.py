"""Streams of replies, for asyncio."""

import asyncio
import contextlib
import os
import uuid
from collections.abc import AsyncGenerator

from . import _core
from .engine_thread import EngineThread, Ticket
from .loading import load_engine
from .lora import LoRARequest, Requests
from .outputs import OutputBuilder, RequestOutput
from .prompts import PromptType, read_prompt
from .sampling_params import SamplingParams, advised_by, to_core
from .tokenizer import Tokenizer


class AsyncLLM:
    """A loaded model whose requests run in one batch as they come. The arguments are `LLM`'s."""

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        special_tokens_in_messages: bool = False,
        **arguments: object,
    ) -> None:
        engine = load_engine({"model": model, **arguments})
        self._model = engine.model()
        self._tokenizer = Tokenizer(self._model, special_tokens_in_messages)
        self._advised = advised_by(engine)
        self._requests = Requests(engine)
        self._check = engine.check
        self._thread = EngineThread(engine)
        self._tickets: dict[str, Ticket] = {}

    async def get_tokenizer(self) -> Tokenizer:
        return self._tokenizer

    async def generate(
        self,
        prompt: PromptType,
        sampling_params: SamplingParams | None = None,
        request_id: str | None = None,
        lora_request: LoRARequest | None = None,
    ) -> AsyncGenerator[RequestOutput, None]:
        """Each output has all the text so far. Closing the stream cancels the request."""
        request_id = request_id or uuid.uuid4().hex
        params = sampling_params or self._advised
        read = await asyncio.to_thread(read_prompt, prompt, self._model)
        # Reading an adapter and compiling a grammar would hold up the loop.
        request = await asyncio.to_thread(
            self._requests.make, read.token_ids, to_core(params), lora_request
        )
        await asyncio.to_thread(self._check, request)
        if request_id in self._tickets:
            raise ValueError(f"the request {request_id!r} is still running")
        loop = asyncio.get_running_loop()
        events: asyncio.Queue[_core.Event] = asyncio.Queue()

        def pass_on(event: _core.Event) -> None:
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(events.put_nowait, event)

        self._tickets[request_id] = self._thread.submit(request, params.n, pass_on)
        builder = OutputBuilder(request_id, read, params, self._model)
        try:
            while not builder.output.finished:
                event = await events.get()
                builder.add(event.choice, event.added)
                if builder.output.finished or (event.added.token_ids and events.empty()):
                    yield builder.snapshot()
        finally:
            self._thread.cancel(self._tickets.pop(request_id))

    async def abort(self, request_id: str) -> None:
        """Its stream ends with the finish reason "abort"."""
        if ticket := self._tickets.get(request_id):
            self._thread.cancel(ticket)

    def shutdown(self) -> None:
        """Aborts every request. The model's memory is freed only after this."""
        self._thread.close()
