"""Batches of prompts, run to their end."""

import itertools
import json
import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from . import _core
from .beams import BeamSearchOutput, BeamSearchParams, beams_of
from .loading import load_engine
from .lora import LoRARequest, Requests
from .outputs import OutputBuilder, RequestOutput
from .pooling import (
    EmbeddingOutput,
    EmbeddingRequestOutput,
    PoolingParams,
    ScoringOutput,
    ScoringRequestOutput,
    request_to_embed,
    texts_to_score,
    to_options,
)
from .prompts import Prompt, PromptType, read_prompt
from .sampling_params import SamplingParams, advised_by, to_core
from .tokenizer import Message, Tokenizer, checked_message

Prompts = PromptType | Iterable[PromptType]
Params = SamplingParams | Sequence[SamplingParams] | None
Adapters = LoRARequest | Sequence[LoRARequest | None] | None


def _for_each_prompt(adapters: Adapters, prompts: int) -> Sequence[LoRARequest | None]:
    if not isinstance(adapters, Sequence):
        return [adapters] * prompts
    if len(adapters) != prompts:
        raise ValueError(f"there are {prompts} prompts and {len(adapters)} LoRARequests")
    return adapters


class LLM:
    """A loaded model. The arguments are the program's engine flags, with underscores."""

    def __init__(
        self,
        model: str | os.PathLike[str],
        tokenizer: str | os.PathLike[str] | None = None,
        *,
        special_tokens_in_messages: bool = False,
        **arguments: object,
    ) -> None:
        self._engine = load_engine({"model": model, "tokenizer": tokenizer, **arguments})
        self._model = self._engine.model()
        self._special_tokens_in_messages = special_tokens_in_messages
        self._tokenizer = Tokenizer(self._model, special_tokens_in_messages)
        self._scorer = _core.Scorer(self._engine)
        self._requests = Requests(self._engine)
        self._lock = threading.Lock()
        self._request_ids = itertools.count()

    @property
    def max_model_len(self) -> int:
        return self._engine.max_model_len()

    def get_tokenizer(self) -> Tokenizer:
        return self._tokenizer

    def get_default_sampling_params(self) -> SamplingParams:
        return advised_by(self._engine)

    def reset_prefix_cache(self) -> bool:
        with self._lock:
            self._engine.reset_prefix_cache()
        return True

    def generate(
        self,
        prompts: Prompts | None = None,
        sampling_params: Params = None,
        prompt_token_ids: Sequence[Sequence[int]] | None = None,
        use_tqdm: bool = True,
        lora_request: Adapters = None,
    ) -> list[RequestOutput]:
        """The outputs are in the order of the prompts."""
        if prompts is not None and prompt_token_ids is None:
            return self._run(self._read(prompts), sampling_params, use_tqdm, lora_request)
        if prompts is None and prompt_token_ids is not None:
            given = ({"prompt_token_ids": ids} for ids in prompt_token_ids)
            return self._run(self._read(given), sampling_params, use_tqdm, lora_request)
        raise ValueError("give either prompts or prompt_token_ids")

    def chat(
        self,
        messages: Sequence[Message] | Sequence[Sequence[Message]],
        sampling_params: Params = None,
        use_tqdm: bool = True,
        lora_request: Adapters = None,
        chat_template: str | None = None,
        add_generation_prompt: bool = True,
        continue_final_message: bool = False,
        tools: Sequence[Message] | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
    ) -> list[RequestOutput]:
        """Answers one conversation, or a list of them."""
        conversations: Sequence[Any] = (
            [messages] if messages and isinstance(messages[0], Mapping) else messages
        )
        variables = dict(chat_template_kwargs or {})
        choice = variables.pop("chat_template", None) or chat_template or ""
        prompts = []
        for conversation, lora in zip(
            conversations, _for_each_prompt(lora_request, len(conversations)), strict=True
        ):
            request = {
                "messages": [checked_message(message) for message in conversation],
                "tools": tools,
                "chat_template_kwargs": variables,
                "add_generation_prompt": bool(add_generation_prompt),
                "continue_final_message": bool(continue_final_message),
            }
            text, ids = self._model.encode_chat(
                choice,
                json.dumps(request),
                self._special_tokens_in_messages,
                self._requests.adapter(lora),
            )
            prompts.append(Prompt(text, ids))
        return self._run(prompts, sampling_params, use_tqdm, lora_request)

    def beam_search(
        self,
        prompts: Prompts,
        params: BeamSearchParams,
        lora_request: Adapters = None,
        use_tqdm: bool = False,
    ) -> list[BeamSearchOutput]:
        """Each prompt's beams, best first."""
        outputs = self._run(self._read(prompts), params.as_sampling(), use_tqdm, lora_request)
        return [
            beams_of(one, one.prompt or self._tokenizer.decode(one.prompt_token_ids))
            for one in outputs
        ]

    def token_logprobs(self, prompts: Prompts, use_tqdm: bool = True) -> list[list[float]]:
        """Of each prompt's tokens from its second on. A start that prompts share, in this call or
        an earlier one, is computed once, which `prompt_logprobs` does not do."""
        texts = [prompt.token_ids for prompt in self._read(prompts)]
        with self._lock:
            return self._scorer.score(texts, bool(use_tqdm))

    def embed(
        self,
        prompts: Prompts,
        *,
        truncate_prompt_tokens: int | None = None,
        use_tqdm: bool = True,
        pooling_params: PoolingParams | None = None,
        lora_request: LoRARequest | None = None,
    ) -> list[EmbeddingRequestOutput]:
        """An embedding model's vector for each prompt, in their order."""
        self._engine.require_embedding()
        writer = self._pooling_prompts(pooling_params, truncate_prompt_tokens)
        listed = [prompts] if isinstance(prompts, str | Mapping) else prompts
        requests = [request_to_embed(writer, f"prompts[{i}]", one) for i, one in enumerate(listed)]
        vectors = self._pool(requests, use_tqdm, lora_request)
        return [
            EmbeddingRequestOutput(
                str(next(self._request_ids)), EmbeddingOutput(vector), one.prompt
            )
            for one, vector in zip(requests, vectors, strict=True)
        ]

    def score(
        self,
        queries: str | Sequence[str],
        documents: str | Sequence[str],
        /,
        *,
        truncate_prompt_tokens: int | None = None,
        use_tqdm: bool = True,
        pooling_params: PoolingParams | None = None,
        lora_request: LoRARequest | None = None,
    ) -> list[ScoringRequestOutput]:
        """How well each document answers the one query, or its own: a reranker's score, or the
        cosine of an embedding model's vectors."""
        asked, texts = texts_to_score("queries", queries), texts_to_score("documents", documents)
        if len(asked) not in (1, len(texts)):
            raise ValueError(f"there are {len(asked)} queries and {len(texts)} documents")
        writer = self._pooling_prompts(pooling_params, truncate_prompt_tokens)
        if not texts:
            return []
        requests = writer.for_pairs(asked, texts)
        scores = _core.scores_from(self._pool(requests, use_tqdm, lora_request), len(texts))
        return [
            ScoringRequestOutput(str(next(self._request_ids)), ScoringOutput(score), one.prompt)
            for one, score in zip(requests[-len(texts) :], scores, strict=True)
        ]

    def _pooling_prompts(
        self, params: PoolingParams | None, truncate: int | None
    ) -> _core.PoolingPrompts:
        options = to_options(params, truncate)
        return _core.PoolingPrompts(self._engine, options, self._special_tokens_in_messages)

    def _pool(
        self, requests: list[_core.Request], use_tqdm: bool, lora: LoRARequest | None
    ) -> list[list[float]]:
        if adapter := self._requests.adapter(lora):
            for request in requests:
                request.adapter = adapter
        with self._lock:
            return self._engine.pool(requests, bool(use_tqdm))

    def _read(self, prompts: Iterable[object]) -> list[Prompt]:
        listed = [prompts] if isinstance(prompts, str | Mapping) else prompts
        return [read_prompt(prompt, self._model) for prompt in listed]

    def _run(
        self, prompts: list[Prompt], given: Params, use_tqdm: bool, adapters: Adapters
    ) -> list[RequestOutput]:
        if not isinstance(given, Sequence):
            given = [given or self.get_default_sampling_params()] * len(prompts)
        if len(given) != len(prompts):
            raise ValueError(f"there are {len(prompts)} prompts and {len(given)} SamplingParams")
        pairs = list(zip(prompts, given, strict=True))
        adapters = _for_each_prompt(adapters, len(prompts))
        requests = [
            self._requests.make(prompt.token_ids, to_core(params), lora)
            for (prompt, params), lora in zip(pairs, adapters, strict=True)
        ]
        with self._lock:
            all_replies = self._engine.generate(requests, bool(use_tqdm))
        outputs = []
        for (prompt, params), replies in zip(pairs, all_replies, strict=True):
            builder = OutputBuilder(str(next(self._request_ids)), prompt, params, self._model)
            for choice, reply in enumerate(replies):
                builder.add(choice, reply)
            outputs.append(builder.output)
        return outputs
