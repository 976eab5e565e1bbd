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
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Union

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = [
    "CheckError",
    "Command",
    "Finding",
    "Model",
    "Operation",
    "Options",
    "Report",
    "StoreOptions",
    "Suite",
    "check",
    "verify",
]

Model = Literal["kill", "ext4-journal", "ext4", "xfs", "btrfs", "posix"]
Suite = Literal["model", "crash", "faults", "locks", "fuzz"]
# A line for `sh -c`, or a function at the top level of its module.
Command = Union[str, Callable[[], object]]  # noqa: UP007 (Python 3.9 has no `|`)
# Such a function gets an operation's values as keyword arguments, and `n` if it takes that.
CommandWithValues = Union[str, Callable[..., object]]  # noqa: UP007


class _SharedOptions(TypedDict, total=False):
    dir: str | os.PathLike[str]
    setup: Command
    serve: Command
    ready: Command
    fs: list[Model]
    busy: str
    allow: list[Literal["undone"]]
    baseline: str | os.PathLike[str]
    allow_write: list[str | os.PathLike[str]]
    allow_network: bool
    restart_after: str
    ignore: list[str]
    ignore_path: list[str]
    timeout: str
    max_time: str
    seed: int
    jobs: int
    no_namespace: bool
    claim: str


class Options(_SharedOptions, total=False):
    """The options of `crashgate check`, which its `--help` explains."""

    read: Command
    assert_: Command
    then: Command
    ack: str
    unchanged: bool
    crashes: Literal[1, 2]
    faults: bool
    damage: bool
    race: list[Command]
    race_threads: bool
    pause: str
    preemptions: int
    no_prune: bool
    max_states: int
    budget: str
    sample: int


class StoreOptions(_SharedOptions, total=False):
    """The keys of a `[store.NAME]` table in `crashgate.toml`."""

    settle: Command
    canonical: list[str]
    any_order: bool
    skip: list[Suite]


class Operation(TypedDict, total=False):
    """One thing that a user of the store can do. `with_` is the table's `with`."""

    run: CommandWithValues
    with_: Mapping[str, Sequence[str | int | bool]]
    removes: str
    expect: CommandWithValues
    unchanged: bool
    resumes: bool
    outside: bool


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
    line = _with_lines(run)
    program = ["sh", "-c", line] if isinstance(line, str) else list(line)
    # With no program, the binary would run the checks of crashgate.toml.
    if not program:
        raise ValueError("check needs a program")
    words = [*_flags(_with_lines(options)), "--", *program]
    return _execute("check", words, _has_function([run, options]), cwd, env, out)


def verify(
    *,
    read: Command,
    ops: Mapping[str, CommandWithValues | Operation],
    name: str = "store",
    profile: Literal["quick", "ci", "nightly"] = "quick",
    suite: Sequence[Suite] = (),
    shard: str | None = None,
    cwd: str | os.PathLike[str] = ".",
    env: Mapping[str, str] | None = None,
    out: str | os.PathLike[str] | None = None,
    **keys: Unpack[StoreOptions],
) -> Report:
    """Try the sequences of a store's operations, with crashes, faults and races.

    It raises `CheckError` unless the store passes. `read` gives all that a user can see, one
    record a line. `cwd`, `env` and `out` are as for `check`.
    """
    __tracebackhide__ = True
    table = _keys_of(_with_lines({"read": read, **keys}))
    table["ops"] = {
        key: _keys_of(it) if isinstance(it, dict) else it
        for key, it in _with_lines(ops).items()
    }
    options = {"store": json.dumps(table), "profile": profile, "suite": list(suite)}
    words = [*_flags({**options, "shard": shard}), "--", name]
    return _execute("verify", words, _has_function([read, ops, keys]), cwd, env, out)


def _execute(
    command: str,
    words: list[str],
    has_function: bool,
    cwd: str | os.PathLike[str],
    env: Mapping[str, str] | None,
    out: str | os.PathLike[str] | None,
) -> Report:
    __tracebackhide__ = True
    variables = dict(os.environ)
    if has_function:
        # The function must find the packages that it finds here.
        variables["PATH"] = os.pathsep.join(
            [str(Path(sys.executable).parent), *os.get_exec_path()]
        )
        variables["PYTHONPATH"] = os.pathsep.join(
            os.path.abspath(it) for it in sys.path
        )

    folder = Path(cwd, out or tempfile.mkdtemp(prefix="crashgate-out-")).absolute()
    report: Report | None = None
    try:
        ran = subprocess.run(
            [_binary(), command, f"--out={folder}", *words],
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
            message = f"crashgate {command} did not pass\n{ran.stdout}{ran.stderr}"
            raise CheckError(message, report)
        if ran.stderr:
            warnings.warn(ran.stderr, stacklevel=3)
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


def _with_lines(value: object) -> Any:
    """The same value, with each function as a `call:` line and each path as a string."""
    if isinstance(value, Mapping):
        return {key: _with_lines(it) for key, it in value.items()}
    if isinstance(value, (list, tuple)):
        return [_with_lines(it) for it in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return _line(value) if callable(value) else value


def _has_function(value: object) -> bool:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, (list, tuple)):
        return any(map(_has_function, value))
    return callable(value)


def _keys_of(options: Mapping[str, object]) -> dict[str, object]:
    """Spells the names as the command line and `crashgate.toml` do."""
    return {name.rstrip("_").replace("_", "-"): it for name, it in options.items()}


def _flags(options: Mapping[str, object]) -> Iterator[str]:
    for key, given in _keys_of(options).items():
        for value in given if isinstance(given, list) else [given]:
            if value is True:
                yield f"--{key}"
            elif value is not False and value is not None:
                yield f"--{key}={value}"
