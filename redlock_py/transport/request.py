"""Commands packed for the wire, and Lua scripts called by their SHA."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from typing import Any

from redlock_py.transport.faults import Silence

PATIENCE = 1.0
"""How long a server has to answer, unless the caller has a reason to allow more or less."""


def bulk(words: Sequence[bytes]) -> bytes:
    return b"".join([b"$%d\r\n%b\r\n" % (len(word), word) for word in words])


def pack(*words: bytes) -> bytes:
    return b"*%d\r\n%b" % (len(words), bulk(words))


class Script:
    def __init__(self, source: str) -> None:
        body = source.encode()
        self.load = pack(b"SCRIPT", b"LOAD", body)
        sha = hashlib.sha1(body, usedforsecurity=False).hexdigest().encode()
        self._call = bulk((b"EVALSHA", sha))

    def pack(self, keys: Sequence[bytes], arguments: Sequence[bytes]) -> bytes:
        words = (b"%d" % len(keys), *keys, *arguments)
        return b"*%d\r\n%b%b" % (len(words) + 2, self._call, bulk(words))


class Request:
    """One packed command, the key that routes it, and what became of its copies."""

    __slots__ = ("confirm", "data", "expected", "hurried", "key", "once", "sent", "unanswered")

    def __init__(
        self, key: bytes, data: bytes, confirm: Callable[[Any], bool] | None = None
    ) -> None:
        self.key = key
        self.data = data
        self.confirm = confirm  # Tells which replies count only once replicas have the write.
        self.expected = confirm is not None  # Such a reply is likely.
        self.hurried = False  # After a timeout, the caller would rather go on than resend.
        self.once = False  # A second copy would do harm.
        self.sent = False
        self.unanswered = 0  # Copies that may have run, or may still run.

    def may_resend(self, error: Exception) -> bool:
        """Whether to send it again at once, on a new connection."""
        if self.once:
            return not self.unanswered
        return not (self.hurried and isinstance(error, Silence))
