"""The latch."""

from redlock_py.api.arguments import Duration
from redlock_py.recipes.latch import BaseLatch, CountId
from redlock_py.runtime.threads import drive


class Latch(BaseLatch):
    """Opens once it has been counted down to zero. Cheap to make, and safe to share."""

    def count_down(self, id: CountId | None = None) -> bool:
        """Count one. With an `id`, only the first call for that id counts.

        `True` if this is the count-down that opened the latch, or has the same `id` as that one.
        """
        return drive(self._count_down(id))

    def wait(self, timeout: Duration | None = None) -> bool:
        """`True` once it is open, or `False` if the time is up first.

        Raises `LockLost` if the server forgets the latch meanwhile.
        """
        return drive(self._wait(timeout))

    def count(self) -> int:
        """How many have yet to count down."""
        return drive(self._count())
