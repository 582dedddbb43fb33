"""Commands packed for the wire, and Lua scripts called by their SHA."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from typing import Any

from redlock_py.transport.faults import Silence


def bulk(words: Sequence[bytes]) -> bytes:
    return b"".join([b"$%d\r\n%b\r\n" % (len(word), word) for word in words])


def pack(*words: bytes) -> bytes:
    return b"*%d\r\n%b" % (len(words), bulk(words))


class Script:
    def __init__(self, source: str) -> None:
        self.source = source
        body = source.encode()
        self.load = pack(b"SCRIPT", b"LOAD", body)
        self.sha = hashlib.sha1(body, usedforsecurity=False).hexdigest().encode()
        self._call = bulk((b"EVALSHA", self.sha))
        self._template = b"*7\r\n" + self._call + bulk([b"1"]) + b"$%d\r\n%b\r\n" * 4

    def pack_quickly(self, key: bytes, a: bytes, b: bytes, c: bytes) -> bytes:
        """`pack([key], [a, b, c])`, which is the shape of acquire and release, in one step."""
        return self._template % (len(key), key, len(a), a, len(b), b, len(c), c)

    def pack(self, keys: Sequence[bytes], arguments: Sequence[bytes]) -> bytes:
        words = (b"%d" % len(keys), *keys, *arguments)
        return b"*%d\r\n%b%b" % (len(words) + 2, self._call, bulk(words))


def always(reply: Any) -> bool:
    return True


class Request:
    """One packed command, the key that routes it, and what became of its copies."""

    # Tells which replies count only once the replicas have them. The others are still refused if
    # the server is known to be deposed. With `None`, any server's reply will do.
    confirm: Callable[[Any], bool] | None
    expected = True  # Such a reply is likely.
    hurried = False  # After a timeout, the caller would rather go on than resend.
    once = False  # A second copy would do harm.
    sent = False
    unanswered = 0  # Copies that may have run, or may still run.
    unconfirmed: Any = None  # A reply that nobody confirmed, and nobody denied.

    def __init__(
        self, key: bytes, data: bytes, confirm: Callable[[Any], bool] | None = None
    ) -> None:
        self.key = key
        self.data = data
        self.confirm = confirm

    @classmethod
    def reading(cls, key: bytes, data: bytes) -> Request:
        """A request that needs no replica, but should not be put to a deposed primary."""
        request = cls(key, data, lambda _: False)
        request.expected = False
        return request

    def may_resend(self, error: Exception) -> bool:
        """Whether to send it again at once, on a new connection."""
        if self.once:
            return not self.unanswered
        return not (self.hurried and isinstance(error, Silence))
