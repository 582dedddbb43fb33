"""The requests of `once`. Its claims are of the name's lock, and are granted in two steps."""

from typing import Any, NamedTuple

from redlock_py.errors import Outage
from redlock_py.stores.base import NOBODY, ONCE, RESERVED, ClaimView, Entry, Keep
from redlock_py.stores.native import codec
from redlock_py.stores.native.store import VariantStore
from redlock_py.stores.native.watching import HoldsEnded
from redlock_py.stores.results import AcquireResult, Busy, Granted
from redlock_py.stores.scripts import script
from redlock_py.transport.policies import Policy

DOUBT = (
    "The run has not begun, but the server may have counted it, and other hosts may have skipped "
    "it. To run it again, call force_release() for this name once its state is dead"
)


class RunDetails(NamedTuple):
    """What `lua/native/once.lua` takes beside the arguments of an acquire."""

    within: float
    retry_failed: bool  # A run that fails or dies does not count.
    awaited: int = 0  # The token of a run whose end the caller has waited for.


class RunStore(VariantStore):
    """After an outage both steps are taken again, under the same id."""

    ACQUIRE = script("native/once")

    async def acquire(self, claim: ClaimView, policy: Policy, timeout: float) -> AcquireResult:
        entry = claim.entry
        entry.terms = RESERVED + entry.terms[1:]
        entry.keep = Keep("undo run", entry.details.within)  # Until its block is entered.
        result = await super().acquire(claim, policy, timeout)
        if isinstance(result, Granted):
            entry.terms, entry.doubt = ONCE + entry.terms[1:], DOUBT
            result = await super().acquire(claim, policy, timeout)
        return result

    def pack_acquire(self, entry: Entry, waits: bool) -> bytes:
        within, retry_failed, awaited = entry.details
        entry.seq += 1
        own = (b"%d" % each for each in (within * 1e6, retry_failed, awaited))
        arguments = (*codec.acquire_arguments(entry, b"", False), *own)
        return self.pack(self.ACQUIRE, (entry.key,), arguments)

    def read_acquire(self, entry: Entry, reply: Any) -> AcquireResult:
        if reply[0] == b"lapsed":
            return Outage("the name was reserved, but that lapsed before the run could begin")
        result = codec.decode_acquire(reply[:5])
        if isinstance(result, Busy):
            return result._replace(run=reply[5].decode(), holder_token=reply[6])
        return result


class ReservationEnded(HoldsEnded):
    """Has the reservation with the ticket's token become a run, or ended?"""

    def _condition(self) -> tuple[bytes, bytes]:
        return b"reserved", NOBODY
