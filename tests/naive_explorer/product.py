"""Runs `crashgate verify` on a store, and reads its answer."""

import json
import os
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from emitter import emit
from steps import Store


@dataclass(frozen=True)
class Answer:
    exit_code: int
    output: str
    closed: bool = False
    shortest_path: int | None = None


def moves_in(line: str) -> int:
    """A run of more than three equal commands is one line of a path."""
    repeated = re.search(r"(\d+) times", line)
    return int(repeated[1]) if repeated else 1


def verify(binary: Path, store: Store, suites: str) -> Answer:
    with tempfile.TemporaryDirectory(prefix="naive-explorer-") as folder:
        project, home = Path(folder, "project"), Path(folder, "home")
        project.mkdir()
        home.mkdir()
        emit(store, project)
        ran = subprocess.run(
            [binary, "verify", "--suite", suites, "--fs", "kill"],
            cwd=project,
            env={"PATH": os.environ["PATH"], "HOME": str(home)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        if ran.returncode not in (0, 1):
            return Answer(ran.returncode, ran.stdout)
        report = json.loads((project / "crashgate-out/report.json").read_text())
    findings = report["checks"][0]["outcome"]["findings"]
    lengths = (sum(map(moves_in, finding["path"])) for finding in findings)
    closed = any(search["closed"] for search in report["explored"])
    return Answer(ran.returncode, ran.stdout, closed, min(lengths, default=None))
