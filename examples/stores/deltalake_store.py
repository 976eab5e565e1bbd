"""A Delta table of one row, which each operation overwrites."""

import pyarrow
from deltalake import DeltaTable, write_deltalake


def create() -> None:
    put("0")


def read() -> list[dict[str, str]]:
    return list(DeltaTable("table").to_pyarrow_table().to_pylist())


def put(value: str) -> None:
    write_deltalake("table", pyarrow.table({"value": [value]}), mode="overwrite")
