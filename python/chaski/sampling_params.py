"""What to generate, and how."""

from dataclasses import dataclass, fields
from typing import Literal

from . import _core
from .loading import is_unset, set_field
from .structured import StructuredOutputsParams

EARLY_STOPPING = {
    False: _core.EarlyStopping.WHEN_UNLIKELY_TO_GAIN,
    True: _core.EarlyStopping.AT_ONCE,
    "never": _core.EarlyStopping.WHEN_UNABLE_TO_GAIN,
}


@dataclass(kw_only=True)
class SamplingParams:
    """vLLM's fields and defaults. With `max_tokens=None` a reply may fill the context."""

    n: int = 1
    max_tokens: int | None = 16
    min_tokens: int = 0
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    seed: int | None = None
    repetition_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    logit_bias: dict[int, float] | None = None
    allowed_token_ids: list[int] | None = None
    bad_words: list[str] | None = None
    bad_sequences: list[list[int]] | None = None
    stop: str | list[str] | None = None
    stop_token_ids: list[int] | None = None
    ignore_eos: bool = False
    include_stop_str_in_output: bool = False
    skip_special_tokens: bool = True
    logprobs: int | None = None
    prompt_logprobs: int | None = None
    use_beam_search: bool = False
    best_of: int | None = None
    length_penalty: float = 1.0
    early_stopping: bool | Literal["never"] = False
    structured_outputs: StructuredOutputsParams | None = None
    guided_decoding: StructuredOutputsParams | None = None


def to_core(params: SamplingParams) -> _core.Sampling:
    values = {field.name: getattr(params, field.name) for field in fields(params)}
    stop = [params.stop] if isinstance(params.stop, str) else params.stop
    values["stop"] = [text for text in stop or [] if text != ""]
    width = values.pop("best_of") or params.n
    if values.pop("use_beam_search"):
        values |= {"beam_width": width, "temperature": 0}
    elif (width, params.length_penalty, params.early_stopping) != (params.n, 1, False):
        raise ValueError("best_of, length_penalty and early_stopping need use_beam_search")
    values["early_stopping"] = EARLY_STOPPING.get(params.early_stopping, params.early_stopping)
    forms = [
        form for name in ("structured_outputs", "guided_decoding") if (form := values.pop(name))
    ]
    if len(forms) > 1:
        raise ValueError("give structured_outputs or guided_decoding, not both")
    values["structured_output"] = forms[0].to_core() if forms else None

    sampling = _core.Sampling()
    for name, value in values.items():
        if not is_unset(name, value):
            set_field(sampling, name, value)
    return sampling


def advised_by(engine: _core.Engine) -> SamplingParams:
    """What the checkpoint recommends."""
    advice = engine.default_sampling()
    names = ("temperature", "top_k", "top_p", "min_p", "repetition_penalty")
    values = {name: getattr(advice, name) for name in names}
    values |= {name: getattr(advice, name) or None for name in ("stop", "bad_sequences")}
    return SamplingParams(**values)
