"""Embeddings and scores, in vLLM's shapes."""

from dataclasses import dataclass

from . import _core
from .loading import set_field
from .prompts import as_ids


@dataclass
class PoolingParams:
    """What is None follows the checkpoint."""

    dimensions: int | None = None
    use_activation: bool | None = None  # scales a vector to length 1, or takes a score's sigmoid
    normalize: bool | None = None  # vLLM's other name for that
    truncate_prompt_tokens: int | None = None  # -1 cuts a text to the model's length
    prompt_name: str | None = None
    instruction: str | None = None


@dataclass
class EmbeddingOutput:
    embedding: list[float]

    @property
    def hidden_size(self) -> int:
        return len(self.embedding)


@dataclass
class EmbeddingRequestOutput:
    request_id: str
    outputs: EmbeddingOutput
    prompt_token_ids: list[int]
    finished: bool = True


@dataclass
class ScoringOutput:
    score: float


@dataclass
class ScoringRequestOutput:
    request_id: str
    outputs: ScoringOutput
    prompt_token_ids: list[int]  # of the pair, or for an embedding model of the document
    finished: bool = True


def to_options(params: PoolingParams | None, truncate: int | None) -> _core.PoolingOptions:
    fields = dict(vars(params or PoolingParams()))
    if (normalize := fields.pop("normalize")) is not None:
        fields["use_activation"] = normalize
    if truncate is not None:
        fields["truncate_prompt_tokens"] = truncate
    options = _core.PoolingOptions()
    for name, value in fields.items():
        if value is not None:
            set_field(options, name, value)
    return options


def request_to_embed(prompts: _core.PoolingPrompts, field: str, prompt: object) -> _core.Request:
    match prompt:
        case {"prompt_token_ids": ids}:
            return prompts.for_ids(field, as_ids(ids))
        case {"prompt": str(text)} | str(text):
            return prompts.for_text(field, text)
    raise TypeError(
        f"a prompt is a str, or a dict of prompt or prompt_token_ids, not {prompt!r:.100}"
    )


def texts_to_score(name: str, given: object) -> list[str]:
    items = list(given) if isinstance(given, list | tuple) else [given]
    texts = [item for item in items if isinstance(item, str)]
    if len(texts) < len(items):
        raise TypeError(f"{name} should be a str or a list of them")
    return texts
