"""Crash-test a program's files from pytest, with the `crashgate` binary of this package."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypedDict

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["CheckError", "Finding", "Model", "Options", "Report", "check"]

Model = Literal["kill", "ext4-journal", "ext4", "xfs", "btrfs", "posix"]


class Options(TypedDict, total=False):
    """The options of `crashgate check`, which its `--help` explains."""

    dir: str | os.PathLike[str]
    setup: str
    read: str
    assert_: str
    then: str
    ack: str
    unchanged: bool
    serve: str
    ready: str
    fs: list[Model]
    crashes: Literal[1, 2]
    faults: bool
    damage: bool
    race: list[str]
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
    run: str | Sequence[str | os.PathLike[str]],
    *,
    cwd: str | os.PathLike[str] = ".",
    env: Mapping[str, str] | None = None,
    out: str | os.PathLike[str] | None = None,
    **options: Unpack[Options],
) -> Report:
    """Crash-test a program, and raise `CheckError` unless it passes.

    `run` is a line for `sh -c`, or a program and its arguments. Relative paths start at
    `cwd`, which commands know as `$CRASHGATE_ROOT`. `env` adds variables. `out` is by
    default a temporary folder, which is kept only if it holds a finding.
    """
    __tracebackhide__ = True
    program = ["sh", "-c", run] if isinstance(run, str) else list(run)
    # With no program, the binary would run the checks of crashgate.toml.
    if not program:
        raise ValueError("check needs a program")

    folder = Path(cwd, out or tempfile.mkdtemp(prefix="crashgate-out-")).absolute()
    report: Report | None = None
    try:
        ran = subprocess.run(
            [_binary(), "check", f"--out={folder}", *_flags(options), "--", *program],
            cwd=cwd,
            env={**os.environ, **(env or {})},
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


def _flags(options: Mapping[str, object]) -> Iterator[str]:
    for name, given in options.items():
        flag = "--" + name.rstrip("_").replace("_", "-")
        for value in given if isinstance(given, (list, tuple)) else [given]:
            if value is True:
                yield flag
            elif value is not False and value is not None:
                yield f"{flag}={value}"
