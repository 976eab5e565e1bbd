"""Runs in an environment that has installed the wheel."""

from pathlib import Path

import crashgate
import pytest

OLD = "echo old > f"
UNSYNCED = "echo new > t; mv t f"


def test_a_safe_program_passes_and_gets_its_variables() -> None:
    report = crashgate.check(
        ["sh", "-ec", 'echo "${TEXT?}" > t; sync t; mv t f'],
        setup=OLD,
        assert_="grep -qx -e old -e new f",
        env={"TEXT": "new"},
        ignore_path=["*.log"],
        faults=False,
        seed=0,
    )
    assert report["verdict"] == "pass"


def test_a_finding_raises_with_its_fix_and_is_kept() -> None:
    with pytest.raises(crashgate.CheckError, match="fix: fsync t between") as raised:
        crashgate.check(UNSYNCED, setup=OLD, read="cat f", fs=["kill", "ext4"])
    assert raised.value.report is not None
    finding = raised.value.report["findings"][0]
    assert finding["kind"] == "corrupt"
    assert Path(finding["folder"]).is_dir()


def test_no_verdict_is_no_pass() -> None:
    with pytest.raises(crashgate.CheckError, match="No verdict"):
        crashgate.check("exit 3", setup=OLD)


def test_a_wrong_option_is_named_and_brings_no_earlier_report(tmp_path: Path) -> None:
    crashgate.check(UNSYNCED, setup=OLD, fs=["kill"], cwd=tmp_path, out="out")
    assert (tmp_path / "out/report.json").is_file()
    with pytest.raises(crashgate.CheckError, match="--max-time") as raised:
        crashgate.check(UNSYNCED, setup=OLD, max_time="soon", cwd=tmp_path, out="out")
    assert raised.value.report is None


def read() -> str:
    return Path("f").read_text()


def overwrite() -> None:
    Path("f").write_text("new")


def test_a_function_stands_for_a_command() -> None:
    assert (
        crashgate.check(UNSYNCED, setup=OLD, read=read, fs=["kill"])["verdict"]
        == "pass"
    )
    with pytest.raises(crashgate.CheckError, match="test_helper.py"):
        crashgate.check(overwrite, setup=OLD, read=read, fs=["kill"])
    with pytest.raises(TypeError, match="top level"):
        crashgate.check(UNSYNCED, read=lambda: "")


def store(to: str) -> None:
    Path("f").write_text(to)


def stored(to: str) -> str:
    return to


def test_a_store_of_functions_is_held_against_its_model_and_crashed() -> None:
    ops = {"set": crashgate.Operation(run=store, with_={"to": [1, 2]}, expect=stored)}
    passed = crashgate.verify(setup=OLD, read=read, ops=ops, suite=["model"])
    assert passed["verdict"] == "pass"
    with pytest.raises(crashgate.CheckError, match="killed after its call `truncate f"):
        crashgate.verify(setup=OLD, read=read, ops=ops, suite=["crash"], fs=["kill"])
