"""A session that knows its owners: which have ended, and which would wait for themselves."""

from redlock_py.core.renewer import FindOrphans
from redlock_py.core.session import Session
from redlock_py.core.state import Owner
from redlock_py.core.target import Target
from redlock_py.owners.deadlocks import check_lent, check_loop
from redlock_py.owners.orphans import Orphans
from redlock_py.runtime.threads import ThreadRuntime


class OwnersSession(Session):
    """What both faces use."""

    def _orphan_finder(self) -> FindOrphans:
        return Orphans(self.runtime, self.losses).abandoned

    async def before_waiting(self, target: Target, owner: Owner, parent: bytes) -> None:
        await check_lent(self, target, owner, parent)
        if isinstance(self.runtime, ThreadRuntime):
            await check_loop(self, target, owner, parent)
