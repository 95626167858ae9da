"""Runs the built programs, and gathers what they measure."""

import json
import os
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass
class Harness:
    programs: Path
    out: Path
    scratch: Path
    text: Path
    is_rehearsal: bool
    figures: list[dict[str, Any]] = field(default_factory=list)

    @property
    def torch_device(self) -> str:
        return "cpu" if self.is_rehearsal else "cuda"

    def launch(
        self, *command: object, stdin: str = "", env: dict[str, str] | None = None
    ) -> subprocess.CompletedProcess[str]:
        libraries = [str(self.programs / "lib"), os.environ.get("LD_LIBRARY_PATH", "")]
        paths = {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, libraries))}
        words = list(map(str, command))
        result = subprocess.run(
            words,
            input=stdin,
            capture_output=True,
            text=True,
            env=os.environ | paths | (env or {}),
            check=False,
        )
        with (self.out / "log.txt").open("a") as log:
            log.write(f"$ {' '.join(words)}\n{result.stderr}{result.stdout[-5000:]}\n")
        return result

    def chaski(
        self, *args: object, stdin: str = "", env: dict[str, str] | None = None
    ) -> list[dict[str, Any]]:
        result = self.launch(self.programs / "chaski", *args, "--json", stdin=stdin, env=env)
        if result.returncode != 0:
            raise RuntimeError(result.stderr)
        return [json.loads(line) for line in result.stdout.split("\n") if line]

    def report(self, name: str, value: object, goal: str = "", met: bool | None = None) -> None:
        """Writes at once, so that a run that is cut short keeps what it found."""
        self.figures.append({"name": name, "value": value, "goal": goal, "met": met})
        (self.out / "figures.json").write_text(json.dumps(self.figures, indent=1))
        verdict = {None: "", True: "met", False: "MISSED"}[met]
        shown = f"{value:.5g}" if isinstance(value, float) else value
        print(f"| {name} | {shown} | {goal} | {verdict} |", flush=True)
