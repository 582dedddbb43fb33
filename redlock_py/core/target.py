"""What a claim asks for. It is fixed when a handle is made."""

import enum
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

from redlock_py.core.flag import Flag
from redlock_py.stores.base import PERMIT, READ, Entry, Store

LONGEST_LEASE = 30 * 86_400.0
LONGEST_RETRY = 30.0  # The server knows a second copy of a request for 50 s.


@dataclass(frozen=True, slots=True)
class Options:
    """A lock's keywords, checked. `math.inf` stands for no limit."""

    ttl: float
    max_ttl: float = LONGEST_LEASE
    renew: bool = True
    timeout: float = math.inf
    max_hold: float = math.inf
    cancel_on_loss: bool | None = None  # None on the sync face, which cannot cancel.
    where: bytes = b""  # What to show in place of the line that acquires: see `where.py`.

    @property
    def patience(self) -> float:
        """How long a call that must not be lost, and that has no timeout, rides out an outage."""
        return min(self.ttl, LONGEST_RETRY)


class Nesting(enum.Enum):
    """What an acquire means if its owner holds the name already."""

    USUAL = enum.auto()  # It re-enters a lock, and takes more of a semaphore's permits.
    REFUSED = enum.auto()  # The owner would wait for itself.
    OWN_HOLD_ONLY = enum.auto()  # It re-enters only a hold that it stands for, and else asks.


@dataclass(eq=False, slots=True)
class Target:
    """One name, taken in one way. A recipe may subclass it."""

    name: str
    kind: bytes
    options: Options
    store: Callable[[Store], Store] | None = None  # Makes its own store from that of the locks.
    permits: int = 1
    limit: int = 1
    details: Any = None  # For that store.
    value: bytes = b""  # What ends its terms.
    before_name: bytes = b""  # What another library puts before the name, in its key.
    stop: Flag | None = None  # Ends its wait, as if the time were up.
    patience: float = 0.0  # It rides out an outage for so long, even as a try or at first contact.
    encoded: bytes = field(init=False)
    terms: bytes = field(init=False)

    nesting: ClassVar[Nesting] = Nesting.USUAL
    limited_from_grant: ClassVar[bool] = True  # Else its caller applies `renew` and `max_hold`.

    def __post_init__(self) -> None:
        self.encoded = self.before_name + self.name.encode()
        self.terms = b"%b %d %d " % (self.kind, self.permits, self.limit)

    @property
    def stopped(self) -> bool:
        return self.stop is not None and self.stop.is_set

    @property
    def long_wait(self) -> float:
        """When its wait is worth a warning. One with endless patience is meant to wait."""
        return math.inf if self.patience == math.inf else self.options.ttl

    @property
    def reenters(self) -> bool:
        """Whether any hold that its owner gets of the name would serve this acquire too."""
        return self.nesting is Nesting.USUAL and self.kind != PERMIT

    def competes_with(self, held: Entry) -> bool:
        """Whether a permit of the same name takes up room that it could use."""
        return True

    def stands_for(self, taken_as: "Target") -> bool:
        """Whether its handle can release a hold that was taken so. Exclusive kinds are alike."""
        return taken_as.kind == self.kind or {taken_as.kind, self.kind}.isdisjoint((READ, PERMIT))
