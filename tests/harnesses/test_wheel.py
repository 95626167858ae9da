"""The installed wheel needs no system package."""

import re
import subprocess
from importlib.metadata import distribution
from pathlib import Path

import chaski
import pytest

PACKAGE = Path(chaski.__file__).parent
# Every manylinux system has these.
SYSTEM = r"lib(c|m|dl|rt|pthread|resolv|gcc_s|stdc\+\+|z)\.so\.\d+"


def test_it_is_manylinux():
    assert "-manylinux_" in distribution("chaski").read_text("WHEEL")


@pytest.mark.parametrize("pattern", ["chaski", "_core*.so", "libchaski_grpc.so"])
def test_it_carries_its_libraries(pattern):
    (binary,) = PACKAGE.glob(pattern)
    listing = subprocess.run(["ldd", binary], capture_output=True, text=True, check=True).stdout
    libraries = dict(re.findall(r"(\S+) => (\S+)", listing))
    outside = [name for name, path in libraries.items() if "/chaski.libs/" not in path]
    assert len(outside) < len(libraries)
    assert [name for name in outside if not re.fullmatch(SYSTEM, name)] == []


def test_it_carries_their_licences():
    files = {path.name: path for path in distribution("chaski").files if "licenses" in path.parts}
    (tls,) = (name for name in files if name.startswith("libssl"))
    assert "OpenSSL" in files[tls].read_text()
    assert "libjs-chart.js: " in files["README.txt"].read_text()
    assert "LESSER GENERAL PUBLIC" in files["LGPL-3"].read_text()
