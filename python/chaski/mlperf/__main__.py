"""Runs MLPerf Inference's LoadGen on chaski. Its results are not official ones."""

import argparse
import json
import signal
import sys
import tempfile
from pathlib import Path
from typing import Any

import mlperf_loadgen as loadgen

from ..loading import load_engine
from .benchmarks import BENCHMARKS, read_prompts
from .system import SystemUnderTest


def engine_argument(text: str) -> tuple[str, object]:
    name, value = text.split("=", 1)
    try:
        return name.replace("-", "_"), json.loads(value)
    except ValueError:
        return name.replace("-", "_"), value


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m chaski.mlperf", description=__doc__)
    add = parser.add_argument
    add("--benchmark", choices=BENCHMARKS, required=True)
    add("--scenario", choices=("Offline", "Server"), default="Offline", type=str.capitalize)
    add("--model", "--model-path", required=True)
    add(
        "--dataset-path",
        type=Path,
        required=True,
        help="a pickle can run code, so trust its source",
    )
    add("--accuracy", action="store_true", help="answer every sample once, and log the tokens")
    add("--total-sample-count", type=int, help="use only the first so many")
    add("--user-conf", type=Path, help="LoadGen's settings, which the next three override")
    add("--target-qps", type=float, help="the Server rate, or the Offline rate to expect")
    add("--min-duration", type=float, help="seconds; the rules say 600")
    add("--min-query-count", type=int)
    add("--max-new-tokens", type=int, help="default: the benchmark's")
    add("--output-log-dir", type=Path, default=Path("output-logs"))
    add(
        "--engine",
        type=engine_argument,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="an argument of LLM, such as tensor_parallel_size=4",
    )
    args = parser.parse_args()
    for name in (
        "total_sample_count",
        "target_qps",
        "min_duration",
        "min_query_count",
        "max_new_tokens",
    ):
        if (value := getattr(args, name)) is not None and not 0 < value < 2**31:
            parser.error(f"--{name.replace('_', '-')} should be a positive number, not {value}")
    return args


def settings_for(args: argparse.Namespace, samples: int) -> Any:
    settings = loadgen.TestSettings()
    settings.scenario = getattr(loadgen.TestScenario, args.scenario)
    settings.mode = (
        loadgen.TestMode.AccuracyOnly if args.accuracy else loadgen.TestMode.PerformanceOnly
    )
    # LoadGen reads the rules that it carries along with any file. It takes no BOM.
    text = args.user_conf.read_text(encoding="utf-8-sig") if args.user_conf else ""
    with tempfile.TemporaryDirectory() as folder:
        (conf := Path(folder, "user.conf")).write_text(text)
        if settings.FromConfig(str(conf), args.benchmark, args.scenario) != 0:
            raise ValueError(f"LoadGen cannot read {args.user_conf}")
    settings.use_token_latencies = True
    settings.ttft_latency = int(BENCHMARKS[args.benchmark].ttft_ms * 1e6)
    settings.tpot_latency = int(BENCHMARKS[args.benchmark].tpot_ms * 1e6)
    settings.performance_sample_count_override = samples
    if args.target_qps:
        settings.server_target_qps = settings.offline_expected_qps = args.target_qps
    if args.min_duration:
        settings.min_duration_ms = int(args.min_duration * 1e3)
    if args.min_query_count:
        settings.min_query_count = args.min_query_count
    return settings


def check_inputs_are_kept(args: argparse.Namespace) -> None:
    for log in args.output_log_dir.glob("mlperf_log_*"):
        for given in (args.dataset_path, args.user_conf):
            if given and log.samefile(given):
                raise ValueError(f"LoadGen would write over {given}; give another --output-log-dir")


def run(args: argparse.Namespace) -> None:
    check_inputs_are_kept(args)
    prompts = read_prompts(args.dataset_path)[: args.total_sample_count]
    args.output_log_dir.mkdir(parents=True, exist_ok=True)
    settings = settings_for(args, len(prompts))
    logs = loadgen.LogSettings()
    logs.enable_trace = False
    logs.log_output.outdir = str(args.output_log_dir)
    logs.log_output.copy_summary_to_stdout = True

    # The rules forbid reusing the work of one query for another.
    engine = load_engine(dict(args.engine) | {"model": args.model, "enable_prefix_caching": False})
    max_new_tokens = args.max_new_tokens or BENCHMARKS[args.benchmark].max_new_tokens
    system = SystemUnderTest(engine, prompts, max_new_tokens, args.scenario == "Server")
    sut = loadgen.ConstructSUT(system.issue, lambda: None)
    library = loadgen.ConstructQSL(len(prompts), len(prompts), lambda _: None, lambda _: None)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # A test cannot be told to stop.
    loadgen.StartTestWithLogSettings(sut, library, settings, logs)
    loadgen.DestroyQSL(library)
    loadgen.DestroySUT(sut)
    if system.errors:
        raise ValueError(f"{len(system.errors)} samples failed: {system.errors[0]}")


if __name__ == "__main__":
    try:
        run(parse_arguments())
    except (OSError, TypeError, ValueError) as error:
        sys.exit(f"chaski: error: {error}")
