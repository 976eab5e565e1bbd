"""Runs the action's scripts as a runner would. $CRASHGATE names the binary."""

import functools
import http.server
import os
import subprocess
import sys
import tarfile
import threading
from dataclasses import dataclass
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).resolve().parents[1] / "action"
INPUTS = ["run", "checks", "dir", "setup", "read", "assert", "baseline", "options"]
OLD = {"setup": "echo old > f", "read": "cat f"}
UNSYNCED = "echo new > t; mv t f"


@dataclass
class Step:
    code: int
    log: str
    outputs: dict[str, str]


def step(runner: Path, command: str, variables: dict[str, str], cwd: str = ".") -> Step:
    outputs = runner / "outputs"
    outputs.write_text("")
    script, *arguments = command.split()
    ran = subprocess.run(
        [SCRIPTS / script, *arguments],
        cwd=runner / cwd,
        env={
            "PATH": os.environ["PATH"],
            "HOME": str(runner),
            "RUNNER_TEMP": str(runner),
            "GITHUB_WORKSPACE": str(runner),
            "GITHUB_OUTPUT": str(outputs),
            "GITHUB_STEP_SUMMARY": str(runner / "summary"),
            **variables,
        },
        capture_output=True,
        text=True,
        check=False,
    )
    pairs = (line.split("=", 1) for line in outputs.read_text().splitlines())
    return Step(ran.returncode, ran.stdout + ran.stderr, dict(pairs))


def check(runner: Path, cwd: str = ".", **inputs: str) -> Step:
    variables = {f"INPUT_{name.upper()}": inputs.get(name, "") for name in INPUTS}
    binary = {"CRASHGATE": os.environ["CRASHGATE"]}
    return step(runner, "check", variables | binary, cwd)


def locate(
    runner: Path, ref: str, server: str = "", binary: str = "", arch: str = "x86_64"
) -> Step:
    uname = runner / "uname"
    uname.write_text(f'#!/bin/sh\n[ "$1" = -s ] && echo Linux || echo {arch}\n')
    uname.chmod(0o755)
    variables = {
        "PATH": f"{runner}:{os.environ['PATH']}",
        "INPUT_BINARY": binary,
        "ACTION_REF": ref,
        "ACTION_REPOSITORY": "owner/crashgate",
        "GITHUB_SERVER_URL": server,
    }
    return step(runner, "install locate", variables)


def test_findings_fail_the_step_until_the_baseline_has_them(tmp_path: Path) -> None:
    first = check(tmp_path, run=UNSYNCED, **OLD)
    assert (first.code, first.outputs["verdict"]) == (1, "fail")
    assert first.outputs["findings"] == "2"
    assert "### 1. corrupt" in (tmp_path / "summary").read_text()

    report = first.outputs["out"] + "/report.json"
    second = check(tmp_path, run=UNSYNCED, baseline=report, **OLD)
    assert (second.code, second.outputs["findings"]) == (0, "0")
    assert "::error" not in second.log


def test_a_finding_is_marked_at_its_line_of_the_checkout(tmp_path: Path) -> None:
    (tmp_path / "app/tests").mkdir(parents=True)
    (tmp_path / "app/é, 5%.py").write_text('\nwith open("f", "w") as f: f.write("new")')
    run = f'{sys.executable} "$CRASHGATE_ROOT"/*.py'
    config = f"[check.save]\nsetup = 'echo old > f'\nrun = '{run}'\nfs = ['kill']"
    (tmp_path / "app/crashgate.toml").write_text(config)
    ran = check(tmp_path, cwd="app/tests")
    mark = "::error title=crashgate%3A corrupt,file=app/é%2C 5%25.py,line=2::save: "
    assert mark in ran.log


def test_options_are_split_like_words_and_never_run(tmp_path: Path) -> None:
    run = "echo new > t; sync t; mv t f"
    for options in [
        "--allow undone",
        "--allow=undone\n\n--ignore=a b\n--ignore\nc d",
        "--fs kill,ext4 --ignore '$(touch ran) x' --allow undone",
    ]:
        ran = check(tmp_path, run=run, options=options, **OLD)
        assert (ran.code, ran.outputs["verdict"]) == (0, "pass"), ran.log
    assert not (tmp_path / "ran").exists()

    ran = check(tmp_path, run=run, options="--alow undone", **OLD)
    assert (ran.code, ran.outputs["verdict"]) == (2, "incomplete")


@pytest.mark.parametrize("arch", ["x86_64", "aarch64"])
def test_a_release_tag_downloads_its_binary(tmp_path: Path, arch: str) -> None:
    release = tmp_path / "owner/crashgate/releases/download/v1.2.3"
    release.mkdir(parents=True)
    with tarfile.open(release / f"crashgate-{arch}-linux.tar.gz", "w:gz") as archive:
        archive.add(__file__, "crashgate")
    files = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), files) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        found = locate(tmp_path, "v1.2.3", url, arch=arch)
        missing = locate(tmp_path, "v9.9.9", url, arch=arch)
        server.shutdown()
    assert Path(found.outputs["binary"]).read_bytes() == Path(__file__).read_bytes()
    assert "cache-key" not in found.outputs
    assert missing.code != 0


def test_each_processor_has_its_own_cached_build(tmp_path: Path) -> None:
    x86, arm = (locate(tmp_path, "main", arch=it) for it in ["x86_64", "aarch64"])
    assert x86.outputs["cache-key"] != arm.outputs["cache-key"]
    assert locate(tmp_path, "main", arch="riscv64").code == 2


def test_any_other_ref_is_built_apart_from_the_callers_rust(tmp_path: Path) -> None:
    assert "cache-key" in locate(tmp_path, "main").outputs
    assert locate(tmp_path, "main", binary="mine").code == 2
    (tmp_path / "mine").touch(mode=0o755)
    given = locate(tmp_path, "main", binary="mine").outputs
    assert given == {"binary": str(tmp_path / "mine")}

    rustup = tmp_path / "rustup"
    rustup.write_text('#!/bin/sh\necho "in $PWD: $*"; env\n')
    rustup.chmod(0o755)
    names = ["RUSTUP_TOOLCHAIN", "RUSTFLAGS", "CARGO_HOME", "CARGO_BUILD_TARGET"]
    path = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    built = step(tmp_path, "install build", dict.fromkeys(names, "theirs") | path)
    assert built.code == 0
    assert "in /: run " in built.log
    assert "theirs" not in built.log
