"""The rate limiter."""

from redlock_py.api.arguments import Default, Duration
from redlock_py.api.limiter import BaseRateLimiter
from redlock_py.runtime.threads import drive


class RateLimiter(BaseRateLimiter):
    """Cheap to make, and safe to share. Permits come back by themselves, so there is no release."""

    def acquire(
        self, blocking: bool = True, timeout: Duration | Default | None = Default.DEFAULT
    ) -> bool:
        """Spend the permits, waiting in arrival order if need be. `False` if the time is up."""
        return drive(self._acquire(blocking, timeout))

    def __enter__(self) -> None:
        drive(self._enter())

    def __exit__(self, *exc_info: object) -> None:
        pass
