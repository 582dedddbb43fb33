"""Passing a hold on: `hold.detach()`, and the string that `client.adopt()` takes."""

import base64
import contextlib
import re
import zlib

from redlock_py.api import arguments, reporting
from redlock_py.api.hold import BaseHold
from redlock_py.api.multi import Bundle
from redlock_py.core.session import Session
from redlock_py.core.state import DONE, Claim
from redlock_py.core.target import Nesting, Options, Target
from redlock_py.errors import LockError, Unavailable, not_owner
from redlock_py.runtime import Coro, forks
from redlock_py.stores.base import BEFORE_ITEM, PERMIT, ClaimView, Entry, Keep
from redlock_py.stores.native import codec
from redlock_py.stores.native.reports import decode_terms, item_word
from redlock_py.stores.native.store import NativeStore, VariantStore
from redlock_py.stores.scripts import script

# Queues keep these across deploys, so docs/format.md describes them.
MARK = "redlock1."
_FIELDS = re.compile(rb"(?:item (\S+) )?([lfwrs]) (\d+) (\d+) (\S+) (.+)", re.DOTALL)


class Adoption(Target):
    """Its `details` are the id of the detached claim that it takes over."""

    nesting = Nesting.OWN_HOLD_ONLY

    def stands_for(self, taken_as: Target) -> bool:
        return bool(taken_as.details == self.details)


class AdoptionStore(VariantStore):
    """An adoption has no queue: the transfer is there, or it is gone."""

    ACQUIRE = script("native/adopt")

    def pack_acquire(self, entry: Entry, waits: bool) -> bytes:
        entry.seq += 1
        entry.item = decode_terms(entry.terms).item
        arguments = (*codec.acquire_arguments(entry, b"", False), entry.details)
        return self.pack(self.ACQUIRE, (entry.key,), arguments)

    def pack_release(self, claim: ClaimView, receipt: bytes, successor: Entry | None) -> bytes:
        if claim.lease.token:
            return super().pack_release(claim, receipt, successor)
        arguments = (*codec.release_arguments(claim, receipt), b"undo adopt", claim.entry.details)
        return self.pack(self.KEEP, (claim.entry.key,), arguments)


def detach(hold: BaseHold, ttl: object) -> Coro[str]:
    forks.notice()
    return _detach(hold._session, hold._held, arguments.lease(ttl, "ttl"))


async def _detach(session: Session, held: Claim | Bundle, ttl: float) -> str:
    name = held.target.name
    with session.runtime.mutex:
        if isinstance(held, Bundle):
            raise _refusal(name, "it has several names")
        session.losses.check(held)
        if not held.lease.depth:
            raise not_owner(name)
        if obstacle := _obstacle(session, held):
            raise _refusal(name, obstacle)
        held.keep(Keep("detach", ttl))
    try:
        await reporting.releasing(session, held, session.releases.release((held,)))
        if held.state is not DONE:
            message = f"lock {name!r} was not detached, as the server did not confirm it"
            raise Unavailable(f"{message}: it is being released", name=name)
    except BaseException as error:
        # The server may have detached it, but nobody will ever have the transfer.
        held.keep(None if held.lease.depth else Keep("undo detach", ttl))
        if not held.lease.depth:
            await session.releases.clean_up([held], error)
        raise
    item = b"" if held.entry.item is None else b"item %b " % item_word(held.entry.item)
    return _encode(b"%b%b%b %b" % (item, held.target.terms, held.entry.id, held.target.encoded))


def adoption(transfer: object, options: Options) -> Target:
    if not isinstance(transfer, str):
        raise TypeError(f"transfer must be a str, not {type(transfer).__name__}")
    text = transfer.strip()
    with contextlib.suppress(ValueError):
        fields = base64.urlsafe_b64decode(text.removeprefix(MARK) + "==")[4:]
        if _encode(fields) == text and (found := _FIELDS.fullmatch(fields)):
            item, kind, permits, limit, claim_id, name = found.groups()
            terms = (int(permits), int(limit), claim_id, BEFORE_ITEM + item if item else b"")
            return Adoption(name.decode(), kind, options, AdoptionStore, *terms)
    raise ValueError(f"transfer must be the whole string from hold.detach(), not {text[:40]!r}")


def _encode(fields: bytes) -> str:
    """With a checksum, so that a string which was cut short is not taken for an expired one."""
    checked = zlib.crc32(fields).to_bytes(4) + fields
    return MARK + base64.urlsafe_b64encode(checked).decode().rstrip("=")


def _obstacle(session: Session, claim: Claim) -> str | None:
    target = claim.target
    if session.deployment.quorum:
        return "it is on a quorum"
    if target.nesting is Nesting.REFUSED:
        return "it belongs to once() or an election"
    if not isinstance(claim.store, NativeStore):
        return "it is in another library's format"
    if claim.lease.depth > 1:
        return f"its owner has acquired it {claim.lease.depth} times, and outer code relies on it"
    if target.kind != PERMIT and len(claim.owner.held(claim.resource)) > 1:
        return "its owner holds it twice, as for writing and for reading"
    return None


def _refusal(name: str, why: str) -> LockError:
    return LockError(f"lock {name!r} cannot be detached, as {why}", name=name)
