"""Clears a rate limiter, for `force_release`."""

from redlock_py.errors import LockError, UnexpectedReply
from redlock_py.runtime import REQUEST_TIMEOUT
from redlock_py.stores.limiter.steps import Part, Step, Window
from redlock_py.stores.limiter.store import Errand, LimiterStore
from redlock_py.stores.native.admin import FORMAT_1, inspection
from redlock_py.stores.scripts import script
from redlock_py.transport.policies import SOLE_WRITE
from redlock_py.transport.request import Request

DISCARD = script("limiter/discard")


async def clear(store: LimiterStore, key: bytes) -> bool:
    """Give back all permits, and end any pause. Says whether there was anything to clear."""
    server = store.locks.server
    try:
        found = await server.request(inspection(key))
    except UnexpectedReply:  # It is damaged.
        found = FORMAT_1
    if found == FORMAT_1:
        # A second copy would delete what has been spent since.
        await server.request(Request(key, DISCARD.pack((key,), ()), SOLE_WRITE))
        return True
    if all(each[0] == b"waiter" for each in found):
        return False
    errand = Errand(Step(b"clear", [Part(Window(key, 1), 1, (0, 0, 0))]), alone=True)
    try:
        if isinstance(outcome := await store.send(errand, REQUEST_TIMEOUT), LockError):
            raise outcome
    finally:
        store.drop(errand)
    return True
