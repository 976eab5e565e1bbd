"""Reproduces the findings in portalocker 4.5.0."""

import subprocess
from pathlib import Path

from tools import Command, injecting, main, python, run, size_limit


def count(*, first: str = "", last: str = "") -> Command:
    return python(f"""
import portalocker
{first}
with portalocker.Lock("counter", "r+", timeout=30, check_interval=0.01) as file:
    print("locked", flush=True)
    number = int(file.read())
    file.seek(0)
    file.write(str(number + 1))
    {last}
""")


def count_twice(last: str) -> str:
    """One process is slow to write, and the other asks for the lock once the slow one has it."""
    Path("counter").write_text("0")
    slow = injecting("write:delay_enter=3s", "counter") + count(last=last)
    with subprocess.Popen(slow, stdout=subprocess.PIPE) as holder:
        other = count(first="input()", last=last)
        subprocess.run(other, stdin=holder.stdout, capture_output=True, check=True)
        return Path("counter").read_text() if holder.wait() == 0 else ""


def unlock_before_flush() -> bool:
    """Lock unlocks before it flushes, so two processes that each add 1 leave 1."""
    return count_twice("") == "1" and count_twice("file.flush()") == "2"


def failed_flush() -> bool:
    """Documented: if that flush fails, Lock only logs a warning."""
    Path("counter").write_text("0")
    done = run(size_limit(0) + count())
    is_lost = done.returncode == 0 and Path("counter").read_text() == "0"
    return is_lost and "suppressed error" in done.stderr


if __name__ == "__main__":
    main(unlock_before_flush, failed_flush)
