"""What the workers did. Each writes a memory-mapped file, which survives `kill -9`."""

import bisect
import dataclasses
import itertools
import math
import mmap
import operator
import struct
from dataclasses import dataclass
from typing import NamedTuple

from tests.checks import Need

LOCK, FAIR, READ, WRITE, PERMIT, PRIVATE, LONG = LOCK_KINDS = range(7)
TERM, ONCE, COUNT_DOWN, LATCH_WAIT, GIVER, ADOPTER, RIVAL = range(7, 14)
KIND_WORDS = (
    *("lock", "fair", "reader", "writer", "permit", "private", "long"),
    *("term", "once", "count-down", "latch waiter", "giver", "adopter", "rival"),
)
NAMES = {LOCK: "lock", FAIR: "fair", READ: "rw", WRITE: "rw", PERMIT: "semaphore", TERM: "election"}
# These names end in a number. For a job that is its round, so that each round has a fresh name.
STEMS = {PRIVATE: "private", LONG: "long", ONCE: "once", COUNT_DOWN: "latch", LATCH_WAIT: "latch"}
STEMS |= dict.fromkeys((GIVER, ADOPTER, RIVAL), "transfer")
MODES = {READ: "read", PERMIT: "permit"}
LIMIT = 2  # Of the semaphore.
NUMBERS = 24  # Of long names, and at most of private ones.
ALL_NAMES = {*NAMES.values(), *(f"{w}:{n}" for w in ("long", "private") for n in range(NUMBERS))}
WORKERS = 4
CALLERS = 4  # In each worker. They share a client, and contend for a few names with short holds.
LONG_CALLERS = 4  # Each has a client of its own, which is idle while it holds.
JOB_CALLER = CALLERS + LONG_CALLERS  # The number under which a worker records all its jobs.
PERIOD = 0.4  # From one round of jobs to the next.
COUNT = 3  # Of a latch.
WINDOW = 40  # The `within` of a run, and the `ttl` of a latch or a transfer. No round is as long.
# How a job's call ended. YES is a run that succeeded, a latch that it opened or found open, or a
# hold that it detached. The last three are `LockLost`, `Unavailable`, and an `Unavailable` which
# says that the run may have been counted.
UNFINISHED, YES, NO, LOST, GAVE_UP, IN_DOUBT = range(6)
UNSENT, UNKNOWN, ACCEPTED, REFUSED = range(4)
LOG = "log"  # The list to which every fenced write appends.
LOG_IN_SLOT = "{{{name}}}:log"  # On Cluster each name has its own, in the lock's slot.


class Write(NamedTuple):
    """One fenced write. `entry` is what it appends to the log."""

    entry: bytes
    outcome: int
    sent: float
    answered: float


@dataclass(slots=True)
class Attempt:
    """One acquire, term or job's call. Times are on the monotonic clock, and 0 if never reached."""

    kind: int
    worker: int = 0
    caller: int = 0
    number: int = 0  # Which of the long or private names, or which round.
    permits: int = 1
    ttl: float = 1
    renewed: bool = True
    asked: float = 0
    # These three are microseconds on the wall clock, which the servers share with the workers.
    asked_at: int = 0
    ticket: int = 0  # Its time of arrival in the queue, if a reply told it one.
    token: int = 0
    entered: float = 0
    trusted: float = 0  # The last time at which `hold.lost` was seen to be false.
    noticed: float = 0  # The first time at which it was seen to be true.
    watched: bool = False  # Whether it has an `on_lost` callback.
    callbacks: int = 0
    first_outcome: int = UNSENT
    first_sent: float = 0
    first_answered: float = 0
    second_outcome: int = UNSENT
    second_sent: float = 0
    second_answered: float = 0
    releasing: float = 0
    released: float = 0
    told: bool = False  # Whether the release raised `LockLost`.
    ended: float = 0
    # The rest are for jobs.
    outcome: int = UNFINISHED
    patience: float = 0  # For how long the call must ride out an outage.
    waits: bool = False  # Whether `once` has `wait`.
    retries: bool = False  # Whether it has `retry_failed`.
    id: int = 0  # Of a count-down.

    @property
    def name(self):
        return NAMES.get(self.kind) or f"{STEMS[self.kind]}:{self.number}"

    def entry(self, which):
        return f"{self.name} {self.token} {which}".encode()

    @property
    def writes(self):
        if not self.first_outcome:
            return []
        first = Write(self.entry("first"), self.first_outcome, self.first_sent, self.first_answered)
        second = Write(
            self.entry("second"), self.second_outcome, self.second_sent, self.second_answered
        )
        return [first, second] if second.outcome else [first]

    def __repr__(self):
        usual, words = Attempt(self.kind), []
        for name in FIELDS[3:]:
            if (value := getattr(self, name)) != getattr(usual, name):
                words.append(f"{name}={round(value, 3)}")
        return f"<{KIND_WORDS[self.kind]} of worker {self.worker}.{self.caller}: {' '.join(words)}>"


def job_names(began, ended):
    """Those of the rounds that begin in this stretch of time."""
    rounds = range(int(began / PERIOD) + 1, int(ended / PERIOD) + 1)
    shared = [f"{STEMS[kind]}:{number}" for number in rounds for kind in (ONCE, COUNT_DOWN, GIVER)]
    private = range(rounds.start * WORKERS, rounds.stop * WORKERS)
    return shared + [f"{STEMS[PRIVATE]}:{number}" for number in private]


def conflicting(holds):
    """Whether these holds of one name must not all be inside at once."""
    needs = [Need(MODES.get(each.kind, "exclusive"), each.permits, LIMIT) for each in holds]
    return bool(needs) and not needs[0].fits(needs[1:])


FIELDS = [field.name for field in dataclasses.fields(Attempt)]
CODES = {int: "q", float: "d", bool: "?"}
LAYOUT = struct.Struct("".join(CODES[field.type] for field in dataclasses.fields(Attempt)))
CAPACITY = 4_000_000
DISORDER = 64  # Callers take a slot and then fill it, so neighbours may be blank or out of order.
_values = operator.attrgetter(*FIELDS)


class Journal:
    def __init__(self, path):
        with open(path, "a+b") as file:
            file.truncate(CAPACITY * LAYOUT.size)
            self._map = mmap.mmap(file.fileno(), 0)
        self.slots = itertools.count()

    def write(self, slot, attempt):
        self._map[slot * LAYOUT.size : (slot + 1) * LAYOUT.size] = LAYOUT.pack(*_values(attempt))

    def read(self, since=0):
        """The attempts that began after `since`."""
        near = bisect.bisect(range(CAPACITY), since, key=lambda n: self._at(n).asked or math.inf)
        blank = 0
        for slot in range(max(near - DISORDER, 0), CAPACITY):
            attempt = self._at(slot)
            blank = 0 if attempt.asked else blank + 1
            if blank > DISORDER:
                return
            if attempt.asked > since:
                yield attempt

    def close(self):
        self._map.close()

    def _at(self, slot):
        return Attempt(*LAYOUT.unpack_from(self._map, slot * LAYOUT.size))
