"""Runs steps on a dictionary of files, and keeps the files after every call."""

import functools
from dataclasses import dataclass
from typing import assert_never

from steps import Copy, Exit, If, Rename, Say, Show, Steps, Truncate, Unlink, Write

Lines = tuple[str, ...]
Files = frozenset[tuple[str, Lines]]

START: Files = frozenset({("data", ())})


@dataclass(frozen=True)
class Run:
    succeeded: bool
    output: Lines
    files: Files
    after_each_call: tuple[Files, ...]


class Process:
    def __init__(self, files: Files, value: str) -> None:
        self.files = dict(files)
        self.value = value
        self.output: list[str] = []
        self.after_each_call: list[Files] = []

    def fill(self, text: str) -> str:
        return text.replace("$v", self.value)

    def called(self) -> None:
        self.after_each_call.append(frozenset(self.files.items()))

    def open(self, file: str, append: bool) -> None:
        if not append or file not in self.files:
            self.files[file] = ()
            self.called()

    def write(self, file: str, line: str) -> None:
        self.files[file] += (line,)
        self.called()

    def execute(self, steps: Steps) -> int | None:
        """Returns the exit code, if one of the steps exits."""
        for step in steps:
            match step:
                case Truncate(file):
                    self.open(file, append=False)
                case Write(file, text, append):
                    self.open(file, append)
                    self.write(file, self.fill(text))
                case Copy(source, file, without, append):
                    self.open(file, append)
                    for line in self.files.get(source, ()):
                        if line != self.fill(without):
                            self.write(file, line)
                case Rename(source, file):
                    if source not in self.files:
                        return 1
                    self.files[file] = self.files.pop(source)
                    self.called()
                case Unlink(file):
                    if self.files.pop(file, None) is not None:
                        self.called()
                case Say(text):
                    self.output.append(self.fill(text))
                case Show(file):
                    self.output.extend(self.files.get(file, ()))
                case Exit(code):
                    return code
                case If(file, holds, then, otherwise):
                    met = file in self.files and (
                        holds is None or self.fill(holds) in self.files[file]
                    )
                    exited = self.execute(then if met else otherwise)
                    if exited is not None:
                        return exited
                case _:
                    assert_never(step)
        return None


@functools.lru_cache(maxsize=4096)
def run(steps: Steps, value: str, files: Files) -> Run:
    process = Process(files, value)
    code = process.execute(steps)
    return Run(
        succeeded=code in (None, 0),
        output=tuple(process.output),
        files=frozenset(process.files.items()),
        after_each_call=tuple(process.after_each_call),
    )
