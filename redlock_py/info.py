"""What the library reports. The durations from `inspect` and `list` are on the server's clock."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal[
    "lock", "fair_lock", "rw_lock", "semaphore", "pool", "once", "election", "rate_limiter", "latch"
]
Mode = Literal["exclusive", "read", "permit", "watch"]
Item = str | int
RunState = Literal["running", "done", "failed", "dead"]


@dataclass(frozen=True, slots=True)
class HolderInfo:
    """One hold. `host`, `pid` and `owner` together identify an owner across all names."""

    host: str
    pid: int
    owner: str
    mode: Mode
    permits: int
    depth: int  # 0 if no owner has it: it is detached, a run that has ended, or spent permits.
    token: int
    held_for: float
    lease_left: float
    value: str | None = None  # A leader's.
    state: RunState | None = None  # Of a run of `once`, from when it has begun.
    where: str | None = None  # The line that asked, as in `orders.py:42`.
    item: Item | None = None  # What a pool has given it.


@dataclass(frozen=True, slots=True)
class WaiterInfo:
    """One place in the queue. Or, with the mode `watch`, a client's waiters that take nothing."""

    host: str
    pid: int
    owner: str
    mode: Mode
    permits: int
    waited_for: float
    limit: int | None  # A semaphore admits each waiter under the limit that it asked for.
    where: str | None = None


@dataclass(frozen=True, slots=True)
class LockInfo:
    """A name at one instant: its holders, oldest first, and its waiters, next first.

    `kind` and `limit` are those that the first of them asked for. A latch's `limit` is its count.
    """

    name: str
    kind: Kind
    limit: int | None
    holders: tuple[HolderInfo, ...]
    waiters: tuple[WaiterInfo, ...]


@dataclass(frozen=True, slots=True)
class Leader:
    """Who has won an election. Each term has a greater `token`."""

    value: str
    host: str
    pid: int
    token: int


EventKind = Literal["acquired", "busy", "released", "lost", "renewal_failed", "unavailable"]


@dataclass(frozen=True, slots=True)
class Event:
    """What `on_event` gets.

    `seconds` is the time held for `released`, `lost` and `renewal_failed`, and else the time
    waited. `time` is when it happened, as `time.time()` gives it.
    """

    kind: EventKind
    name: str | None
    primitive: str | None  # Such as "fair_lock". `None` for a call such as `ping()`.
    seconds: float
    reason: str | None
    time: float
    where: str | None = None  # The line that asked, as in `orders.py:42`.
