"""An inference engine for open language models, with vLLM's Python API."""

from pathlib import Path

from . import _core
from ._core import Error, set_quiet
from .async_llm import AsyncLLM
from .beams import BeamSearchOutput, BeamSearchParams
from .llm import LLM
from .lora import LoRARequest
from .outputs import CompletionOutput, Logprob, RequestOutput
from .pooling import EmbeddingRequestOutput, PoolingParams, ScoringRequestOutput
from .prompts import TextPrompt, TokensPrompt
from .sampling_params import SamplingParams
from .structured import GuidedDecodingParams, StructuredOutputsParams
from .tokenizer import Tokenizer

__all__ = [
    "LLM",
    "AsyncLLM",
    "BeamSearchOutput",
    "BeamSearchParams",
    "CompletionOutput",
    "EmbeddingRequestOutput",
    "Error",
    "GuidedDecodingParams",
    "LoRARequest",
    "Logprob",
    "PoolingParams",
    "RequestOutput",
    "SamplingParams",
    "ScoringRequestOutput",
    "StructuredOutputsParams",
    "TextPrompt",
    "Tokenizer",
    "TokensPrompt",
    "set_quiet",
]
__version__ = _core.version

_core.set_program_folder(str(Path(__file__).parent))
