"""How each class of request is sent, and when its reply is believed."""

import enum
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any


class Resend(enum.Enum):
    """When a request whose connection has failed is sent again at once, on a new one."""

    ALWAYS = enum.auto()
    UNLESS_TIMED_OUT = enum.auto()  # Its caller would rather go on, and leave it to the background.
    NEVER = enum.auto()  # A second copy would do harm.


@dataclass(frozen=True, slots=True)
class Policy:
    """The defaults are those of a request that any server may answer."""

    # Tells which replies count only once the replicas have them. The others are still refused if
    # the server is known to be deposed.
    confirms: Callable[[Any], bool] | None = None
    waits: bool = False  # That is usual, so a WAIT goes with the request, and saves a round trip.
    resend: Resend = Resend.ALWAYS
    grants: bool = False  # It may let a holder in, so it is not sent just after a restart.
    upkeep: bool = False  # It renews or ends a claim, so it is sent even to an unsafe server.
    background: bool = False  # It goes before callers' requests, on connections of its own.
    hurried: bool = False  # It waits for no replica's grace, and no URL lengthens its timeout.


def is_grant(reply: Any) -> bool:
    return bool(reply[0] == b"granted")


PLAIN = Policy()
READ = Policy(lambda _: False)
WRITE = Policy(lambda _: True, waits=True)
SOLE_WRITE = replace(WRITE, resend=Resend.NEVER)

ACQUIRE = Policy(is_grant, waits=True, grants=True)  # It joins the queue if it is refused.
ASK_AGAIN = replace(ACQUIRE, waits=False)  # The same, with no offer to take up.
TRY = replace(WRITE, grants=True)  # "Busy" too: the holder may be a grant that will be undone.
HEARTBEAT = replace(READ, grants=True, background=True)  # It makes offers.

UPKEEP = replace(WRITE, upkeep=True)
IN_BACKGROUND = replace(UPKEEP, background=True)  # A renewal, or a release that is sent again.
RELEASE = replace(UPKEEP, resend=Resend.UNLESS_TIMED_OUT)
CLEAN_UP = replace(RELEASE, hurried=True)  # A release after a failure, a cancel or a close.
# A renewal that only records depths, which need no replica. The news of a loss does.
DEPTHS = replace(RELEASE, confirms=lambda replies: b"lost" in replies, waits=False, background=True)
