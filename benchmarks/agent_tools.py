"""Prints the schemas of 40 tools like a coding agent's, one a line, for mask_benchmark."""

import json
from typing import Any

TEXT = {"type": "string", "description": "What the model should know of this parameter. " * 4}
TASK = {
    "type": "object",
    "properties": {"title": TEXT, "status": {"enum": ["open", "started", "done"]}},
    "required": ["title", "status"],
}
PARAMETERS: dict[str, dict[str, Any]] = {
    "path": TEXT,
    "content": {**TEXT, "minLength": 1},
    "limit": {"type": "integer", "minimum": 1, "maximum": 2000},
    "recursive": {"type": "boolean"},
    "mode": {"enum": ["content", "files_with_matches", "count"]},
    "url": {**TEXT, "format": "uri"},
    "globs": {"type": "array", "items": TEXT},
    "timeout": {"anyOf": [{"type": "number"}, {"type": "null"}]},
    "tasks": {"type": "array", "items": TASK},
    "branch": {**TEXT, "pattern": "^[a-z0-9/-]+$"},
}

for number in range(40):
    names = (list(PARAMETERS) * 2)[number % 10 :][: 2 + number % 7]
    properties = {f"{name}_{number}": PARAMETERS[name] for name in names}
    print(
        json.dumps({"type": "object", "properties": properties, "required": list(properties)[:2]})
    )
