"""Reproduces the finding in python-dotenv 1.2.5."""

from pathlib import Path

from tools import leaves_unsynced, main, output, python


def empty_file() -> bool:
    """set_key renames the new .env into place without a sync, so every key can be lost (files made by hand)."""
    file = Path(".env")
    file.write_text("OLD=1\n")
    put = python("import dotenv; dotenv.set_key('.env', 'NEW', '2')")
    unsynced = leaves_unsynced(put, r"write\(\d+<.*/\.tmp_\w+>")
    file.write_bytes(b"")
    get = python("import dotenv; print(dotenv.get_key('.env', 'OLD'))")
    return unsynced and output(get) == "None"


if __name__ == "__main__":
    main(empty_file)
