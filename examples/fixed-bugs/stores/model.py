"""The model of every table. It takes a read on stdin, applies the steps in its arguments, and prints the new read.

set KEY VALUE      KEY has this value and no other
append KEY VALUE   KEY has one more value
update GLOB VALUE  the records that match have this value
rename KEY NEW     the records of KEY move to NEW
count KEY          the number under KEY grows by one, from 0
pop KEY            the first record of KEY is gone
delete GLOB        the records that match are gone
"""

import json
import sys
from fnmatch import fnmatchcase
from typing import Any

from records import show, text


def main() -> None:
    rows: list[tuple[str, Any]] = [tuple(json.loads(line)) for line in sys.stdin]
    words = iter(sys.argv[1:])
    for step in words:
        key = next(words)
        others = [row for row in rows if row[0] != key]
        own = [row for row in rows if row[0] == key]
        if step == "set":
            rows = [*others, (key, text(next(words)))]
        elif step == "append":
            rows.append((key, text(next(words))))
        elif step == "update":
            new = text(next(words))
            rows = [(k, new if fnmatchcase(k, key) else v) for k, v in rows]
        elif step == "rename":
            new = next(words)
            rows = others + [(new, value) for _, value in own]
        elif step == "count":
            rows = [*others, (key, own[0][1] + 1 if own else 1)]
        elif step == "pop":
            rows = others + own[1:]
        elif step == "delete":
            rows = [row for row in rows if not fnmatchcase(row[0], key)]
        else:
            sys.exit(f"unknown step: {step}")
    sys.stdout.write(show(rows))


if __name__ == "__main__":
    main()
