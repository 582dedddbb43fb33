"""The part of `Latch` that both faces share."""

from dataclasses import replace
from uuid import UUID

from redlock_py.api import arguments
from redlock_py.api.handle import Sessions
from redlock_py.api.waits import ask, passes, see
from redlock_py.core.owner import current_owner
from redlock_py.core.target import Options, Target
from redlock_py.stores.base import LATCH, Extras
from redlock_py.stores.results import Busy

LARGEST_COUNT = 20_000  # Each id is a field, which every sweep of the latch has to read.
DEFAULT_LATCH_TTL = 7 * 86_400  # The counts must last until the slowest worker has come.

CountId = str | int | UUID


class BaseLatch:
    """A handle. It has no state of its own."""

    def __init__(
        self, client: Sessions, defaults: Options, name: str, count: int, ttl: object
    ) -> None:
        arguments.text(name)
        arguments.count(count, "count", least=0, most=LARGEST_COUNT)
        extras = Extras(first_lease=arguments.lease(ttl, "ttl"))
        self.name = name
        self._client = client
        self._target = Target(name, LATCH, defaults, "latch", 1, count, extras)

    def __repr__(self) -> str:
        return f"<Latch {self.name!r}>"

    async def _count_down(self, id: object) -> bool:
        if id is not None and (isinstance(id, bool) or not isinstance(id, CountId)):
            raise TypeError(f"id must be a str, an int or a UUID, not {type(id).__name__}")
        counts_as = b"" if id is None else arguments.text(str(id), "id")
        extras = self._target.extras._replace(counts_as=counts_as)
        patience = self._target.options.patience
        target = replace(self._target, store="count down", extras=extras, patience=patience)
        return (await see(self._client._session(self.name), target, 0)).opened

    async def _wait(self, timeout: object) -> bool:
        wait = arguments.wait_time(timeout)
        return await passes(self._client._session(self.name), self._target, current_owner(), wait)

    async def _count(self) -> int:
        tried = await ask(self._client._session(self.name), self._target, 0)
        return self._target.limit - tried.counted if isinstance(tried, Busy) else 0
