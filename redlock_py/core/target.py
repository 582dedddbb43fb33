"""What a claim asks for. It is fixed when a handle is made."""

import math
from dataclasses import dataclass, field

from redlock_py.core.flag import Flag
from redlock_py.stores.base import NO_EXTRAS, Extras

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

    @property
    def patience(self) -> float:
        """How long a call that must not be lost, and that has no timeout, rides out an outage."""
        return min(self.ttl, LONGEST_RETRY)


@dataclass(eq=False, slots=True)
class Target:
    """One name, taken in one way."""

    name: str
    kind: bytes
    options: Options
    store: str = "native"  # See `stores/deployments.py`.
    permits: int = 1
    limit: int = 1
    extras: Extras = NO_EXTRAS
    value: bytes = b""  # What follows the owner in its terms.
    before_name: bytes = b""  # What another library puts before the name, in its key.
    ticket: int = 0  # What a waiter that takes nothing waits for.
    stop: Flag | None = None  # Ends its wait, as if the time were up.
    patience: float = 0.0  # It rides out an outage for so long, even as a try or at first contact.
    encoded: bytes = field(init=False)
    terms: bytes = field(init=False)

    def __post_init__(self) -> None:
        self.encoded = self.before_name + self.name.encode()
        self.terms = b"%b %d %d " % (self.kind, self.permits, self.limit)

    @property
    def stopped(self) -> bool:
        return self.stop is not None and self.stop.is_set
