"""Reproduces the findings in @dotenvx/dotenvx 2.38.2."""

import os
from pathlib import Path

from tools import Command, leaves_unsynced, main, output, run


def dotenvx(*words: str) -> Command:
    """The options keep it from its online service and from the machine's stores of secrets."""
    local = "--no-armor", "--no-native", "--no-1password", "--no-bitwarden"
    return [f"{os.environ['NODE_PATH']}/.bin/dotenvx", *words, *local]


def line_break() -> bool:
    """set --plain writes a value of two lines without quotes, so only the first is read."""
    Path(".env").write_text("HELLO=World\n")
    output(dotenvx("set", "HELLO", "first\nsecond", "--plain"))
    return output(dotenvx("get", "HELLO")) == "first"


def values_before_key() -> bool:
    """The folder is not synced between the renames of .env.keys and .env (files made by hand)."""
    Path(".env").write_text("HELLO=World\n")
    put = dotenvx("set", "HELLO", "secret")
    unsynced = leaves_unsynced(put, r'rename.*\.env\.keys"', path=str(Path.cwd()))
    before = output(dotenvx("get", "HELLO"))
    # The key is still under its temporary name, from where a user could rescue it.
    Path(".env.keys").rename(".env.keys.1234")
    after = run(dotenvx("get", "HELLO"))
    return unsynced and before == "secret" and "could not decrypt" in after.stderr


if __name__ == "__main__":
    main(line_break, values_before_key)
