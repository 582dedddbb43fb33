"""The keys and messages of the native format, and its calls that acquire, release and inspect."""

import contextlib
import re
from typing import Any, NamedTuple
from urllib.parse import unquote_to_bytes

from redlock_py.errors import Outage, UnexpectedReply
from redlock_py.info import HolderInfo, Kind, LockInfo, Mode, WaiterInfo
from redlock_py.stores.base import FAIR, LOCK, PERMIT, READ, WRITE, ClaimView, Entry, Listener
from redlock_py.stores.results import AcquireResult, Busy, Granted, HandOff, Provisional, Release
from redlock_py.transport.subscriber import Channel

_KINDS: dict[bytes, tuple[Kind, Mode]] = {
    LOCK: ("lock", "exclusive"),
    FAIR: ("fair_lock", "exclusive"),
    WRITE: ("rw_lock", "exclusive"),
    READ: ("rw_lock", "read"),
    PERMIT: ("semaphore", "permit"),
}
_RELEASES = {each.value.encode(): each for each in Release}


def key_of(prefix: bytes, name: bytes) -> bytes:
    # Without braces of its own, the whole name is the hash tag that its channels share.
    escaped = name.replace(b"%", b"%25").replace(b"{", b"%7B").replace(b"}", b"%7D")
    return b"%b:{%b}" % (prefix, escaped)


def pattern(prefix: bytes) -> bytes:
    """For SCAN: the keys of all names."""
    return re.sub(rb"[][*?\\]", rb"\\\g<0>", prefix) + b":{*}"


def name_of(prefix: bytes, key: bytes) -> str:
    return unquote_to_bytes(key[len(prefix) + 2 : -1]).decode(errors="replace")


def heartbeat(channel: Channel, subscribed: bool) -> bytes:
    """Tells the server where to wake a client."""
    return (b"s" if channel.sharded else b"p") + (b"y" if subscribed else b"n") + channel.name


def acquire_arguments(entry: Entry, heartbeat: bytes, takes_grant: bool) -> tuple[bytes, ...]:
    """`heartbeat` is empty for a single try."""
    ttl, seq, ticket = b"%d" % (entry.ttl * 1e6), b"%d" % entry.seq, b"%d" % entry.ticket
    flag = b"1" if takes_grant else b"0"
    return entry.id, entry.terms, ttl, seq, ticket, entry.parent, heartbeat, flag


def decode_acquire(reply: Any) -> AcquireResult:
    match reply:
        case [b"granted", token]:
            return Granted(token)
        case [b"queued", ticket, delay, requeued, ahead, now]:
            return Busy(delay / 1e6, requeued=bool(requeued), ahead=ahead, arrived=ticket, now=now)
        case [b"busy", *_]:
            return _decode_busy(reply)
    return Outage("the server took the request for a late copy")


def release_arguments(
    claim: ClaimView, receipt: bytes, successor: Entry | None
) -> tuple[bytes, ...]:
    entry, token = claim.entry, claim.lease.token
    words = (entry.id, b"%d" % token, receipt and b"=" + receipt, b"1" if entry.in_doubt else b"0")
    if successor is None:
        return words
    return *words, successor.id, b"%d" % (successor.ttl * 1e6), b"%d" % (entry.run_began or token)


def decode_release(reply: Any) -> Release | HandOff | Busy:
    match reply:
        case [tag]:
            return _RELEASES[tag]
        case [b"handed off", token]:
            return HandOff(token)
    return _decode_busy(reply)


def _decode_busy(reply: Any) -> Busy:
    _, now, terms, held_for, waiting = reply
    text = "held by others"
    with contextlib.suppress(UnexpectedReply):  # There are no terms, or they are damaged.
        host, pid, *_ = _decode_terms(terms).party
        text = f"held by {host} pid {pid} for {round(max(held_for, 0) / 1e6, 1):g} s"
    obstacle = f"{text}, {waiting} more waiting" if waiting else text
    return Busy(obstacle=obstacle, arrived=now, holder_kind=terms[:1])


def is_lingering(state: bytes | None, queue: bytes | None) -> bool:
    """Whether these two fields show a name that nobody holds or waits for."""
    return not queue and (not state or (state.startswith(b"1 ") and state.count(b" ") == 3))


class Inside(NamedTuple):
    """The reply of `locked.lua`."""

    tag: bytes
    writers: int
    readers: int
    permits: int
    last_token: int
    now: int

    def holding(self, kind: bytes) -> int:
        everybody = self.writers + self.readers + self.permits
        return {READ: self.readers, WRITE: self.writers}.get(kind, everybody)


class _Terms(NamedTuple):
    kind: Kind
    limit: int | None
    party: tuple[str, int, str, Mode, int]  # The fields that holders and waiters both begin with.


def _decode_terms(terms: bytes) -> _Terms:
    if not (found := re.fullmatch(rb"(.) (\d+) (\d+) (\d+) (\S+) (.*)", terms, re.DOTALL)):
        raise UnexpectedReply("its key is damaged: force_release mends it")
    letter, permits, limit, pid, host, owner = found.groups()
    kind, mode = _KINDS.get(letter, _KINDS[LOCK])  # As in the Lua, any other kind is exclusive.
    party = (
        host.decode(errors="replace"),
        int(pid),
        owner.decode(errors="replace"),
        mode,
        int(permits),
    )
    return _Terms(kind, int(limit) if letter == PERMIT else None, party)


def decode_inspection(name: str, reply: list[Any]) -> LockInfo:
    holders, waiters, asked_for = [], [], []
    # Holders by token, then waiters by ticket.
    for tag, text, order, *numbers in sorted(reply, key=lambda each: (each[0], each[2])):
        asked_for.append(terms := _decode_terms(text))
        if tag == b"holder":
            depth, held, left = numbers
            holders.append(HolderInfo(*terms.party, depth, order, max(held, 0) / 1e6, left / 1e6))
        else:
            waiters.append(WaiterInfo(*terms.party, max(numbers[0], 0) / 1e6, terms.limit))
    return LockInfo(name, asked_for[0].kind, asked_for[0].limit, tuple(holders), tuple(waiters))


class Messages:
    """Reads a subscriber's messages for a `Listener`."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener

    def on_message(self, channel: bytes, message: bytes) -> None:
        claim_id, *words = message.split(b" ")
        numbers = [int(word) for word in words if word.isdigit()]
        if b":" not in claim_id:  # Redisson's, which is for nobody in particular.
            self._listener.on_release(channel)
        elif len(numbers) == 1:
            self._listener.on_chance(claim_id, numbers[0] / 1e6)
        else:
            self._listener.on_offer(claim_id, Provisional(*numbers) if len(numbers) == 3 else None)

    def on_subscription(self, channel: bytes, in_place: bool) -> None:
        self._listener.on_subscription(channel, in_place)
