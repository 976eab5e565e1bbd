"""Writes the wheel for `cargo xtask dist`, and prints its path.

Usage: build_wheel.py BINARY DIST VERSION PLATFORMS

The binary is installed as a script, so that no Python stands between a user and it.
Only the standard library is used, so that building downloads nothing.
"""

import base64
import hashlib
import stat
import sys
import zipfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
LICENSES = ["LICENSE-APACHE", "LICENSE-MIT"]


def metadata(version: str) -> str:
    lines = [
        "Metadata-Version: 2.4",
        "Name: crashgate",
        f"Version: {version}",
        "Summary: Finds the crashes that corrupt your program's files",
        "License-Expression: MIT OR Apache-2.0",
        *(f"License-File: {name}" for name in LICENSES),
        "Requires-Python: >=3.9",
        "Description-Content-Type: text/markdown",
        "",
        (HERE.parent / "README.md").read_text(encoding="utf-8"),
    ]
    return "\n".join(lines)


def wheel_file(platforms: str) -> str:
    tags = "".join(f"Tag: py3-none-{platform}\n" for platform in platforms.split("."))
    return f"Wheel-Version: 1.0\nGenerator: xtask\nRoot-Is-Purelib: false\n{tags}"


def record_line(name: str, content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=")
    return f"{name},sha256={digest.decode()},{len(content)}\n"


def build(binary: str, dist: str, version: str, platforms: str) -> Path:
    info = f"crashgate-{version}.dist-info"
    script = f"crashgate-{version}.data/scripts/crashgate"
    members = {script: Path(binary).read_bytes()}
    for name in ["crashgate/__init__.py", "crashgate/py.typed"]:
        members[name] = (HERE / name).read_bytes()
    for name in LICENSES:
        members[f"{info}/licenses/{name}"] = (HERE.parents[1] / name).read_bytes()
    members[f"{info}/METADATA"] = metadata(version).encode()
    members[f"{info}/WHEEL"] = wheel_file(platforms).encode()
    record = "".join(record_line(*member) for member in members.items())
    members[f"{info}/RECORD"] = f"{record}{info}/RECORD,,\n".encode()

    path = Path(dist, f"crashgate-{version}-py3-none-{platforms}.whl")
    with zipfile.ZipFile(path, "w") as wheel:
        for name, content in members.items():
            entry = zipfile.ZipInfo(name)
            mode = 0o755 if name == script else 0o644
            entry.external_attr = (stat.S_IFREG | mode) << 16
            wheel.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return path


if __name__ == "__main__":
    print(build(*sys.argv[1:]))
