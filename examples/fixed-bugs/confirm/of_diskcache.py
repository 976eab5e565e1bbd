"""Reproduces the findings in diskcache 5.6.4.

They have one cause. A value of 32 KiB or more has a file of its own, and a `set` or `delete`
inside `transact` removes that file without waiting for the commit.
"""

from tools import main, output, python, run

OPEN = "import diskcache, resource\ncache = diskcache.Cache('cache')\n"


def is_lost(size: int, body: str, error: str) -> bool:
    """Whether a transaction fails with this error, and takes a value of this size with it."""
    output(python(f"{OPEN}cache['key'] = 'x' * {size}"))
    failed = run(python(f"{OPEN}with cache.transact(): {body}"))
    value = output(python(f"{OPEN}print(cache.get('key'))"))
    return error in failed.stderr and value == "None"


def loses_only_large(body: str, error: str) -> bool:
    return not is_lost(100, body, error) and is_lost(40_000, body, error)


def rollback() -> bool:
    """A transaction that is rolled back loses a large value that it replaced or deleted."""
    changes = "cache['key'] = 1", "del cache['key']"
    return all(loses_only_large(f"{it}; 1 / 0", "ZeroDivisionError") for it in changes)


def failed_commit() -> bool:
    """A transaction whose commit fails loses a large value that it replaced."""
    body = "cache['key'] = 1; resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))"
    return loses_only_large(body, "sqlite3.OperationalError")


if __name__ == "__main__":
    main(rollback, failed_commit)
