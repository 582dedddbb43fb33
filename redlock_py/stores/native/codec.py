"""The keys and messages of the native format, and its calls that acquire and release."""

import contextlib
import re
from typing import Any, NamedTuple
from urllib.parse import unquote_to_bytes

from redlock_py.errors import LockLost, Outage, UnexpectedReply
from redlock_py.stores.base import KINDS, OWN_HASH, RATE, READ, WRITE, ClaimView, Entry, Listener
from redlock_py.stores.native.reports import decode_terms
from redlock_py.stores.results import AcquireResult, Busy, Granted, HandOff, Provisional, Release
from redlock_py.transport.subscriber import Channel

RATE_KEY = KINDS[RATE].suffix
SUFFIXES = (b"", *(kind.suffix for kind in OWN_HASH.values()))

_RELEASES = {each.value.encode(): each for each in Release}


def key_of(prefix: bytes, name: bytes) -> bytes:
    # Without braces of its own, the whole name is the hash tag that its channels share.
    escaped = name.replace(b"%", b"%25").replace(b"{", b"%7B").replace(b"}", b"%7D")
    return b"%b:{%b}" % (prefix, escaped)


def pattern(prefix: bytes) -> bytes:
    """For SCAN: the keys of all names."""
    return re.sub(rb"[][*?\\]", rb"\\\g<0>", prefix) + b":{*}*"


def name_of(prefix: bytes, key: bytes) -> str | None:
    """`None` for a key that matches `pattern` and is not the library's."""
    escaped, _, suffix = key[len(prefix) + 2 :].rpartition(b"}")
    return unquote_to_bytes(escaped).decode(errors="replace") if suffix in SUFFIXES else None


def heartbeat(channel: Channel, subscribed: bool, run_id: str = "") -> bytes:
    """Tells the server where to wake a client, and on Cluster at which node that is subscribed."""
    note = (b"s" if channel.sharded else b"p") + (b"y" if subscribed else b"n") + channel.name
    return b"@%b %b" % (run_id.encode(), note) if run_id else note


def acquire_arguments(entry: Entry, heartbeat: bytes, takes_grant: bool) -> tuple[bytes, ...]:
    """`heartbeat` is empty for a single try."""
    ttl = b"%d" % (entry.ttl * 1e6)
    seq, ticket, flag = b"%d" % entry.seq, b"%d" % entry.ticket, b"1" if takes_grant else b"0"
    return entry.id, entry.terms, ttl, seq, ticket, entry.parent, heartbeat, flag


def decode_acquire(reply: Any) -> AcquireResult:
    match reply:
        case [b"granted", token]:
            return Granted(token)
        case [b"queued", ticket, delay, requeued, ahead, now]:
            return Busy(delay / 1e6, requeued=bool(requeued), ahead=ahead, arrived=ticket, now=now)
        case [b"busy", *_]:
            return decode_busy(reply)
        case [b"again", _]:  # Only a quorum sees this. It asks again at once.
            return Busy()
        case [b"gone"]:
            reason = "the transfer has expired, was forced or has been adopted already"
            return LockLost(reason, reason=reason)
    return Outage("the server took the request for a late copy")


def release_arguments(claim: ClaimView, receipt: bytes) -> tuple[bytes, ...]:
    entry, token = claim.entry, claim.lease.token
    return entry.id, b"%d" % token, receipt and b"=" + receipt, b"1" if entry.in_doubt else b"0"


def hand_off_arguments(successor: Entry) -> tuple[bytes, ...]:
    return successor.id, b"%d" % (successor.ttl * 1e6)


def decode_release(reply: Any) -> Release | HandOff | Busy:
    match reply:
        case [tag]:
            return _RELEASES[tag]
        case [b"handed off", token]:
            return HandOff(token)
    return decode_busy(reply)


def decode_busy(reply: Any) -> Busy:
    _, now, terms, held_for, waiting = reply
    text, where = "held by others", None
    with contextlib.suppress(UnexpectedReply):  # There are no terms, or they are damaged.
        holder = decode_terms(terms)
        (host, pid, *_), where = holder.party, holder.where
        text = f"held by {host} pid {pid} for {round(max(held_for, 0) / 1e6, 1):g} s"
    obstacle = f"{text}, {waiting} more waiting" if waiting else text
    if where:
        obstacle += f" (holder: {where})"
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


class Messages:
    """Reads a subscriber's messages for a `Listener`."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener

    def on_message(self, channel: bytes, message: bytes) -> None:
        claim_id, *words = message.split(b" ")
        numbers = [int(word) for word in words if word.isdigit()]
        if claim_id == b"forced":
            self._listener.on_force(message.removeprefix(b"forced "))
        elif b":" not in claim_id:  # For watchers, or Redisson's: for nobody in particular.
            self._listener.on_release(channel)
        elif len(numbers) == 1:
            self._listener.on_chance(claim_id, numbers[0] / 1e6)
        else:
            self._listener.on_offer(claim_id, Provisional(*numbers) if len(numbers) == 3 else None)

    def on_subscription(self, channel: bytes, in_place: bool) -> None:
        self._listener.on_subscription(channel, in_place)
