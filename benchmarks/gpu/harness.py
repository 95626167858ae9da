"""Runs the built programs, and gathers what they measure."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


def in_nvidia_wheels(pattern: str) -> list[str]:
    return [str(found) for place in sys.path for found in Path(place, "nvidia").glob(pattern)]


@dataclass
class Result:
    status: int
    output: str
    log: str


@dataclass
class Harness:
    programs: Path
    out: Path
    work: Path
    """Keeps the models that parts share, from one run to the next."""
    text: Path
    is_rehearsal: bool
    deadline: float = 0
    """When the running part has to end, by `time.monotonic`."""
    figures: list[dict[str, Any]] = field(default_factory=list)

    @property
    def torch_device(self) -> str:
        return "cpu" if self.is_rehearsal else "cuda"

    def environment(self) -> dict[str, str]:
        def before(name: str, *folders: str) -> str:
            return os.pathsep.join(filter(None, [*folders, os.environ.get(name)]))

        libraries = [str(self.programs / "lib"), *in_nvidia_wheels("*/lib")]
        return os.environ | {
            "LD_LIBRARY_PATH": before("LD_LIBRARY_PATH", *libraries),
            "PATH": before("PATH", *in_nvidia_wheels("*/bin")),
        }

    def launch(
        self,
        *command: object,
        stdin: str = "",
        env: dict[str, str] | None = None,
        logs_output: bool = True,
    ) -> Result:
        """The program writes to the log itself, so a run that is cut short leaves all it said."""
        words = list(map(str, command))
        with (self.out / "log.txt").open("a+", errors="replace") as log:
            print("$", *words, file=log, flush=True)
            start = log.tell()
            done = subprocess.run(
                words,
                input=stdin,
                stdout=log if logs_output else subprocess.PIPE,
                stderr=log,
                text=True,
                env=self.environment() | (env or {}),
                timeout=self.deadline - time.monotonic(),
                check=False,
            )
            log.seek(start)
            return Result(done.returncode, done.stdout or "", log.read())

    def require(
        self, *command: object, stdin: str = "", env: dict[str, str] | None = None
    ) -> Result:
        result = self.launch(*command, stdin=stdin, env=env, logs_output=False)
        if result.status != 0:
            raise RuntimeError(result.log)
        return result

    def chaski(
        self, *args: object, stdin: str = "", env: dict[str, str] | None = None
    ) -> list[dict[str, Any]]:
        result = self.require(self.programs / "chaski", *args, "--json", stdin=stdin, env=env)
        return [json.loads(line) for line in result.output.split("\n") if line]

    def report(self, name: str, value: object, goal: str = "", met: bool | None = None) -> None:
        """Writes at once, so that a run that is cut short keeps what it found."""
        self.figures.append({"name": name, "value": value, "goal": goal, "met": met})
        (self.out / "figures.json").write_text(json.dumps(self.figures, indent=1))
        verdict = {None: "", True: "met", False: "MISSED"}[met]
        shown = f"{value:.5g}" if isinstance(value, float) else value
        print(f"| {name} | {shown} | {goal} | {verdict} |", flush=True)
