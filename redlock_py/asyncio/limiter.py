"""The rate limiter."""

from redlock_py.api.arguments import Default, Duration
from redlock_py.api.limiter import BaseRateLimiter
from redlock_py.runtime import Coro


class RateLimiter(BaseRateLimiter):
    """Cheap to make, and safe to share. Permits come back by themselves, so there is no release."""

    def acquire(
        self, blocking: bool = True, timeout: Duration | Default | None = Default.DEFAULT
    ) -> Coro[bool]:
        """Spend the permits, waiting in arrival order if need be. `False` if the time is up."""
        return self._acquire(blocking, timeout)

    async def __aenter__(self) -> None:
        await self._enter()

    async def __aexit__(self, *exc_info: object) -> None:
        pass
