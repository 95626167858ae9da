"""Adds the licences of the libraries in a repaired wheel to it, from Debian's copyright files."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

from auditwheel.wheeltools import InWheel

# The program has these compiled in, so the wheel has no file of theirs.
BUILT_IN = {"libcli11-dev", "libeigen3-dev", "nlohmann-json3-dev"}
BUILT_IN |= {"libjs-chart.js", "libjs-marked", "node-prismjs"}
BOOST_HEADER = "/usr/include/boost/version.hpp"

INTRODUCTION = """This wheel carries code from these Debian or Ubuntu packages, unchanged. Each
has its copyright file here. `apt-get source NAME=VERSION` fetches a source, and a library in
chaski.libs/ can be replaced by another build of it.

package: source=version
"""


def dpkg_query(*arguments: str) -> str:
    return subprocess.check_output(["dpkg-query", *arguments], text=True)


def package_with(pattern: str) -> str:
    return dpkg_query("--search", pattern).partition(":")[0]


def add_notices(wheel: Path) -> None:
    with InWheel(wheel, wheel) as root:
        # auditwheel puts a hash into the name of each library that it copies.
        names = (re.sub(r"-[0-9a-f]{8}\.", ".", path.name) for path in root.glob("*.libs/*"))
        packages = {package_with(f"*/{name}") for name in names}
        packages |= BUILT_IN | {package_with(BOOST_HEADER)}
        folder = next(root.glob("*.dist-info")) / "licenses/third-party"
        folder.mkdir(parents=True)
        for package in packages:
            shutil.copy(f"/usr/share/doc/{package}/copyright", folder / f"{package}.txt")
        # The copyright files refer to these for the full texts.
        shutil.copytree("/usr/share/common-licenses", folder / "common-licenses")
        line = "${Package}: ${source:Package}=${source:Version}\n"
        sources = dpkg_query("--show", f"--showformat={line}", *sorted(packages))
        (folder / "README.txt").write_text(INTRODUCTION + sources)


if __name__ == "__main__":
    add_notices(Path(sys.argv[1]).resolve())
