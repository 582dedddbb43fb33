"""The warning that a wait has lasted for a whole `ttl`, and who is in its way."""

import contextlib
import logging

from redlock_py.core.session import Session
from redlock_py.core.state import Owner
from redlock_py.core.target import Target
from redlock_py.core.where import asked_at
from redlock_py.errors import LockError
from redlock_py.stores.results import Busy


async def warn_of_long_wait(session: Session, target: Target, owner: Owner) -> None:
    store, key = resource = session.resource(target)
    own = next((each for each in session.held() if each.resource == resource), None)
    if own is not None and own.warned:
        return
    obstacle = Busy().obstacle
    with contextlib.suppress(LockError):  # The wait has its own way with an outage.
        obstacle = (await store.obstacle(key)).obstacle
    if own is not None:
        own.warned = True
        obstacle += (
            f". {own.owner.label} holds it in this very client. If the holder is waiting for this "
            "caller, let that re-enter with hold.as_owner()"
        )
    caller = f"{owner.label} at {where.decode()}" if (where := asked_at.get()) else owner.label
    message = "%s has waited over %g s for lock %r: it is %s"
    session.runtime.log(logging.WARNING, message, caller, target.options.ttl, target.name, obstacle)
