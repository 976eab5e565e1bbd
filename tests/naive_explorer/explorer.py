"""Judges a store by trying every sequence of operations and kills, the shortest first.

It is model-written from "What must hold" in docs/stores.md, without sight of
crashgate's source. The rule numbers below are those of that section.
"""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum

from interpreter import START, Files, Lines, Run, run
from steps import Operation, Store

# With so few sets of files, every command on each fits in crashgate's count of runs.
MOST_FILE_SETS = 60
# The manual ends a sequence with more results in doubt.
MOST_IN_DOUBT = 8


class Verdict(Enum):
    """The value is crashgate's exit code."""

    PASS = 0
    FAIL = 1
    NO_VERDICT = 2


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    reason: str = ""
    path: tuple[str, ...] = ()


class Unsuitable(Exception):
    """The store is too large, or the manual does not settle its verdict."""


@dataclass(frozen=True)
class Command:
    op: Operation
    value: str

    def on(self, files: Files) -> Run:
        return run(self.op.steps, self.value, files)

    def plainly(self, files: Files) -> Files:
        """The plain run leaves maintenance out."""
        return files if self.op.unchanged else self.on(files).files

    def may_remove(self, line: str) -> bool:
        if self.op.removes is None:
            return False
        return re.search(self.op.removes.replace("$v", self.value), line) is not None

    def __str__(self) -> str:
        return f"{self.op.name} {self.value}".strip()


@dataclass(frozen=True)
class State:
    files: Files
    # What the same operations leave when run plainly, with and without each one that
    # is in doubt.
    plain_runs: frozenset[Files]
    is_plain: bool


@dataclass(frozen=True)
class Broken:
    rule: str


class Explorer:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.commands = [
            Command(op, value)
            for op in store.operations
            for value in op.values or ("",)
        ]
        self.repair = Command(Operation("list", store.read, unchanged=True), "")

    def read(self, files: Files) -> Lines | None:
        result = self.repair.on(files)
        return result.output if result.succeeded else None

    def commands_on(self, files: Files) -> list[Command]:
        """A read that repairs the files is also run and crashed as an operation."""
        repairs = bool(self.repair.on(files).after_each_call)
        return [*self.commands, self.repair] if repairs else self.commands

    def file_sets(self) -> set[Files]:
        """All files that any sequence leaves, whether or not it breaks a rule."""
        seen = {START}
        waiting = [START]
        while waiting:
            files = waiting.pop()
            for command in self.commands_on(files):
                fresh = set(command.on(files).after_each_call) - seen
                seen |= fresh
                waiting.extend(fresh)
            if len(seen) > MOST_FILE_SETS:
                raise Unsuitable("too many sets of files")
        return seen

    def why_no_verdict(self) -> str | None:
        file_sets = self.file_sets()
        if self.read(START) is None:
            raise Unsuitable("the read fails from the start")
        runs = [(c, files, c.on(files)) for c in self.commands for files in file_sets]
        if all(self.read(files) == self.read(ran.files) for _, files, ran in runs):
            return "no operation changes the read"
        for op in self.store.operations:
            if not any(ran.succeeded for command, _, ran in runs if command.op is op):
                return "an operation fails wherever it is run"
        return None

    def finish_plainly(self, state: State, command: Command) -> State | Broken:
        ran = command.on(state.files)
        before, after = self.read(state.files), self.read(ran.files)
        if before is None or after is None:
            return Broken("1: the files cannot be read")
        if not ran.succeeded and after != before:
            return Broken("1: a failure changes the read")
        if any(line not in after and not command.may_remove(line) for line in before):
            return Broken("1: a line is lost")
        return State(ran.files, frozenset({ran.files}), is_plain=True)

    def finish(self, state: State, command: Command) -> State | Broken:
        if state.is_plain and not command.op.unchanged:
            return self.finish_plainly(state, command)
        ran = command.on(state.files)
        alike = {
            plain
            for plain in state.plain_runs
            if command.on(plain).succeeded == ran.succeeded
        }
        if ran.succeeded:
            # Rule 3: an acknowledgement ends the doubt, in favour of what is seen now.
            results = map(command.plainly, state.plain_runs)
            read = self.read(ran.files)
            plain_runs = {files for files in results if self.read(files) == read}
        elif alike:
            # A failure acknowledges nothing, so what was in doubt stays in doubt.
            others = state.plain_runs - alike
            failed = {command.plainly(plain) for plain in alike}
            if self.read(ran.files) not in map(self.read, failed):
                return Broken("4: it fails in no plain run that gives this read")
            plain_runs = failed | others
        else:
            return Broken("4: an operation fails, but not in the plain run")
        return self.checked(ran.files, frozenset(plain_runs), "2")

    def kill(self, state: State, command: Command, files: Files) -> State | Broken:
        whole = {command.plainly(plain) for plain in state.plain_runs}
        return self.checked(files, state.plain_runs | whole, "3")

    def checked(
        self, files: Files, plain_runs: frozenset[Files], rule: str
    ) -> State | Broken:
        read = self.read(files)
        if read is None or read not in map(self.read, plain_runs):
            return Broken(f"{rule}: the read is that of no plain run")
        return State(files, plain_runs, is_plain=False)

    def moves(self, state: State) -> Iterator[tuple[str, State | Broken]]:
        for command in self.commands_on(state.files):
            yield str(command), self.finish(state, command)
            for call, files in enumerate(command.on(state.files).after_each_call, 1):
                move = f"{command}, killed after call {call}"
                yield move, self.kill(state, command, files)

    def shortest_failure(self) -> Judgement | None:
        start = State(START, frozenset({START}), is_plain=True)
        paths: dict[State, tuple[str, ...]] = {start: ()}
        waiting = deque([start])
        while waiting:
            state = waiting.popleft()
            if len(state.plain_runs) > MOST_IN_DOUBT:
                raise Unsuitable("too many results in doubt")
            for move, result in self.moves(state):
                path = (*paths[state], move)
                if isinstance(result, Broken):
                    return Judgement(Verdict.FAIL, f"rule {result.rule}", path)
                if result not in paths:
                    paths[result] = path
                    waiting.append(result)
        return None


def judge(store: Store) -> Judgement:
    explorer = Explorer(store)
    excuse = explorer.why_no_verdict()
    failure = explorer.shortest_failure()
    if excuse is None:
        return failure or Judgement(Verdict.PASS)
    if failure is not None:
        raise Unsuitable("both a bug and a reason for no verdict")
    return Judgement(Verdict.NO_VERDICT, excuse)
