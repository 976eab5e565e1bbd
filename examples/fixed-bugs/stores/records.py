"""The form of every read: one line `["key",value]` for each record. records.cjs is the same for Node."""

import hashlib
import json
import re
from collections.abc import Iterable


def text(value: str) -> str:
    """A value that ends in ` *N` stands for N copies of what comes before the star."""
    match = re.fullmatch(r"(.* )\*(\d+)", value)
    return match[1] * int(match[2]) if match else value


def line(key: str, value: object) -> str:
    """A long text is shown by its digest, to keep findings readable."""
    if isinstance(value, str) and len(data := value.encode()) > 200:
        value = f"{len(data)} bytes, {hashlib.sha256(data).hexdigest()[:12]}"
    return json.dumps([key, value], ensure_ascii=False, separators=(",", ":")) + "\n"


def show(records: Iterable[tuple[str, object]]) -> str:
    """Records with the same key keep their order, as the items of a queue must."""
    return "".join(line(*record) for record in sorted(records, key=lambda it: it[0]))
