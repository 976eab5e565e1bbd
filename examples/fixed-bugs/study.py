"""Measures how many bugs that real projects have fixed are found by tables that were written blind.

It installs both versions of each bug in bugs.toml, runs the package's table from crashgate.toml on
each, and prints the manual's table. Each run saves its result in the work folder and is not made
again, so the command can be interrupted, and several can share one folder.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent

Json = dict[str, Any]


@dataclass(frozen=True)
class Release:
    registry: str
    package: str
    version: str

    def table(self) -> str:
        return self.package.rpartition("/")[2].lower()

    def folder(self) -> str:
        return f"{self.package.replace('/', '+')}-{self.version}"


@dataclass(frozen=True)
class Bug:
    registry: str
    package: str
    buggy: str
    fixed: str
    what: str
    needs: str
    source: str
    finds: str = ""
    """A regular expression for the finding that is this bug, as `describe` writes it."""
    missed: str = ""
    """Why it is not found, if it is not."""

    def releases(self) -> list[Release]:
        versions = self.buggy, self.fixed
        return [Release(self.registry, self.package, it) for it in versions]


def install(release: Release, packages: Path) -> Path:
    folder = packages / release.folder()
    if not folder.exists():
        unfinished = Path(tempfile.mkdtemp(dir=packages))
        if release.registry == "pypi":
            command = [sys.executable, "-m", "pip", "install", "--quiet"]
            command += [
                f"--target={unfinished}",
                f"{release.package}=={release.version}",
            ]
        else:
            command = ["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund"]
            command += [
                f"--prefix={unfinished}",
                f"{release.package}@{release.version}",
            ]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        unfinished.rename(folder)
    return folder


def verify(release: Release, options: argparse.Namespace) -> None:
    out: Path = options.work / options.profile / release.folder()
    try:
        out.mkdir(parents=True)
    except FileExistsError:
        return
    try:
        installed = install(release, options.work / "packages")
        command = [options.crashgate, "verify", release.table(), f"--out={out}"]
        command += [f"--profile={options.profile}", *options.more]
        with tempfile.TemporaryDirectory() as home, (out / "log").open("w") as log:
            variables = {
                "PATH": os.environ["PATH"],
                "HOME": home,
                "LANG": "C.UTF-8",
                "PYTHONPATH": str(installed),
                "NODE_PATH": str(installed / "node_modules"),
            }
            subprocess.run(
                command, cwd=HERE, env=variables, stdout=log, stderr=log, check=False
            )
        if not (out / "report.json").exists():
            sys.exit((out / "log").read_text())
    except BaseException:
        # The folder would tell the next command that this run has been made.
        shutil.rmtree(out)
        raise


def describe(finding: Json) -> str:
    """Its kind, summary and symptom, and then the commands that lead to it."""
    head = f"{finding['kind']}: {finding['summary']}"
    return " | ".join([head, finding["symptom"], *finding.get("path", [])])


def findings_of(release: Release, results: Path) -> list[str] | None:
    """`None` if it has not been run."""
    report = results / release.folder() / "report.json"
    if not report.exists():
        return None
    outcome = json.loads(report.read_text())["checks"][0]["outcome"] or {}
    return [describe(it) for it in outcome.get("findings", [])]


def result_of(bug: Bug, results: Path) -> str:
    buggy, fixed = (findings_of(it, results) for it in bug.releases())
    if buggy is None:
        return "Not run"

    def shows(findings: list[str]) -> bool:
        return bool(bug.finds) and any(re.search(bug.finds, it) for it in findings)

    if shows(buggy) and fixed is None:
        return "Seen. The fixed version is not run yet"
    if shows(buggy) and not shows(fixed or []):
        return "Found"
    return f"Missed. {bug.missed}".strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=lambda it: Path(it).resolve())
    parser.add_argument("more", nargs="*", help="further options of `verify`, after --")
    parser.add_argument("--crashgate", default="crashgate")
    parser.add_argument("--profile", default="ci")
    parser.add_argument("--only", default="", help="a pattern for the packages")
    parser.add_argument("--saved", action="store_true", help="make no new run")
    options = parser.parse_intermixed_args()
    (options.work / "packages").mkdir(parents=True, exist_ok=True)

    listed = tomllib.loads((HERE / "bugs.toml").read_text())["bug"]
    bugs = [Bug(**it) for it in listed if re.search(options.only, it["package"])]
    for bug in [] if options.saved else bugs:
        for release in bug.releases():
            verify(release, options)

    results = [result_of(bug, options.work / options.profile) for bug in bugs]
    print(
        "| Package | Buggy | Fixed | The bug | Needs | Result |\n" + "| --- " * 6 + "|"
    )
    for bug, result in zip(bugs, results, strict=True):
        cells = [bug.package, bug.buggy, bug.fixed, f"[{bug.what}]({bug.source})"]
        print("|", " | ".join([*cells, bug.needs, result]), "|")
    totals = Counter(it.partition(".")[0] for it in results)
    print("\n" + ". ".join(f"{name}: {count}" for name, count in totals.items()) + ".")


if __name__ == "__main__":
    main()
