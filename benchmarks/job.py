"""What a worker process is told, and what it tells back. Worker.java speaks the same lines."""

from dataclasses import dataclass, field, fields
from typing import Self


@dataclass(frozen=True)
class Job:
    """One process's part in a round. Times are in nanoseconds, and `start` is since the epoch."""

    subject: str
    primitive: str
    url: str
    name: str
    names: int  # How many the threads are spread over. The JVM knows only 1.
    counter: str  # The path of the file that holds a counter for each name.
    seat: int  # The number of its first thread, among all of the round's.
    clients: int  # Only the JVM runs more than one.
    threads: int  # For each client. With asyncio, they are tasks.
    write_every: int
    hold: int
    pause: int
    start: int
    length: int

    def to_line(self) -> str:
        return "\t".join(f"{key}={value}" for key, value in vars(self).items())

    @classmethod
    def from_line(cls, line: str) -> Self:
        given = dict(pair.split("=", 1) for pair in line.rstrip("\n").split("\t"))
        return cls(**{each.name: each.type(given[each.name]) for each in fields(cls)})


@dataclass
class Tally:
    """One thread's or task's round."""

    waits: list[int] = field(default_factory=list)  # Also those that outlasted the round.
    in_time: int = 0  # Grants before the round's end.
    writes: int = 0  # How much it added to the counter.
    torn: int = 0  # Reads under which the counter changed.
    gave_up: int = 0  # Turns that ended in a timeout of the subject's own, or in a `LockError`.
