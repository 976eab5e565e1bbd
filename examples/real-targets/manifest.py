"""The targets of the hunt, as `targets/*.toml` lists them, and their installation."""

import os
import platform
import subprocess
import sys
import tomllib
from dataclasses import dataclass, field
from pathlib import Path

TARGETS = Path(__file__).with_name("targets")


@dataclass(frozen=True)
class Bug:
    """One cause. It counts if `check` reports it, and it then shows outside `check`."""

    finds: str
    """A regular expression for its finding's `kind: summary`."""
    harm: str
    by: str
    """`kill`, `limit`, `cut`, `overlap` or `open`: see confirm.py."""
    at: str = ""
    """For `kill` and `overlap`: a system call and a path, then which such call if not the first."""
    bytes: int = 0
    """For `limit`: the largest file that may be written."""
    same_as: str = ""
    """The target whose bug this is, so that it counts once."""
    documented: str = ""
    """Where the package speaks of the risk."""


@dataclass(frozen=True)
class Target:
    """One update through a package with its default settings, and a read of the result."""

    name: str
    source: str
    """`npm`, `pypi`, `crates`, `debian`, or `python` for its standard library."""
    package: str
    setup: str
    run: str
    read: str
    version: str = ""
    """Absent where the machine's own is used."""
    race: str = ""
    """A second update, to run at the same time."""
    needs: list[str] = field(default_factory=list)
    options: list[str] = field(default_factory=list)
    bugs: list[Bug] = field(default_factory=list)

    def installed_version(self) -> str:
        if self.source == "debian":
            query = ["dpkg-query", "--show", "--showformat=${source:Upstream-Version}"]
            return subprocess.check_output([*query, self.package], text=True)
        return self.version or platform.python_version()


def load() -> list[Target]:
    targets = []
    for file in sorted(TARGETS.glob("*.toml")):
        for name, table in tomllib.loads(file.read_text()).items():
            bugs = [Bug(**bug) for bug in table.pop("bug", [])]
            package = table.pop("package", name)
            targets.append(Target(name, file.stem, package, bugs=bugs, **table))
    return targets


def install(targets: list[Target], packages: Path) -> None:
    def names(source: str, separator: str) -> list[str]:
        chosen = [it for it in targets if it.source == source]
        pinned = {f"{it.package}{separator}{it.version}" for it in chosen}
        return sorted(pinned.union(*(it.needs for it in chosen)))

    apt = [
        "apt-get",
        "install",
        "-qq",
        "--no-install-recommends",
        "--no-upgrade",
        "strace",
        "xfsprogs",
    ]
    subprocess.run([*apt, *names("debian", "")], check=True)
    subprocess.run([sys.executable, "-m", "venv", packages / "python"], check=True)
    if wheels := names("pypi", "=="):
        pip = [packages / "python/bin/pip", "install", "--quiet", "--only-binary=:all:"]
        subprocess.run([*map(str, pip), *wheels], check=True)
    if modules := names("npm", "@"):
        npm = ["npm", "install", "--ignore-scripts", "--no-audit", "--save-exact"]
        subprocess.run([*npm, f"--prefix={packages}", *modules], check=True)
    if crates := names("crates", "@"):
        cargo = ["cargo", "install", "--quiet", "--locked", "--debug"]
        subprocess.run([*cargo, f"--root={packages / 'cargo'}", *crates], check=True)


def environment(packages: Path, home: Path) -> dict[str, str]:
    """Finds the packages and Debian's programs, and none of the user's settings."""
    installed = ["node_modules/.bin", "python/bin", "cargo/bin"]
    folders = [*(packages / it for it in installed), "/usr/bin"]
    return {
        "PATH": os.pathsep.join(map(str, [*folders, os.environ["PATH"]])),
        "NODE_PATH": str(packages / "node_modules"),
        "HOME": str(home),
        "LANG": "C.UTF-8",
        "PYTHONDONTWRITEBYTECODE": "1",
        "npm_config_update_notifier": "false",
    }
