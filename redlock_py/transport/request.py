"""Commands packed for the wire, and Lua scripts called by their SHA."""

from __future__ import annotations

import functools
import hashlib
import math
from collections.abc import Sequence
from typing import Any

from redlock_py.transport.faults import TimedOut
from redlock_py.transport.policies import PLAIN, Policy, Resend

WAIT_OVERRUN = 0.1  # The server checks for the end of a WAIT only ten times a second.
PROVIDER_TIME = 30.0  # For a credential provider, if no caller is in a hurry.


@functools.lru_cache(256)
def _template(*lengths: int) -> bytes:
    return b"*%d\r\n" % len(lengths) + b"".join(b"$%d\r\n%%b\r\n" % each for each in lengths)


def pack(*words: bytes) -> bytes:
    # Short commands keep coming with the same lengths. Long ones would only fill the cache.
    return (_template if len(words) < 16 else _template.__wrapped__)(*map(len, words)) % words


def _sha(text: bytes) -> bytes:
    return hashlib.sha1(text, usedforsecurity=False).hexdigest().encode()


class Script:
    """A Lua script, and the commands that load it and call it. Most processes call only a few, so
    what is made from the source waits for its first use."""

    def __init__(self, source: str, after: Sequence[Script] = ()) -> None:
        self.source = source
        self.after = after  # Others that are loaded first, whenever this one is.

    @functools.cached_property
    def body(self) -> bytes:
        return self.source.encode()

    @functools.cached_property
    def sha(self) -> bytes:
        return _sha(self.body)

    @functools.cached_property
    def source_sha(self) -> bytes:
        return _sha(self.source.encode())

    @property
    def loads(self) -> list[bytes]:
        """What to send if the server lacks it."""
        return [pack(b"SCRIPT", b"LOAD", each.body) for each in (*self.after, self)]

    def pack(self, keys: Sequence[bytes], arguments: Sequence[bytes], *more: bytes) -> bytes:
        return pack(b"EVALSHA", self.sha, b"%d" % len(keys), *keys, *arguments, *more)

    def is_called_by(self, call: bytes) -> bool:
        return call.startswith(pack(b"EVALSHA", self.sha)[4:], call.index(b"\n") + 1)

    def in_full(self, call: bytes) -> bytes:
        """A packed call of this script, as an EVAL."""
        return call.replace(pack(b"EVALSHA", self.sha)[4:], pack(b"EVAL", self.body)[4:], 1)


def seal_of(scripts: Sequence[Script]) -> Script:
    """A script that is only ever loaded after all of these, so a server that has it has them.

    Calling it needs no permission but EVALSHA, unlike SCRIPT EXISTS.
    """
    digest = _sha(b"".join(each.source_sha for each in scripts))
    return Script(f"return {{'sealed', '{digest.decode()}'}}", after=scripts)


class Request:
    """One packed command, the key that routes it, and what became of its copies."""

    deadline = math.inf  # The caller's. Past it, the request gets no more than the usual timeout.
    sent_at = 0.0  # When its first copy was written to a connection.
    unanswered = 0  # Copies that may have run, or may still run.
    unconfirmed: Any = None  # A reply that nobody confirmed, and nobody denied.

    def __init__(self, key: bytes, data: bytes, policy: Policy = PLAIN) -> None:
        self.key = key
        self.data = data
        self.policy = policy

    @property
    def sent(self) -> bool:
        return self.sent_at != 0

    def had_effect(self, reply: Any) -> bool:
        """Whether a copy that got this reply may have changed anything."""
        return True

    def may_resend(self, error: Exception) -> bool:
        """Whether to send it again at once, on a new connection."""
        if self.policy.resend is Resend.NEVER:
            return not self.unanswered
        return self.policy.resend is Resend.ALWAYS or not isinstance(error, TimedOut)


def is_checked(request: Request) -> bool:
    """Whether a reply that needs no replica must still not come from a deposed primary."""
    policy = request.policy
    return policy.confirms is not None and policy.resend is not Resend.UNLESS_TIMED_OUT


def provider_time(requests: Sequence[Request], timeout: float, now: float) -> float:
    """How long these requests can wait for a credential provider."""
    deadline = max(
        now if each.policy.resend is Resend.UNLESS_TIMED_OUT else each.deadline for each in requests
    )
    return max(min(deadline - now, PROVIDER_TIME), timeout)
