"""Reproduces the finding in lokijs 1.5.12."""

from pathlib import Path

from tools import Command, leaves_unsynced, main, node, output


def loaded(program: str) -> Command:
    return node(f"""
        const db = new (require("lokijs"))("db.json");
        db.loadDatabase({{}}, (error) => {{ if (error) throw error; {program} }});
    """)


def empty_file() -> bool:
    """A save is renamed into place without a sync, so all data can be lost (files made by hand)."""
    count = loaded("console.log(db.listCollections().length)")
    output(loaded('db.addCollection("old"); db.saveDatabase()'))
    before = output(count)
    unsynced = leaves_unsynced(loaded("db.saveDatabase()"), r"write\(\d+<.*/db\.json~>")
    Path("db.json").write_bytes(b"")
    return unsynced and before == "1" and output(count) == "0"


if __name__ == "__main__":
    main(empty_file)
