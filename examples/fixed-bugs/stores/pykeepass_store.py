"""The ordinary commands of pykeepass, each between an open and a save."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pykeepass import PyKeePass, create_database
from records import show

PASSWORD = "somePassw0rd"


@contextmanager
def changed() -> Iterator[Any]:
    kp = PyKeePass("db.kdbx", password=PASSWORD)
    yield kp
    kp.save()


def group_named(kp: Any, name: str) -> Any:
    if not name:
        return kp.root_group
    return kp.find_groups(name=name, first=True) or kp.add_group(kp.root_group, name)


def drop_attachment(kp: Any, filename: str) -> None:
    if attachment := kp.find_attachments(filename=filename, first=True):
        kp.delete_binary(attachment.id)


def create() -> None:
    """The key derivation is made as cheap as it can be."""
    kp = create_database("db.kdbx", password=PASSWORD)
    argon2 = kp.kdbx.header.value.dynamic_header.kdf_parameters.data.dict
    argon2["I"].value, argon2["M"].value, argon2["P"].value = 1, 8192, 1
    # The header's old bytes would be saved in place of its fields.
    del kp.kdbx.header["data"]
    kp.add_entry(kp.root_group, "bank", "ann", "1234")
    kp.save()


def read() -> str:
    kp = PyKeePass("db.kdbx", password=PASSWORD)
    records = [(it.filename, it.data.decode()) for it in kp.attachments]
    for entry in kp.entries:
        group = "" if entry.group.is_root_group else f"{entry.group.name}/"
        records.append((group + entry.title, entry.password))
    return show(records)


def put(key: str, value: str) -> None:
    group, _, title = key.rpartition("/")
    with changed() as kp:
        if entry := kp.find_entries(title=title, first=True):
            entry.password = value
        else:
            kp.add_entry(group_named(kp, group), title, "ann", value)


def remove() -> None:
    with changed() as kp:
        if entry := kp.find_entries(title="mail", first=True):
            kp.delete_entry(entry)


def remove_group() -> None:
    with changed() as kp:
        if group := kp.find_groups(name="social", first=True):
            kp.delete_group(group)


def move() -> None:
    with changed() as kp:
        entry = kp.find_entries(title="bank", first=True)
        kp.move_entry(entry, group_named(kp, "archive"))


def attach(key: str) -> None:
    with changed() as kp:
        drop_attachment(kp, key)
        binary = kp.add_binary(f"Text of {key}".encode())
        kp.find_entries(title="bank", first=True).add_attachment(binary, key)


def detach(key: str) -> None:
    with changed() as kp:
        drop_attachment(kp, key)


def save_twice() -> None:
    with changed() as kp:
        kp.save()
