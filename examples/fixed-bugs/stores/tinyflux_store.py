"""The ordinary commands of TinyFlux, each on a newly opened database."""

from datetime import UTC, datetime

from records import line
from tinyflux import Point, TagQuery, TinyFlux


def point(room: str, day: str) -> Point:
    time = datetime(2022, 5, int(day), 16, 0, tzinfo=UTC)
    return Point(time=time, tags={"room": room}, fields={"temp": 72.5})


def read() -> str:
    with TinyFlux("db.csv") as db:
        lines = [
            line(f"{it.tags['room']} {it.time.day}", str(it.fields["temp"]))
            for it in db.all()
        ]
    return "".join(sorted(lines))


def insert(room: str, day: str) -> None:
    with TinyFlux("db.csv") as db:
        db.insert(point(room, day))


def update(room: str) -> None:
    with TinyFlux("db.csv") as db:
        db.update(TagQuery().room == room, fields={"temp": -3.25})


def remove(room: str) -> None:
    with TinyFlux("db.csv") as db:
        db.remove(TagQuery().room == room)


def remove_all() -> None:
    with TinyFlux("db.csv") as db:
        db.remove_all()


def reindex() -> None:
    with TinyFlux("db.csv") as db:
        db.reindex()


def session() -> None:
    with TinyFlux("db.csv") as db:
        db.remove(TagQuery().room == "hall")
        db.insert_multiple([point("hall", "3"), point("hall", "4")])
        db.update(TagQuery().room == "bedroom", fields={"temp": 60.5})
        db.insert(point("hall", "5"))
