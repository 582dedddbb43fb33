"""Passing a hold on: `hold.detach()`, and the string that `client.adopt()` takes."""

import base64
import contextlib
import re
import zlib

from redlock_py.api import reporting
from redlock_py.api.multi import Bundle
from redlock_py.core.session import Session
from redlock_py.core.state import DONE, Claim
from redlock_py.core.target import Options, Target
from redlock_py.errors import LockError, Unavailable, not_owner
from redlock_py.stores.base import LEADER, ONCE, PERMIT, Extras, Keep

# Queues keep these across deploys, so docs/format.md describes them.
MARK = "redlock1."
_FIELDS = re.compile(rb"([lfwrs]) (\d+) (\d+) (\S+) (.+)", re.DOTALL)


async def detach(session: Session, held: Claim | Bundle, ttl: float) -> str:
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
        await reporting.releasing(session, held, session.release((held,)))
        if held.state is not DONE:
            message = f"lock {name!r} was not detached, as the server did not confirm it"
            raise Unavailable(f"{message}: it is being released", name=name)
    except BaseException as error:
        # The server may have detached it, but nobody will ever have the transfer.
        held.keep(None if held.lease.depth else Keep("undo detach", ttl))
        if not held.lease.depth:
            await session.clean_up([held], error)
        raise
    return _encode(b"%b%b %b" % (held.target.terms, held.entry.id, held.target.encoded))


def adoption(transfer: object, options: Options) -> Target:
    if not isinstance(transfer, str):
        raise TypeError(f"transfer must be a str, not {type(transfer).__name__}")
    text = transfer.strip()
    with contextlib.suppress(ValueError):
        fields = base64.urlsafe_b64decode(text.removeprefix(MARK) + "==")[4:]
        if _encode(fields) == text and (found := _FIELDS.fullmatch(fields)):
            kind, permits, limit, claim_id, name = found.groups()
            terms = (int(permits), int(limit), Extras(adopts=claim_id))
            return Target(name.decode(), kind, options, "native", *terms)
    raise ValueError(f"transfer must be the whole string from hold.detach(), not {text[:40]!r}")


def _encode(fields: bytes) -> str:
    """With a checksum, so that a string which was cut short is not taken for an expired one."""
    checked = zlib.crc32(fields).to_bytes(4) + fields
    return MARK + base64.urlsafe_b64encode(checked).decode().rstrip("=")


def _obstacle(session: Session, claim: Claim) -> str | None:
    target = claim.target
    if session.deployment.quorum:
        return "it is on a quorum"
    if target.kind in (ONCE, LEADER):
        return "it belongs to once() or an election"
    if target.store != "native":
        return "it is in another library's format"
    if claim.lease.depth > 1:
        return f"its owner has acquired it {claim.lease.depth} times, and outer code relies on it"
    if target.kind != PERMIT and len(claim.owner.held(claim.resource)) > 1:
        return "its owner holds it twice, as for writing and for reading"
    return None


def _refusal(name: str, why: str) -> LockError:
    return LockError(f"lock {name!r} cannot be detached, as {why}", name=name)
