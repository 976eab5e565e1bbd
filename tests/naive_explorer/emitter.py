"""Writes a store as a crashgate.toml and a POSIX sh script.

Each `echo` is one write, so the script makes the calls that the interpreter assumes.
Only `mv` and `rm` start a process.
"""

import json
from pathlib import Path
from typing import assert_never

from steps import (
    Copy,
    Exit,
    If,
    Rename,
    Say,
    Show,
    Step,
    Steps,
    Store,
    Truncate,
    Unlink,
    Write,
)

PRELUDE = """\
v=$2
lines() {
    [ -e "$1" ] || return 0
    while read -r line; do [ "$line" = "$2" ] || echo "$line"; done < "$1"
}
holds() {
    [ -e "$1" ] || return 1
    while read -r line; do [ "$line" != "$2" ] || return 0; done < "$1"
    return 1
}
"""


def command(step: Step) -> str:
    match step:
        case Truncate(file):
            return f": > {file}"
        case Write(file, text, append):
            return f'echo "{text}" {">>" if append else ">"} {file}'
        case Copy(source, file, without, append):
            return f'lines {source} "{without}" {">>" if append else ">"} {file}'
        case Rename(source, file):
            return f"[ -e {source} ] || exit 1; mv -f {source} {file}"
        case Unlink(file):
            return f"[ ! -e {file} ] || rm -f {file}"
        case Say(text):
            return f'echo "{text}"'
        case Show(file):
            return f'lines {file} ""'
        case Exit(code):
            return f"exit {code}"
        case If(file, holds, then, otherwise):
            test = f"[ -e {file} ]" if holds is None else f'holds {file} "{holds}"'
            return f"if {test}; then {block(then)}; else {block(otherwise)}; fi"
        case _:
            assert_never(step)


def block(steps: Steps, separator: str = "; ") -> str:
    return separator.join(map(command, steps)) or ":"


def script(store: Store) -> str:
    arms = {"list": store.read} | {op.name: op.steps for op in store.operations}
    indent = "\n    "
    body = "".join(
        f"{name}){indent}{block(steps, indent)} ;;\n" for name, steps in arms.items()
    )
    return f"{PRELUDE}case $1 in\n{body}esac\nexit 0\n"


def table(store: Store) -> str:
    lines = ["[store.random]", 'setup = ": > data"', 'read = "sh store.sh list"']
    for op in store.operations:
        keys = [f'run = "sh store.sh {op.name}{" $v" if op.values else ""}"']
        if op.values:
            keys.append(f"with.v = {json.dumps(op.values)}")
        if op.removes is not None:
            keys.append(f"removes = {json.dumps(op.removes)}")
        if op.unchanged:
            keys.append("unchanged = true")
        lines.append(f"ops.{op.name} = {{ {', '.join(keys)} }}")
    return "\n".join(lines) + "\n"


def emit(store: Store, folder: Path) -> None:
    (folder / "store.sh").write_text(script(store))
    (folder / "crashgate.toml").write_text(table(store))
