"""The functions behind python-dotenv's `set`, `unset` and `list`."""

from pathlib import Path

from dotenv import dotenv_values, set_key, unset_key
from records import show


def create() -> None:
    Path(".env").write_text(
        "# Development settings\nDOMAIN=example.org\nexport EMAIL='ann@example.org'\n"
    )


def read() -> str:
    return show(dotenv_values(".env").items())


def put(key: str, value: str) -> None:
    set_key(".env", key, value)


def put_auto(value: str) -> None:
    set_key(".env", "USER_NAME", value, quote_mode="auto")


def remove(key: str) -> None:
    unset_key(".env", key)
