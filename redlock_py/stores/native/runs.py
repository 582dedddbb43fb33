"""The store of `once`, whose claims are those of the name's locks, and are granted in two steps."""

from typing import Any

from redlock_py.errors import Outage
from redlock_py.stores.base import ONCE, RESERVED, ClaimView, Entry
from redlock_py.stores.native import codec
from redlock_py.stores.native.store import NativeStore
from redlock_py.stores.results import AcquireResult, Busy, Granted
from redlock_py.stores.scripts import script
from redlock_py.transport.request import Request, always

DOUBT = (
    "The run has not begun, but the server may have counted it, and other hosts may have skipped "
    "it. To run it again, call force_release() for this name once its state is dead"
)


class RunStore(NativeStore):
    """See `lua/native/once.lua`. After an outage both steps are taken again, under the same id."""

    ACQUIRE = script("native/once")

    async def acquire(
        self, claim: ClaimView, waits: bool, likely: bool, timeout: float
    ) -> AcquireResult:
        entry = claim.entry
        entry.terms = RESERVED + entry.terms[1:]
        result = await super().acquire(claim, waits, likely, timeout)
        if isinstance(result, Granted):
            entry.terms, entry.doubt = ONCE + entry.terms[1:], DOUBT
            result = await super().acquire(claim, waits, likely, timeout)
        return result

    def acquire_request(self, entry: Entry, waits: bool) -> Request:
        assert entry.extras.keep
        entry.seq += 1
        own = (entry.extras.keep.seconds * 1e6, entry.extras.retry_failed, entry.extras.awaited)
        arguments = (*codec.acquire_arguments(entry, b"", False), *(b"%d" % each for each in own))
        return Request(entry.key, self.pack(self.ACQUIRE, (entry.key,), arguments), always)

    def rejoin_request(self, entry: Entry, until: float) -> None:
        return None  # A run never queues.

    def read_acquire(self, entry: Entry, reply: Any) -> AcquireResult:
        if reply[0] == b"lapsed":
            return Outage("the name was reserved, but that lapsed before the run could begin")
        result = codec.decode_acquire(reply[:5])
        if isinstance(result, Busy):
            return result._replace(run=reply[5].decode(), holder_token=reply[6])
        return result
