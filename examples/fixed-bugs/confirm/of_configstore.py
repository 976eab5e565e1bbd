"""Reproduces the finding in configstore 8.0.0. As in conf, the cause is in atomically 2.1.1."""

from tools import main, node, node_on_full_disk, output

OPEN = """
const Configstore = require("configstore").default;
const config = new Configstore("app", undefined, { configPath: "app.json" });
"""
GET = node(OPEN + 'console.log(config.get("old"))')


def short_write() -> bool:
    """After a short write, set succeeds and every setting is lost."""
    output(node(OPEN + 'config.set("old", "kept")'))
    before = output(GET)
    output(node_on_full_disk(8, OPEN + 'config.set("new", 2)'))
    return before == "kept" and output(GET) == "undefined"


if __name__ == "__main__":
    main(short_write)
