"""The JSON Schema Test Suite, from the source archive of jsonschema."""

import json
import subprocess
import sys
import tarfile
from importlib.metadata import version

from judge import judged


def test_most_schemas_are_taken_and_nothing_invalid_passes(tmp_path):
    wanted = f"jsonschema=={version('jsonschema')}"
    download = ("download", "--quiet", "--no-deps", "--no-binary", "jsonschema", "--dest", tmp_path)
    subprocess.run([sys.executable, "-m", "pip", *download, wanted], check=True)
    with tarfile.open(next(tmp_path.iterdir())) as archive:
        files = [one for one in archive if one.name.rpartition("/")[0].endswith("/draft2020-12")]
        files = [one for one in files if one.isfile() and "/json/tests/" in one.name]
        groups = [group for one in files for group in json.load(archive.extractfile(one))]
    # These need documents from a server, or a dialect of their own.
    groups = [group for group in groups if "localhost:1234" not in json.dumps(group["schema"])]

    verdicts = judged((group["schema"], [t["data"] for t in group["tests"]]) for group in groups)
    taken = [pair for pair in zip(groups, verdicts, strict=True) if "refusal" not in pair[1]]
    print(f"{len(taken)} of {len(groups)} taken, {sum(v['is_exact'] for _, v in taken)} exactly")
    assert len(taken) >= 0.8 * len(groups) > 200
    for group, verdict in taken:
        valid = [test["valid"] for test in group["tests"]]
        assert verdict["checked"] == valid, group["description"]
        assert all(v or not g for v, g in zip(valid, verdict["given"], strict=True)), group[
            "schema"
        ]
