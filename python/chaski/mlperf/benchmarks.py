"""The rules and data layouts of MLPerf's Llama benchmarks."""

from dataclasses import dataclass
from pathlib import Path

import pandas

from ..prompts import as_ids


@dataclass(frozen=True)
class Benchmark:
    max_new_tokens: int
    ttft_ms: float
    tpot_ms: float


# By the names that mlperf.conf gives them.
BENCHMARKS = {
    "llama2-70b": Benchmark(1024, 2000, 200),
    "llama2-70b-interactive": Benchmark(1024, 450, 40),
    "llama3_1-8b": Benchmark(128, 2000, 100),
    "llama3_1-8b-interactive": Benchmark(128, 500, 30),
}


def read_prompts(path: Path) -> list[list[int]]:
    """The `tok_input` column of OpenOrca's pickle or CNN/DailyMail's JSON."""
    if path.suffix.lower() == ".pkl":
        table = pandas.read_pickle(path)
    elif path.suffix.lower() == ".json":
        try:
            table = pandas.read_json(path, encoding="utf-8-sig")
        except ValueError as error:
            raise ValueError(f"{path} is no table in JSON: {error}") from None
    else:
        raise ValueError(f"{path} should be a .pkl or a .json file")
    if "tok_input" not in table or len(table) == 0:
        raise ValueError(f"{path} should have rows with token ids in the column tok_input")
    prompts = []
    for number, ids in enumerate(table["tok_input"], 1):
        try:
            prompts.append(as_ids(ids))
        except (TypeError, ValueError):
            raise ValueError(f"{path}, row {number}: tok_input is no list of token ids") from None
    return prompts
