"""What a handle stands for: one name, taken in one way."""

from __future__ import annotations

from typing import Literal

from redlock_py.core import arguments
from redlock_py.core.acquire import acquire
from redlock_py.core.arguments import Options
from redlock_py.core.engine import Engine
from redlock_py.core.lease import Lease
from redlock_py.core.owner import Owner
from redlock_py.core.reentry import newest

Format = Literal["native", "simple", "redisson"]


class Single:
    __slots__ = ("encoded", "format", "kind", "limit", "name", "options", "permits", "terms")

    def __init__(
        self,
        name: str,
        kind: bytes,
        options: Options,
        format: Format = "native",
        permits: int = 1,
        limit: int = 1,
    ) -> None:
        self.encoded = arguments.text(name)
        self.name = name
        self.kind = kind
        self.options = options
        self.format = format
        self.permits = permits
        self.limit = limit
        self.terms = b"%b %d %d " % (kind, permits, limit)

    acquire = acquire

    def held_by(self, engine: Engine, owner: Owner) -> Lease | None:
        store = engine.stores[self.format]
        return newest(owner.leases.get((store, store.key(self.encoded)), ()), self.kind)

    async def locked(self, engine: Engine) -> bool:
        store = engine.stores[self.format]
        return await engine.ask(store.locked(store.key(self.encoded), self.kind), self.name)
