"""The warning that a wait has lasted for a whole `ttl`, and who is in its way."""

import contextlib
import logging

from redlock_py.core.session import Session
from redlock_py.core.state import Owner
from redlock_py.core.target import Target
from redlock_py.core.where import asked_at
from redlock_py.errors import LockError
from redlock_py.stores.results import Busy


def warn_of_long_wait(session: Session, target: Target, owner: Owner) -> None:
    """Asks for the holder in the background, as the waiter must not miss its turn or deadline."""
    store, key = resource = session.resource(target)
    caller = f"{owner.label} at {where.decode()}" if (where := asked_at.get()) else owner.label
    advice = ""
    if own := next((each for each in session.held() if each.resource == resource), None):
        if own.warned:
            return
        own.warned = True
        advice = (
            f". {own.owner.label} holds it in this very client. If the holder is waiting for this "
            "caller, let that re-enter with hold.as_owner()"
        )

    async def warn() -> None:
        busy = Busy()
        with contextlib.suppress(LockError):  # The wait has its own way with an outage.
            busy = await store.obstacle(key)
        message = "%s has waited over %g s for lock %r: it is %s%s"
        values = (caller, target.options.ttl, target.name, busy.obstacle, advice)
        session.runtime.log(logging.WARNING, message, *values)

    session.runtime.spawn("redlock-request", warn)
