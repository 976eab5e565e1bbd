"""Checks real packages, confirms each bug outside `check`, and prints the manual's table.

It installs Debian packages and mounts disk images, so run it as root on a Debian 12
machine that you can throw away. It exits 1 if a listed bug is not found or not confirmed.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import manifest
from confirm import Bench
from manifest import Bug, Target

OPTIONS = ["--fs=kill,ext4,xfs", "--sample=100", "--crashes=1", "--jobs=1"]
INSTALLED_FILE = (
    r".*(?:node_modules|site-packages|python3\.\d+)/(?P<path>(?P<top>[^/.]+).*)"
)
HOW_CONFIRMED = {
    "kill": "Real kill",
    "limit": "Real size limit",
    "cut": "Real cut",
    "overlap": "Two real processes",
    "open": "Saved state opened",
}

Json = dict[str, Any]


@dataclass
class Result:
    target: Target
    confirmed: list[tuple[Bug, Json]] = field(default_factory=list)
    is_undone: bool = False
    """Whether `check` says so, and a real cut agrees."""
    is_suspect: bool = False
    """Whether `check` found anything worse than `undone`."""
    has_passed: bool = False
    has_failed_us: bool = False

    def label(self) -> str:
        return f"{self.target.name} {self.target.installed_version()}"


def check(target: Target, crashgate: str, env: dict[str, str], out: Path) -> Json:
    out.mkdir(parents=True, exist_ok=True)
    command = [crashgate, "check", *OPTIONS, *target.options, "--out=."]
    command += [f"--setup={target.setup}", f"--read={target.read}"]
    command += [f"--race={target.race}"] if target.race else []
    with (out / "log").open("w") as log:
        subprocess.run(
            [*command, "--", "sh", "-c", target.run],
            cwd=out,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            check=False,
        )
    return report_in(out)


def report_in(out: Path) -> Json:
    report: Json = json.loads((out / "report.json").read_text())
    if error := report["checks"][0]["error"]:
        raise RuntimeError(f"no verdict: {error}")
    return report


def confirm(report: Json, bench: Bench, crashgate: str, out: Path) -> Result:
    result = Result(bench.target, has_passed=report["verdict"] == "pass")
    findings = [it for it in report["findings"] if it["kind"] != "undone"]
    result.is_suspect = bool(findings)
    for bug in bench.target.bugs:
        # A finding stands for one bug at most.
        fits = (
            it
            for it in findings
            if re.search(bug.finds, f"{it['kind']}: {it['summary']}")
        )
        if (found := next(fits, None)) is None:
            tell(f"  NOT FOUND: {bug.harm}")
            result.has_failed_us = True
            continue
        findings.remove(found)
        if reading := bench.damage(bug, crashgate, str(out / found["folder"])):
            tell(f"  confirmed by {bug.by}: {found['summary']}: {reading}")
            result.confirmed.append((bug, found))
        else:
            tell(f"  NOT CONFIRMED by {bug.by}: {found['summary']}")
            result.has_failed_us = True
    for finding in findings:
        tell(f"  not counted: {finding['summary']} ({', '.join(finding['fs'])})")
    if any(it["kind"] == "undone" and "xfs" in it["fs"] for it in report["findings"]):
        result.is_undone = bench.is_undone_by_a_cut()
        tell(f"  undone; a real cut {'agrees' if result.is_undone else 'differs'}")
    return result


def line_of(finding: Json, package: str) -> str:
    """The finding's first line in the package itself, and not in one that it calls."""
    for source in finding.get("sources", []):
        installed = re.search(INSTALLED_FILE, source["file"])
        if installed and letters(installed["top"]) in letters(package):
            return f"`{installed['path']}:{source['line']}`"
    return ""


def letters(name: str) -> str:
    return re.sub(r"\W|_", "", name)


def table(results: list[Result]) -> str:
    rows = ["| Package | Line | Harm | Confirmed by |", "| --- | --- | --- | --- |"]
    for result in results:
        for bug, finding in result.confirmed:
            harm = bug.harm
            harm += f". Counted under {bug.same_as}" if bug.same_as else ""
            harm += f". *Documented:* {bug.documented}" if bug.documented else ""
            cells = [
                result.label(),
                line_of(finding, result.target.package),
                harm,
                HOW_CONFIRMED[bug.by],
            ]
            rows.append(f"| {' | '.join(cells)} |")
    bugs = [bug for it in results for bug, _ in it.confirmed if not bug.same_as]
    ways = Counter(HOW_CONFIRMED[bug.by] for bug in bugs).most_common()
    packages = {it.target.package for it in results}
    undone = [it.label() for it in results if it.is_undone]
    open_cases = [it.label() for it in results if it.is_suspect and not it.confirmed]
    passed = [it.label() for it in results if it.has_passed]
    return "\n\n".join(
        [
            f"**{len(bugs)} confirmed bugs** in {len(results)} updates through {len(packages)} packages. "
            + " ".join(f"{way}: {count}." for way, count in ways),
            "\n".join(rows),
            f"**Undone** by a real cut, and not counted ({len(undone)}): {', '.join(undone)}.",
            f"**Reported by `check`, and not confirmed:** {', '.join(open_cases) or 'none'}.",
            f"**Passed** ({len(passed)}): {', '.join(passed)}.",
        ]
    )


def tell(line: str) -> None:
    print(line, file=sys.stderr)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the targets [default: all]")
    parser.add_argument("--crashgate", default="crashgate", help="the binary")
    parser.add_argument(
        "--work",
        type=Path,
        default=Path("crashgate-out/hunt"),
        help="for packages and reports",
    )
    parser.add_argument(
        "--no-install", action="store_true", help="the packages are in --work already"
    )
    parser.add_argument(
        "--no-check", action="store_true", help="confirm the reports in --work"
    )
    args = parser.parse_args()

    targets = [it for it in manifest.load() if it.name in args.names or not args.names]
    if unknown := set(args.names) - {it.name for it in targets}:
        parser.error(f"no target is called {', '.join(sorted(unknown))}")
    if not (found := shutil.which(args.crashgate)):
        parser.error(f"cannot find {args.crashgate}")
    crashgate = str(Path(found).resolve())
    packages = args.work.resolve() / "packages"
    if not args.no_install:
        manifest.install(targets, packages)

    results = []
    for target in targets:
        tell(target.name)
        out = packages.parent / "reports" / target.name
        with (
            tempfile.TemporaryDirectory() as scratch,
            tempfile.TemporaryDirectory() as home,
        ):
            env = manifest.environment(packages, Path(home))
            try:
                bench = Bench(target, env, Path(scratch))
                report = (
                    report_in(out)
                    if args.no_check
                    else check(target, crashgate, env, out)
                )
                results.append(confirm(report, bench, crashgate, out))
            except (RuntimeError, OSError, subprocess.SubprocessError) as error:
                tell(f"  FAILED: {error}")
                results.append(Result(target, has_failed_us=True))
    print(table(results))
    return any(result.has_failed_us for result in results)


if __name__ == "__main__":
    sys.exit(main())
