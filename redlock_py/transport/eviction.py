"""Keeps an eye on a server's eviction policy, which an operator can change at any time."""

import dataclasses
import math
import re
from typing import Any

from redlock_py.errors import UnsafeServer
from redlock_py.transport import compat
from redlock_py.transport.preflight import ServerInfo
from redlock_py.transport.request import pack
from redlock_py.transport.settings import Address

LOOK = pack(b"INFO", b"memory")
LOOK_EVERY = 1.0


class EvictionWatch:
    """Once `due` has passed, `LOOK` goes along with the next request."""

    def __init__(self, address: Address, allow_eviction: bool) -> None:
        self.due = math.inf
        self.objection = ""  # Why the server is unsafe, if it is.
        self._address = address
        self._allow_eviction = allow_eviction
        self._accepted: ServerInfo | None = None

    def is_news(self, info: ServerInfo) -> bool:
        old = self._accepted
        return old is None or (old.eviction, old.unlimited) != (info.eviction, info.unlimited)

    def note_connection(self, info: ServerInfo, now: float) -> None:
        """The client has adapted to this policy, as far as it can."""
        self._accepted = info
        self._judge(info, now)

    def note_look(self, now: float) -> None:
        if not self.objection:
            self.due = now + LOOK_EVERY

    def read(self, reply: Any, now: float) -> ServerInfo | None:
        """Takes the reply to `LOOK`. Returns what it shows, if the client has yet to adapt."""
        found = isinstance(reply, bytes) and re.search(rb"maxmemory_policy:(\S+)", reply)
        if not found or self._accepted is None:
            return None
        unlimited = bool(re.search(rb"(?m)^maxmemory:0\b", reply))
        info = dataclasses.replace(self._accepted, eviction=found[1].decode(), unlimited=unlimited)
        self._judge(info, now)
        return info if self.is_news(info) else None

    def check(self, info: ServerInfo) -> None:
        if objection := self._objection_to(info):
            raise UnsafeServer(objection)

    def _judge(self, info: ServerInfo, now: float) -> None:
        self.objection = self._objection_to(info)
        if self.objection:
            self.due = -math.inf  # Every request looks whether it still stands.
        elif info.eviction and not compat.is_fake(self._address.connection_class):
            self.due = now + LOOK_EVERY
        else:
            self.due = math.inf

    def _objection_to(self, info: ServerInfo) -> str:
        if self._allow_eviction or not info.evicts_any:
            return ""
        if not info.eviction:
            return (
                f"{self._address} does not show its eviction policy: if you know that it is "
                "noeviction or volatile-*, pass allow_eviction=True"
            )
        return (
            f"{self._address} may evict a lock while it is held (maxmemory-policy {info.eviction}):"
            " set it to noeviction or a volatile-* policy, or accept the risk with "
            "allow_eviction=True"
        )
