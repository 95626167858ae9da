"""Answers LoadGen's queries."""

from array import array
from collections.abc import Sequence
from functools import partial
from typing import Any

import mlperf_loadgen as loadgen

from .. import _core
from ..engine_thread import EngineThread
from ..sampling_params import SamplingParams, to_core


class SystemUnderTest:
    def __init__(
        self,
        engine: _core.Engine,
        prompts: Sequence[Sequence[int]],
        max_new_tokens: int,
        is_server: bool,
    ) -> None:
        # LoadGen counts a served reply of one token as an error.
        params = SamplingParams(temperature=0, max_tokens=max_new_tokens, min_tokens=1)
        self._requests = [_core.Request(prompt, to_core(params)) for prompt in prompts]
        for number, request in enumerate(self._requests, 1):
            try:
                engine.check(request)
            except _core.Error as error:
                raise ValueError(f"row {number} of the data set: {error}") from None
        self._is_server = is_server
        self._thread = EngineThread(engine)
        self.errors: list[str] = []

    def issue(self, samples: Sequence[Any]) -> None:
        for sample in samples:
            on_event = partial(self._report, sample.id, array("i"))
            self._thread.submit(self._requests[sample.index], 1, on_event)

    def _report(self, sample_id: int, tokens: "array[int]", event: _core.Event) -> None:
        added, had_none = event.added, not tokens
        tokens.extend(added.token_ids)
        address, count = tokens.buffer_info()
        if added.error:
            self.errors.append(added.error)
        if self._is_server and had_none and (tokens or added.finish_reason):
            size = min(count, 1) * tokens.itemsize
            loadgen.FirstTokenComplete([loadgen.QuerySampleResponse(sample_id, address, size)])
        if added.finish_reason:
            size = count * tokens.itemsize
            loadgen.QuerySamplesComplete(
                [loadgen.QuerySampleResponse(sample_id, address, size, count)]
            )
