"""Makes a grant or renewal count only once enough replicas have it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from redlock_py.errors import Outage, UnsafeServer
from redlock_py.runtime import Job, clock
from redlock_py.transport.link import Link
from redlock_py.transport.request import pack
from redlock_py.transport.settings import Address

CENSUS = pack(b"INFO", b"replication")
CENSUS_LASTS = 0.1  # How long "no replica" is believed. A new one takes longer to matter.


class Replicas:
    """The replicas of one primary. `wanted=None` means one, whenever one is listed."""

    def __init__(
        self, address: Address, wanted: int | None, vouch: Callable[[], Job[None]] | None
    ) -> None:
        self._address = address
        self._wanted = wanted
        self._vouch = vouch  # Raises if a primary without replicas has been replaced.
        self._listed = False
        self.alone_until = math.inf if wanted == 0 else 0.0  # Until then, nothing to confirm.

    @property
    def unknown(self) -> bool:
        """Whether `confirm` would begin with a census, which can ride along with the request."""
        return self._wanted is None and not self._listed

    def forget(self) -> None:
        if self._wanted is None:
            self.alone_until = 0.0

    async def confirm(self, link: Link, timeout: float, census: Any = None) -> None:
        """Wait for the writes made on `link`. Raises `Outage` if too few replicas have them."""
        if self.unknown and await self._alone(link, timeout, census):
            return
        wanted = self._wanted or 1
        milliseconds = b"%d" % max(timeout * 500, 1)  # Half the time. Zero would mean for ever.
        try:
            # The server checks for the end of a WAIT only ten times a second.
            count = await link.ask(b"WAIT", b"%d" % wanted, milliseconds, timeout=timeout + 0.1)
        except UnsafeServer:
            raise UnsafeServer(
                f"{self._address} rejects WAIT, so its replicas cannot confirm a lock: "
                "allow the command, or pass replicas=0 to go without"
            ) from None
        if count >= wanted or (self._wanted is None and await self._alone(link, timeout)):
            return
        raise Outage(f"{count} of the {wanted} required replicas of {self._address} confirmed")

    async def _alone(self, link: Link, timeout: float, census: Any = None) -> bool:
        if not isinstance(census, bytes):
            census = await link.ask(b"INFO", b"replication", timeout=timeout)
        if b"role:slave" in census:
            raise Outage(f"{self._address} is now a read-only replica")
        self._listed = b"state=online" in census
        if self._listed:
            return False
        if self._vouch is not None:
            await self._vouch()
        if b"state=" not in census:  # None is about to come online either.
            self.alone_until = clock() + CENSUS_LASTS
        return True
