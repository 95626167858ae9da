"""vLLM's engine arguments as a loaded engine."""

import json
import os
import warnings
from collections.abc import Mapping

from . import _core

# What vLLM, llama.cpp and Ollama take as "none" or "choose for me".
UNSET = {
    "seed": (-1, 2**32 - 1),
    "max_tokens": (-1, -2),
    "max_model_len": (-1, 0, "auto"),
    "max_num_seqs": (-1,),
    "threads": (-1,),
}


def is_unset(name: str, value: object) -> bool:
    return value is None or value in UNSET.get(name, ())


def set_field(record: object, name: str, value: object) -> None:
    try:
        setattr(record, name, value)
    except TypeError:
        raise TypeError(f"{name} cannot be {value!r:.100}") from None


def load_engine(arguments: Mapping[str, object]) -> _core.Engine:
    options = _core.EngineOptions()
    for name, value in _flattened(arguments).items():
        if reason := _core.why_inert(name.replace("_", "-")):
            warnings.warn(f"{name} changes nothing in chaski: {reason}", stacklevel=3)
        elif name.startswith("_") or not hasattr(options, name):
            known = ", ".join(field for field in dir(options) if not field.startswith("_"))
            raise TypeError(f"chaski has no engine argument {name}; it has {known}")
        elif not is_unset(name, value):
            set_field(options, name, _plain(name, value))
    return _core.Engine(options)


def _flattened(arguments: Mapping[str, object]) -> dict[str, object]:
    """Newer releases of vLLM gather the arguments for drafts in `speculative_config`, and
    call the task the runner."""
    flat = dict(arguments)
    if "runner" in flat:
        flat["task"] = flat.pop("runner")
    config = flat.pop("speculative_config", None) or {}
    if not isinstance(config, Mapping):
        raise TypeError("speculative_config should be a dict")
    for key, value in config.items():
        if key == "model" or (key, value) == ("method", "ngram"):
            flat["speculative_model"] = value
        elif key == "method" and str(value).endswith("mtp"):  # such as qwen3_next_mtp
            flat["speculative_model"] = "mtp"
        elif (key, value) != ("method", "draft_model"):
            flat[key] = value
    return flat


def _plain(name: str, value: object) -> object:
    if name == "hf_overrides" and isinstance(value, Mapping):
        return json.dumps(dict(value))
    if name == "dtype":
        return str(value).removeprefix("torch.")
    return os.fspath(value) if isinstance(value, os.PathLike) else value
