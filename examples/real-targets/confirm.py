"""Brings a bug about without `check`, and has the package read what is left.

A bug is confirmed when that read is neither as before the update nor as after it.

kill     strace sends SIGKILL as the program enters one call.
limit    The kernel refuses to grow a file past RLIMIT_FSIZE.
cut      The image of a mounted XFS is copied, once another file's fsync has committed
         the journal, and the copy is mounted.
overlap  strace delays one call, and the second update runs meanwhile. Both must succeed,
         and the read must differ from that of either serial order.
open     The state that `check` saved is written out, and the package opens it.
"""

import os
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import permutations
from pathlib import Path

from manifest import Bug, Target

COMMAND_SECONDS_MAX = 60
OVERLAP_SECONDS = 5
XFS_BYTES_MIN = 300 << 20
# `sh` exits with 128 plus the signal that ended its child, or is itself that child.
KILLED = (137, -9)


@dataclass(frozen=True)
class Reading:
    code: int
    stdout: bytes
    stderr: bytes = field(compare=False)

    def __str__(self) -> str:
        return f"exit {self.code}, {self.stdout[:60]!r}, {self.stderr[-160:]!r}"


def strace(at: str, effect: str, data: Path, log: Path) -> list[str]:
    call, path, *nth = at.split()
    command = [
        "strace",
        "-f",
        "-qq",
        f"--output={log}",
        "--signal=none",
        f"--trace={call}",
    ]
    command += [f"--inject={call}:{effect}:when={nth[0] if nth else 1}"]
    return command if path == "*" else [*command, "-P", path, "-P", str(data / path)]


class Bench:
    """Runs one target's commands on real files, each time in a fresh folder of `scratch`."""

    def __init__(self, target: Target, environment: dict[str, str], scratch: Path):
        self.target = target
        self.environment = environment
        self.scratch = scratch
        self.start = self.new_folder()
        self.must(target.setup, self.start)
        self.old = self.read(self.fresh_copy())
        finished = self.fresh_copy()
        self.must(target.run, finished)
        self.new = self.read(finished)
        is_unchanged = "--unchanged" in target.options
        if self.new.code != 0 or (self.old == self.new) != is_unchanged:
            raise RuntimeError(f"the read does not show the update: {self.new}")

    def damage(self, bug: Bug, crashgate: str, finding: str) -> Reading | None:
        """What the read shows once the bug has struck, unless that is legal."""
        match bug.by:
            case "kill":
                reading = self.read_after_kill(bug)
            case "limit":
                data = self.fresh_copy()
                self.shell(self.target.run, data, ["prlimit", f"--fsize={bug.bytes}"])
                reading = self.read(data)
            case "cut":
                reading = self.read_after_cut(commit_journal=True)
            case "overlap":
                return self.damage_by_overlap(bug)
            case "open":
                data = self.new_folder()
                replay = [crashgate, "replay", finding, "--into", str(data)]
                if self.execute(replay, self.scratch).code != 1:
                    raise RuntimeError(f"{finding} does not replay")
                reading = self.read(data)
            case _:
                raise RuntimeError(f"no way to confirm is called {bug.by}")
        return None if reading in (self.old, self.new) else reading

    def is_undone_by_a_cut(self) -> bool:
        return self.read_after_cut(commit_journal=False) == self.old

    def damage_by_overlap(self, bug: Bug) -> Reading | None:
        updates = [self.target.run, self.target.race]
        serial = []
        for order in permutations(updates):
            data = self.fresh_copy()
            for update in order:
                self.must(update, data)
            serial.append(self.read(data))

        data = self.fresh_copy()
        calls = data.with_name("calls")
        calls.touch()
        held = strace(bug.at, f"delay_enter={OVERLAP_SECONDS}s", data, calls)
        with ThreadPoolExecutor() as pool:
            first = pool.submit(self.must, self.target.run, data, held)
            # strace writes a call down as the program enters it.
            while not first.done() and not calls.read_text():
                time.sleep(0.01)
            self.must(self.target.race, data)
            first.result()
        reading = self.read(data)
        return None if reading in serial else reading

    def read_after_kill(self, bug: Bug) -> Reading:
        data = self.fresh_copy()
        wrapper = strace(bug.at, "signal=KILL", data, Path(os.devnull))
        ran = self.shell(self.target.run, data, wrapper)
        if ran.code not in KILLED:
            raise RuntimeError(f"no kill at {bug.at}: {ran}")
        return self.read(data)

    def read_after_cut(self, commit_journal: bool) -> Reading:
        with tempfile.TemporaryDirectory(dir=self.scratch) as images:
            live, cut = Path(images, "live"), Path(images, "cut")
            live.touch()
            os.truncate(live, XFS_BYTES_MIN)
            subprocess.run(["mkfs.xfs", "-q", live], check=True)
            with self.mounted(live) as volume:
                subprocess.run(["cp", "-a", self.start, volume / "data"], check=True)
                subprocess.run(["sync", "--file-system", volume], check=True)
                self.must(self.target.run, volume / "data")
                if commit_journal:
                    self.must("echo > other && sync other", volume)
                subprocess.run(["cp", "--sparse=always", live, cut], check=True)
            with self.mounted(cut) as volume:
                return self.read(volume / "data")

    @contextmanager
    def mounted(self, image: Path) -> Iterator[Path]:
        volume = self.new_folder()
        subprocess.run(["mount", "-o", "loop,nouuid", image, volume], check=True)
        try:
            yield volume
        finally:
            subprocess.run(["umount", volume], check=True)

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def fresh_copy(self) -> Path:
        data = self.new_folder() / "data"
        subprocess.run(["cp", "-a", self.start, data], check=True)
        return data

    def read(self, data: Path) -> Reading:
        return self.shell(self.target.read, data)

    def must(self, line: str, data: Path, wrapper: Sequence[str] = ()) -> None:
        if (ran := self.shell(line, data, wrapper)).code != 0:
            raise RuntimeError(f"{line} fails: {ran}")

    def shell(self, line: str, data: Path, wrapper: Sequence[str] = ()) -> Reading:
        return self.execute([*wrapper, "sh", "-c", line], data)

    def execute(self, command: list[str], data: Path) -> Reading:
        ran = subprocess.run(
            command,
            cwd=data,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=COMMAND_SECONDS_MAX,
            check=False,
        )
        return Reading(ran.returncode, ran.stdout, ran.stderr)
