"""jrnl's command line, run in this process on a journal that is one file and on one that is a folder."""

import io
import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from unittest.mock import patch

from jrnl.main import run
from records import line

CONFIG = """\
editor: sed -i s/sick/well/
encrypt: false
default_hour: 9
default_minute: 0
timeformat: '%Y-%m-%d %H:%M'
tagsymbols: '@'
journals:
  default:
    journal: ./journal.txt
  folder:
    journal: ./folder/
"""


def jrnl(*words: str, answer: str = "n") -> None:
    """Runs one command, and types the password or `answer` at each prompt."""

    def typed(*_: object, password: bool = False, **__: object) -> str:
        return "secret" if password else answer

    with patch("rich.console.Console.input", typed):
        if status := run(["--config-file", "jrnl.yaml", *words]):
            sys.exit(status)


def create() -> None:
    Path("jrnl.yaml").write_text(CONFIG)
    Path("folder").mkdir()
    for journal in ("default", "folder"):
        write(journal, "2023-12-31 23:00: The year ends.")


def read() -> str:
    lines = []
    for journal in ("default", "folder"):
        with redirect_stdout(io.StringIO()) as output:
            jrnl(journal, "--format", "json")
        for entry in json.loads(output.getvalue() or "{}").get("entries", []):
            key = f"{journal} {entry['date']} {entry['time']}"
            lines.append(line(key, f"{entry['title']} {entry['body']}".strip()))
    return "".join(sorted(lines))


def write(journal: str, entry: str) -> None:
    jrnl(journal, entry)


def delete(journal: str) -> None:
    jrnl(journal, "-on", "2024-01-05", "--delete", answer="y")


def change_time(journal: str) -> None:
    jrnl(journal, "-on", "2024-02-20", "--change-time", "2024-01-05 12:00", answer="y")


def edit(journal: str) -> None:
    jrnl(journal, "-on", "2024-01-05", "--edit")


def encrypt() -> None:
    jrnl("--encrypt")


def decrypt() -> None:
    jrnl("--decrypt")
