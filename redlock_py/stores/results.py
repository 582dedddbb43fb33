"""What a store makes of the replies to its requests."""

import enum
from typing import NamedTuple

from redlock_py.errors import LockError


class Granted(NamedTuple):
    """An acquire succeeded."""

    token: int  # 0 if the format has none.


class ServerTime(NamedTuple):
    """Ties the two clocks together: the server's showed `micros` no sooner than ours did `sent`."""

    sent: float
    micros: int


class Provisional(NamedTuple):
    """A hold that the server has given to a waiter, with the short lease of an offer."""

    token: int
    seq: int  # The waiter's last request that the server had seen.
    ends: int  # On the server's clock.


class Heartbeat(NamedTuple):
    """What a heartbeat found for one name."""

    heard: ServerTime | None  # `None` if the server did not record it.
    ask_in: float  # How soon the waiter should send an acquire.


ASK_NOW = Heartbeat(None, 0.0)


class Busy(NamedTuple):
    """Others have the lock, or are ahead in its queue."""

    retry_in: float = 0.0  # When it may come free with no message to say so.
    obstacle: str = "held by another client"
    requeued: bool = False  # The waiter had been dropped, so its neighbours may have been too.
    ahead: bytes = b""  # Another claim of the same client that is next in line.
    arrived: int = 0  # The claim's time of arrival, on the server's clock.
    holder_kind: bytes = b""
    holder_token: int = 0
    now: int = 0  # On the server's clock.
    run: str = ""  # The state of the run of `once` that is in the way: see `lua/native/once.lua`.


class HandOff(NamedTuple):
    """A release succeeded, and gave the lock to the successor."""

    token: int


class Release(enum.Enum):
    """What the release of a hold found."""

    DONE = "released"
    ABSENT = "absent"  # Not there, with no sign of why. Its lease may just have run out.
    GONE = "gone"  # The server has forgotten the hold, or it was forced.


RELEASED = Release.DONE  # For the busiest paths, as looking up an enum's member is slow.


class Renewal(enum.Enum):
    """What a renewal found."""

    RENEWED = "renewed"
    LOST = "lost"


class Refused(NamedTuple):
    """A fenced write was not applied."""

    lost: int  # The index of the claim that the server no longer has.


AcquireResult = Granted | Busy | LockError
ReleaseResult = Release | HandOff | Busy | LockError  # `Busy` is for a claim that had no lease.
RenewalResult = Renewal | LockError
