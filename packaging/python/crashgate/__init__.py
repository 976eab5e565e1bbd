"""Crash-test a program's files from pytest, with the `crashgate` binary of this package."""

from __future__ import annotations

import inspect
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypedDict, Union

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["CheckError", "Command", "Finding", "Model", "Options", "Report", "check"]

Model = Literal["kill", "ext4-journal", "ext4", "xfs", "btrfs", "posix"]
# A line for `sh -c`, or a function at the top level of its module.
Command = Union[str, Callable[[], object]]  # noqa: UP007 (Python 3.9 has no `|`)


class Options(TypedDict, total=False):
    """The options of `crashgate check`, which its `--help` explains."""

    dir: str | os.PathLike[str]
    setup: Command
    read: Command
    assert_: Command
    then: Command
    ack: str
    unchanged: bool
    serve: Command
    ready: Command
    fs: list[Model]
    crashes: Literal[1, 2]
    faults: bool
    damage: bool
    race: list[Command]
    race_threads: bool
    busy: str
    pause: str
    preemptions: int
    no_prune: bool
    allow: list[Literal["undone"]]
    baseline: str | os.PathLike[str]
    allow_write: list[str | os.PathLike[str]]
    allow_network: bool
    restart_after: str
    ignore: list[str]
    ignore_path: list[str]
    timeout: str
    max_states: int
    max_time: str
    budget: str
    sample: int
    seed: int
    jobs: int
    no_namespace: bool


class Finding(TypedDict):
    """One cause of failing states. `folder` is what to give to `crashgate replay`."""

    kind: Literal["corrupt", "undone", "race"]
    fs: list[Model]
    summary: str
    fix: list[str]
    known: bool
    folder: str


class Report(TypedDict):
    """The main members of `report.json`."""

    verdict: Literal["pass", "fail", "incomplete"]
    findings: list[Finding]


class CheckError(AssertionError):
    """A check found something, or reached no verdict. `report` is None if it never began."""

    def __init__(self, message: str, report: Report | None = None) -> None:
        super().__init__(message)
        self.report = report


def check(
    run: Command | Sequence[str | os.PathLike[str]],
    *,
    cwd: str | os.PathLike[str] = ".",
    env: Mapping[str, str] | None = None,
    out: str | os.PathLike[str] | None = None,
    **options: Unpack[Options],
) -> Report:
    """Crash-test a program, and raise `CheckError` unless it passes.

    `run` is a command, or a program and its arguments. A command is a line for `sh -c`, or a
    function. That runs in another process of this interpreter, in the data directory, and
    what it prints or returns is its output. Relative paths start at `cwd`, which commands
    know as `$CRASHGATE_ROOT`. `env` adds variables. `out` is by default a temporary folder,
    which is kept only if it holds a finding.
    """
    __tracebackhide__ = True
    variables = dict(os.environ)
    if callable(run) or any(callable(value) for _, value in _values(options)):
        # The function must find the packages that it finds here.
        variables["PATH"] = os.pathsep.join(
            [str(Path(sys.executable).parent), *os.get_exec_path()]
        )
        variables["PYTHONPATH"] = os.pathsep.join(
            os.path.abspath(it) for it in sys.path
        )
    run = _line(run) if callable(run) else run
    program = ["sh", "-c", run] if isinstance(run, str) else list(run)
    flags = list(_flags(options))
    # With no program, the binary would run the checks of crashgate.toml.
    if not program:
        raise ValueError("check needs a program")

    folder = Path(cwd, out or tempfile.mkdtemp(prefix="crashgate-out-")).absolute()
    report: Report | None = None
    try:
        ran = subprocess.run(
            [_binary(), "check", f"--out={folder}", *flags, "--", *program],
            cwd=cwd,
            env={**variables, **(env or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            check=False,
        )
        # A run that prints no result has written no report, and the file may be an earlier run's.
        if ran.stdout:
            report = json.loads((folder / "report.json").read_bytes())
        if ran.returncode != 0 or report is None:
            message = f"crashgate check did not pass\n{ran.stdout}{ran.stderr}"
            raise CheckError(message, report)
        if ran.stderr:
            warnings.warn(ran.stderr, stacklevel=2)
        return report
    finally:
        if not out and not (report and report["findings"]):
            shutil.rmtree(folder)


def _binary() -> str:
    """The installer records where it put the binary, which need not be on PATH."""
    files = metadata.files("crashgate") or []
    (binary,) = (file for file in files if file.name == "crashgate")
    return str(binary.locate())


def _line(function: Callable[..., object]) -> str:
    """Another process finds the function by its file and its name."""
    module, name = inspect.getmodule(function), getattr(function, "__name__", "")
    file = getattr(module, "__file__", None)
    if not file or getattr(module, name, None) is not function:
        raise TypeError(f"{function!r} must be defined at the top level of a module")
    return "call:" + shlex.quote(f"{os.path.abspath(file)}:{name}")


def _values(options: Mapping[str, object]) -> Iterator[tuple[str, object]]:
    for name, given in options.items():
        for value in given if isinstance(given, (list, tuple)) else [given]:
            yield name, value


def _flags(options: Mapping[str, object]) -> Iterator[str]:
    for name, value in _values(options):
        flag = "--" + name.rstrip("_").replace("_", "-")
        if value is True:
            yield flag
        elif value is not False and value is not None:
            yield f"{flag}={_line(value) if callable(value) else value}"
