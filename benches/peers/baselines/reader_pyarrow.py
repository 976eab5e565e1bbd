"""A reader of one line through pyarrow, as a function and as a command."""

import json

import pyarrow.json  # type: ignore[import-untyped, import-not-found, unused-ignore]


def read() -> object:
    return pyarrow.json.read_json("f").to_pylist()


if __name__ == "__main__":
    print(json.dumps(read()))
