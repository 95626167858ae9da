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
    arguments = dict(arguments)
    drafts = arguments.pop("speculative_config", None)
    if "runner" in arguments:  # Newer releases of vLLM call the task the runner.
        arguments["task"] = arguments.pop("runner")
    for name, value in arguments.items():
        if reason := _core.why_inert(name.replace("_", "-")):
            warnings.warn(f"{name} changes nothing in chaski: {reason}", stacklevel=3)
        elif name.startswith("_") or not hasattr(options, name):
            known = ", ".join(field for field in dir(options) if not field.startswith("_"))
            raise TypeError(f"chaski has no engine argument {name}; it has {known}")
        elif not is_unset(name, value):
            set_field(options, name, _plain(name, value))
    if drafts:
        _core.apply_speculative_config(json.dumps(drafts, default=os.fspath), options)
    return _core.Engine(options)


def _plain(name: str, value: object) -> object:
    if name == "hf_overrides" and isinstance(value, Mapping):
        return json.dumps(dict(value))
    if name == "dtype":
        return str(value).removeprefix("torch.")
    return os.fspath(value) if isinstance(value, os.PathLike) else value
