"""Reproduces the finding in conf 16.0.0. The cause is in its dependency atomically 2.1.1."""

from tools import main, node, node_on_full_disk, output, run

OPEN = 'const config = new (require("conf").default)({ cwd: process.cwd() });'


def short_write() -> bool:
    """After a short write, set succeeds and leaves a file that will not load."""
    output(node(OPEN + 'config.set("old", 1)'))
    output(node_on_full_disk(8, OPEN + 'config.set("new", 2)'))
    return "SyntaxError" in run(node(OPEN + 'config.get("old")')).stderr


if __name__ == "__main__":
    main(short_write)
