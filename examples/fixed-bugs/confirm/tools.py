"""What the scripts in this folder share. They reproduce findings without crashgate.

Run one as `python3 of_PACKAGE.py FOLDER`, where FOLDER holds `site-packages` or `node_modules`,
as study.py installs them. They need strace and prlimit. None of them cuts the power: for such a
finding, strace shows that the sync is missing, and the script makes the files that the cut may leave.
"""

import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path

Command = list[str]


def python(program: str) -> Command:
    return [sys.executable, "-B", "-c", program]


def node(program: str) -> Command:
    """The program may use `await`."""
    return ["node", "-e", f"(async () => {{ {program} }})()"]


def run(command: Command) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command, input="", capture_output=True, text=True, timeout=60, check=False
    )


def output(command: Command) -> str:
    """What a command prints. It is an error if the command does not exit 0."""
    done = run(command)
    if done.returncode != 0:
        raise ChildProcessError(done.stderr)
    return done.stdout.strip()


def strace(*options: str) -> Command:
    return ["strace", "-f", "-y", "-o", "trace", *options]


def injecting(fault: str, path: str) -> Command:
    """A prefix for a command. The fault is written as for strace's `inject`."""
    paths = ["-P", path, "-P", os.path.abspath(path)]
    return strace("--quiet=path-resolution", "-e", f"inject={fault}", *paths)


def was_injected() -> bool:
    return "(INJECTED)" in Path("trace").read_text()


def is_killed(command: Command, call: str, path: str | None = None) -> bool:
    """Kills the command as it enters this call, which is written as for strace's `inject`."""
    fault = f"{call}:signal=KILL"
    prefix = injecting(fault, path) if path else strace("-e", f"inject={fault}")
    return run(prefix + command).returncode == -signal.SIGKILL


def size_limit(size: int) -> Command:
    """A prefix for a command, whose writes then stop at this offset as on a full disk."""
    return ["prlimit", f"--fsize={size}"]


def node_on_full_disk(size: int, program: str) -> Command:
    # A full disk sends no signal. The limit does, and a package's exit hook would act on it.
    return size_limit(size) + node(f'process.on("SIGXFSZ", () => {{}}); {program}')


def writes_and_syncs(command: Command) -> str:
    """The trace of the command's writes, renames and syncs."""
    output(strace("-e", "trace=/write|rename|sync") + command)
    return Path("trace").read_text()


def leaves_unsynced(command: Command, call: str, *, path: str = "") -> bool:
    """Whether the command makes a call that matches this pattern, and syncs nothing afterwards.

    With `path`, only a sync of a file or folder whose absolute path matches that pattern counts.
    """
    *before, after = re.split(call, writes_and_syncs(command))
    synced = rf"\d+<{path}>" if path else ""
    return bool(before) and not re.search(rf"sync\w*\({synced}", after)


def main(*reproductions: Callable[[], bool]) -> None:
    """Runs each one in a new folder, and prints its docstring with the result."""
    if len(sys.argv) != 2:
        sys.exit(f"usage: {sys.argv[0]} FOLDER_OF_INSTALLED_PACKAGE")
    installed = Path(sys.argv[1]).resolve()
    os.environ["PYTHONPATH"] = str(installed / "site-packages")
    os.environ["NODE_PATH"] = str(installed / "node_modules")
    # strace cannot see the calls that Node makes through io_uring.
    os.environ["UV_USE_IO_URING"] = "0"
    results = []
    for reproduction in reproductions:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            os.environ["HOME"] = os.environ["TMPDIR"] = folder
            try:
                results.append(reproduction())
            except (OSError, subprocess.TimeoutExpired) as error:
                print(error, file=sys.stderr)
                results.append(False)
        print("reproduced:" if results[-1] else "NOT REPRODUCED:", reproduction.__doc__)
    sys.exit(0 if all(results) else 1)
