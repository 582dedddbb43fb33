"""What `Client.inspect` and `Client.list` report. Times are seconds on the server's clock."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal["lock", "fair_lock", "rw_lock", "semaphore"]
Mode = Literal["exclusive", "read", "permit"]


@dataclass(frozen=True, slots=True)
class HolderInfo:
    """One hold. `host`, `pid` and `owner` together identify an owner across all names."""

    host: str
    pid: int
    owner: str
    mode: Mode
    permits: int
    depth: int
    token: int
    held_for: float
    lease_left: float


@dataclass(frozen=True, slots=True)
class WaiterInfo:
    """One place in the queue."""

    host: str
    pid: int
    owner: str
    mode: Mode
    permits: int
    waited_for: float
    limit: int | None  # A semaphore admits each waiter under the limit that it asked for.


@dataclass(frozen=True, slots=True)
class LockInfo:
    """A name at one instant: its holders, oldest first, and its waiters, next first.

    `kind` and `limit` are those that the first of them asked for. Only a semaphore has a `limit`.
    """

    name: str
    kind: Kind
    limit: int | None
    holders: tuple[HolderInfo, ...]
    waiters: tuple[WaiterInfo, ...]
