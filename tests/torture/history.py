"""What the workers did. Each writes a memory-mapped file, which survives `kill -9`."""

import itertools
import mmap
import struct
from dataclasses import dataclass
from typing import NamedTuple

LOCK, FAIR, READ, WRITE, PERMIT, PRIVATE = range(6)
NAMES = {LOCK: "lock", FAIR: "fair", READ: "rw", WRITE: "rw", PERMIT: "semaphore"}
LIMIT = 2
UNFENCED, PENDING, ACCEPTED, REFUSED = range(4)  # PENDING also stands for an unknown outcome.

LAYOUT = struct.Struct("iiiqqddddd")
CAPACITY = 4_000_000


@dataclass(slots=True)
class Attempt:
    """One call of acquire. Times are on the machine's monotonic clock, and 0 if never reached."""

    kind: int
    caller: int
    fence: int = UNFENCED
    token: int = 0
    ticket: int = 0  # Its time of arrival in the server's queue, if it had to wait.
    asked: float = 0
    entered: float = 0
    trusted: float = 0  # The last time at which `hold.lost` was seen to be false.
    fenced: float = 0  # When its fenced write was sent.
    ended: float = 0
    worker: int = -1

    @property
    def name(self):
        return NAMES.get(self.kind) or f"private:{self.worker}:{self.caller}"


class Fault(NamedTuple):
    kind: str
    worker: int | None  # None if it strikes a server.
    began: float
    ended: float
    loses_data: bool = False


class Journal:
    def __init__(self, path):
        with open(path, "w+b") as file:
            file.truncate(CAPACITY * LAYOUT.size)
            self._map = mmap.mmap(file.fileno(), 0)
        self.slots = itertools.count()

    def write(self, slot, a):
        times = (a.asked, a.entered, a.trusted, a.fenced, a.ended)
        record = LAYOUT.pack(a.kind, a.caller, a.fence, a.token, a.ticket, *times)
        self._map[slot * LAYOUT.size : (slot + 1) * LAYOUT.size] = record


def read(path, worker):
    blank = 0
    with open(path, "rb") as file:
        while blank < 64 and (record := file.read(LAYOUT.size)):
            attempt = Attempt(*LAYOUT.unpack(record), worker)
            blank = 0 if attempt.asked else blank + 1
            if attempt.asked:
                yield attempt
