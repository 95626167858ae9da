"""Asks the grammar and the final check directly, with no model."""

import json
import subprocess
from pathlib import Path

from program import PROGRAM


def judged(cases):
    """For each schema with its values: a `refusal`, or whether the grammar `is_exact`, which values
    a reply could be (`given`), and which pass the final check (`checked`)."""
    lines = [
        json.dumps([json.dumps(one, ensure_ascii=False) for one in (schema, *values)])
        for schema, values in cases
    ]
    program = Path(PROGRAM).parent / "tests/grammar/judge_texts"
    output = subprocess.check_output([program], input="\n".join(lines), text=True)
    return [json.loads(line) for line in output.splitlines()]
