"""The part of `RateLimiter` that both faces share."""

from dataclasses import replace

from redlock_py.api import arguments
from redlock_py.api.handle import Sessions, timeout_error
from redlock_py.api.hold import take
from redlock_py.core.owner import current_owner
from redlock_py.core.target import Options, Target
from redlock_py.runtime import Coro
from redlock_py.stores.base import RATE, Extras
from redlock_py.stores.results import Busy

LARGEST_LIMIT = 20_000  # Each grant is a field until its permits come back.


class BaseRateLimiter:
    """A handle. It has no state of its own."""

    def __init__(
        self,
        client: Sessions,
        defaults: Options,
        name: str,
        limit: int,
        per: object,
        permits: int,
        timeout: object,
    ) -> None:
        arguments.text(name)
        arguments.count(limit, "limit", most=LARGEST_LIMIT)
        arguments.permits(permits, limit)
        extras = Extras(first_lease=arguments.lease(per, "per"))
        options = replace(defaults, renew=False, timeout=arguments.wait_time(timeout))
        self.name = name
        self._client = client
        self._target = Target(name, RATE, options, "rate", permits, limit, extras)

    def __repr__(self) -> str:
        return f"<RateLimiter {self.name!r}>"

    def _acquire(self, blocking: object, timeout: object) -> Coro[bool]:
        wait = arguments.acquire_time(blocking, timeout, self._target.options.timeout)
        return self._passes(wait)

    async def _passes(self, wait: float) -> bool:
        return not isinstance(await self._take(wait), Busy)

    async def _enter(self) -> None:
        if isinstance(busy := await self._take(wait := self._target.options.timeout), Busy):
            raise timeout_error(self.name, wait, busy)

    def _take(self, wait: float) -> Coro[object]:
        return take(self._client._session(self.name), self._target, current_owner(), wait)
