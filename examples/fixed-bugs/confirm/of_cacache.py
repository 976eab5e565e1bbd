"""Reproduces the findings in cacache 21.0.2."""

import hashlib
from pathlib import Path

from tools import (
    Command,
    injecting,
    leaves_unsynced,
    main,
    node,
    output,
    was_injected,
)

GET = node("""
    const got = require("cacache").get("cache", "key");
    console.log(await got.then((it) => it.data.toString(), (error) => error.code));
""")


def put(value: str) -> Command:
    return node(f'await require("cacache").put("cache", "key", "{value}")')


def content_of(value: str) -> Path:
    digest = hashlib.sha512(value.encode()).hexdigest()
    return Path("cache/content-v2/sha512", digest[:2], digest[2:4], digest[4:])


def failed_mkdir() -> bool:
    """put succeeds and stores nothing if the mkdir of the index fails."""
    # Node's recursive mkdir reports this as ENOENT, which `insert` ignores.
    output(injecting("/^mkdir:error=EIO", "cache/index-v5") + put("one"))
    return was_injected() and output(GET) == "ENOENT"


def failed_access() -> bool:
    """put succeeds and stores nothing if it cannot tell whether the content exists."""
    # `moveFile` of @npmcli/fs takes every error but ENOENT to mean that it does.
    output(injecting("/access:error=EIO", str(content_of("one"))) + put("one"))
    return was_injected() and output(GET) == "ENOENT"


def empty_content() -> bool:
    """Unsynced content can come back empty, and another put does not mend it (files made by hand)."""
    unsynced = leaves_unsynced(put("one"), r"write\w*\(\d+<.*/cache/tmp/")
    content_of("one").write_bytes(b"")
    output(put("one"))
    return unsynced and output(GET) in ("EBADSIZE", "EINTEGRITY")


def zeros_after_entry() -> bool:
    """Zeros from a lost append spoil the entry before them, so an older value returns (files made by hand)."""
    output(put("one"))
    output(put("two"))
    (bucket,) = Path("cache/index-v5").glob("*/*/*")
    before = bucket.read_bytes()
    unsynced = leaves_unsynced(put("three"), r"write\w*\(\d+<.*/index-v5/")
    bucket.write_bytes(before.ljust(bucket.stat().st_size, b"\0"))
    return unsynced and output(GET) == "one"


if __name__ == "__main__":
    main(failed_mkdir, failed_access, empty_content, zeros_after_entry)
