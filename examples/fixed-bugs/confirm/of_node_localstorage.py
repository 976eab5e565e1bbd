"""Reproduces the finding in node-localstorage 3.0.5."""

import re

from tools import is_killed, main, node, output

OPEN = 'const storage = new (require("node-localstorage").LocalStorage)("storage");'


def stray_key() -> bool:
    """A kill in setItem leaves a temporary file, which then shows as a key."""
    killed = is_killed(node(OPEN + 'storage.setItem("key", "value")'), "/^rename")
    key = output(node(OPEN + "console.log(storage.key(0))"))
    return killed and bool(re.fullmatch(r"key\.\d+", key))


if __name__ == "__main__":
    main(stray_key)
