"""Measures how many bugs that real projects have fixed are found by tables that were written blind.

It installs the versions that bugs.toml, later-bugs.toml and newest.toml name, runs each package's
table from crashgate.toml on them, and prints the manual's tables. Each run saves its result in the
work folder and is not made again, so the command can be interrupted, and several can share one folder.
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
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent

Json = dict[str, Any]

# A run of all suites makes these searches too, so it can only find more.
SUITES_FOR = {
    "sequence": ["model", "fuzz"],
    "crash": ["crash"],
    "fault": ["faults"],
    "race": ["model,locks"],
}
ALL_SUITES = "model,crash,faults,locks,fuzz"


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
    """Why the first pass did not find it, if it did not."""
    needs_mend: bool = False
    """Whether it takes a change to crashgate that was made after the first pass."""

    def releases(self) -> list[Release]:
        versions = self.buggy, self.fixed
        return [Release(self.registry, self.package, it) for it in versions]


def read_toml(name: str) -> Json:
    return tomllib.loads((HERE / name).read_text())


def install(release: Release, packages: Path) -> Path:
    folder = packages / release.folder()
    if not folder.exists():
        unfinished = Path(tempfile.mkdtemp(dir=packages))
        if release.registry == "pypi":
            command = [sys.executable, "-m", "pip", "install", "--quiet"]
            command += [
                f"--target={unfinished}/site-packages",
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


def folder_of(release: Release, suites: str, options: argparse.Namespace) -> Path:
    work: Path = options.work
    return work.joinpath(options.profile, suites, release.folder())


def output_of(words: list[str], release: Release, options: argparse.Namespace) -> str:
    """Runs crashgate where this release is the one that is installed."""
    installed = install(release, options.work / "packages")
    with tempfile.TemporaryDirectory() as home:
        variables = {
            "PATH": f"{installed}/node_modules/.bin:{os.environ['PATH']}",
            "HOME": home,
            "LANG": "C.UTF-8",
            "PYTHONPATH": str(installed / "site-packages"),
            "NODE_PATH": str(installed / "node_modules"),
        }
        return subprocess.run(
            [options.crashgate, *words],
            cwd=HERE,
            env=variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        ).stdout


def verify(release: Release, suites: str, options: argparse.Namespace) -> None:
    out = folder_of(release, suites, options)
    try:
        out.mkdir(parents=True)
    except FileExistsError:
        return
    try:
        table = read_toml("crashgate.toml")["store"][release.table()]
        if options.max_time:
            table["max-time"] = options.max_time
        command = ["verify", f"--store={json.dumps(table)}"]
        command += [f"--suite={suites}", f"--profile={options.profile}"]
        command += [f"--out={out}", *options.more]
        (out / "log").write_text(output_of(command, release, options))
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


def outcome_of(
    release: Release, suites: str, options: argparse.Namespace
) -> Json | None:
    """`None` if it has not been run, and empty if it has no verdict."""
    if not options.saved:
        verify(release, suites, options)
    report = folder_of(release, suites, options) / "report.json"
    if not report.exists():
        return None
    return json.loads(report.read_text())["checks"][0]["outcome"] or {}


def matching(pattern: str, outcome: Json) -> list[int]:
    """The numbers of the findings that the pattern matches."""
    findings = enumerate(outcome.get("findings", []), start=1)
    return [n for n, it in findings if pattern and re.search(pattern, describe(it))]


def is_found_by(suites: str, bug: Bug, options: argparse.Namespace) -> bool | None:
    """`None` if a run that would tell has not been made."""
    buggy, fixed = bug.releases()
    of_buggy, of_fixed = (outcome_of(it, suites, options) for it in (buggy, fixed))
    numbers = matching(bug.finds, of_buggy or {})
    if not numbers:
        return None if of_buggy is None else False
    if of_fixed is None:
        return None
    if matching(bug.finds, of_fixed):
        return False
    if of_fixed.get("coverage") == "sampled":
        return True
    # A run that ended early may just not have got that far, so the very sequence is tried too.
    finding = folder_of(buggy, suites, options) / "findings" / str(numbers[0])
    replayed = finding.parent.parent / f"replay-{numbers[0]}-on-{fixed.version}"
    if not replayed.exists():
        replayed.write_text(output_of(["replay", str(finding)], fixed, options))
    return "no longer reproduces" in replayed.read_text()


def is_found(bug: Bug, options: argparse.Namespace) -> bool | None:
    answers = [is_found_by(it, bug, options) for it in SUITES_FOR[bug.needs]]
    return True if True in answers else None if None in answers else False


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|")


def print_head(*names: str) -> None:
    print_row(*names)
    print_row(*["---"] * len(names))


def print_fixed_bugs(file: str, options: argparse.Namespace) -> None:
    listed = (Bug(**it) for it in read_toml(file)["bug"])
    bugs = [it for it in listed if re.search(options.only, it.package)]
    results = [is_found(bug, options) for bug in bugs]
    print_head("Package", "Buggy", "Fixed", "The bug", "Needs", "Result")
    for bug, found in zip(bugs, results, strict=True):
        result = {None: "Not run.", False: "Missed.", True: "**Found.**"}[found]
        if found and bug.needs_mend:
            result = "Missed at first, and found now."
        link = f"[{bug.what}]({bug.source})"
        result = f"{result} {bug.missed}".strip()
        print_row(bug.package, bug.buggy, bug.fixed, link, bug.needs, result)
    found_now = [bug for bug, found in zip(bugs, results, strict=True) if found]
    at_first = sum(not bug.needs_mend for bug in found_now)
    print(f"\nOf these {len(bugs)}, the first pass found {at_first}.", end=" ")
    print(f"Today {len(found_now)} are found.\n")


def print_newest(options: argparse.Namespace) -> None:
    print_head("Package", "Promises", "The bug", "Needs", "Confirmed by", "Result")
    for entry in read_toml("newest.toml")["release"]:
        release = Release(entry["registry"], entry["package"], entry["version"])
        if not re.search(options.only, release.package):
            continue
        outcome = outcome_of(release, ALL_SUITES, options)
        for bug in entry.get("bug", []):
            is_shown = matching(bug["finds"], outcome or {})
            result = "Not run" if outcome is None else "Found" if is_shown else "Missed"
            package = f"{release.package} {release.version}"
            cells = [package, entry["promises"], bug["what"], bug["needs"]]
            print_row(*cells, bug["confirmed_by"], result)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=lambda it: Path(it).resolve())
    parser.add_argument("more", nargs="*", help="further options of `verify`, after --")
    parser.add_argument("--crashgate", default="crashgate")
    parser.add_argument("--profile", default="ci")
    parser.add_argument("--max-time", help="the limit of each run, such as 2m")
    parser.add_argument("--only", default="", help="a pattern for the packages")
    parser.add_argument("--saved", action="store_true", help="make no new run")
    options = parser.parse_intermixed_args()
    (options.work / "packages").mkdir(parents=True, exist_ok=True)

    print_fixed_bugs("bugs.toml", options)
    print_fixed_bugs("later-bugs.toml", options)
    print_newest(options)


if __name__ == "__main__":
    main()
