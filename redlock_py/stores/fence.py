"""Sends a fenced write: a user's commands, which run only if their holds still stand."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import Any

from redlock_py.errors import LockError, Outage, Unavailable
from redlock_py.stores.base import ClaimView, Store
from redlock_py.stores.command_keys import keys_in
from redlock_py.stores.primary import PrimaryStore, next_request
from redlock_py.stores.results import Refused
from redlock_py.transport.cluster import tag_for
from redlock_py.transport.compat import key_slot
from redlock_py.transport.policies import SOLE_WRITE
from redlock_py.transport.request import Request

FENCE_TIMEOUT = 5.0


class _Write(Request):
    """A call of the fence script."""

    def had_effect(self, reply: Any) -> bool:
        return bool(reply[0] == b"applied")


def obstacle_to_fencing(store: Store, claims: Sequence[ClaimView]) -> str | None:
    if not isinstance(store, PrimaryStore):
        return "a quorum has no one server to write to"
    if store.server.traits.one_slot and len({key_slot(each.entry.key) for each in claims}) > 1:
        return "on Cluster or another sharded server its names are in different slots"
    return None


def _tag_of(lock: bytes) -> bytes:
    own = re.match(rb"[^{]*(\{[^}]+\})", lock)
    return own[1] if own else tag_for(lock)


def _keys_to_declare(lock: bytes, commands: Sequence[Sequence[bytes]]) -> list[bytes]:
    """On a server with slots, a script may use only the keys that it declares, in one slot."""
    declared: dict[bytes, None] = {}
    for words in commands:
        command = words[0].decode(errors="replace")
        if (keys := keys_in(words)) is None:
            raise LockError(f"{command} names no key, and this server is sharded: leave it out")
        for key in keys:
            if key_slot(key) != key_slot(lock):
                tag, name = (each.decode(errors="replace") for each in (_tag_of(lock), key))
                raise LockError(
                    f"this server is sharded, and the key {name!r} of {command} is not in the "
                    f"lock's slot: start its name with {tag!r}, or fence with hold.token"
                )
            declared[key] = None
    return list(declared)


async def fence(
    store: PrimaryStore, claims: Sequence[ClaimView], commands: Sequence[Sequence[bytes]]
) -> Refused | list[Any]:
    """The commands' replies. An error says whether they may have been applied."""
    keys, sent = store.keys_of(claims), []
    flat = [word for words in commands for word in (b"%d" % len(words), *words)]
    try:
        if store.server.traits.one_slot:
            # A key that never exists has a migrating slot refuse the script whole. Otherwise
            # it would refuse only the commands that follow one which removes their key.
            absent = b"%b:absent%b" % (store.prefix, tag_for(keys[0]))
            keys += [*_keys_to_declare(keys[0], commands), absent]
        while True:
            with _numbered(store, claims) as holds:
                data = store.FENCE.pack(keys, [*holds, *flat, b"%d" % len(claims)])
                request = _Write(keys[0], data, SOLE_WRITE)
                sent = [request]
                reply = await store.server.request(request, FENCE_TIMEOUT)
            match reply:
                case [b"applied", list(replies)]:
                    return replies
                case [b"lost", number]:
                    return Refused(number - 1)
            # It was voided along with a later write that another thread gave up on. Send it anew.
    except LockError as error:
        kind = Unavailable if isinstance(error, Outage) else type(error)
        unknown = any(request.unanswered for request in sent)
        outcome = "the outcome is unknown" if unknown else "nothing was applied"
        raise kind(f"the pipeline was not confirmed, and {outcome}: {error}") from None


@contextlib.contextmanager
def _numbered(store: PrimaryStore, claims: Sequence[ClaimView]) -> Iterator[list[bytes]]:
    """Number a write. If the block raises, the write is abandoned, and the next one voids it."""
    mutex, entries = store.server.runtime.mutex, [claim.entry for claim in claims]
    with mutex:
        words = [word for claim in claims for word in next_request(claim, 0, supersedes=True)]
        numbers = [entry.seq for entry in entries]
        for entry in entries:
            entry.writing, entry.fenced = (*entry.writing, entry.seq), True
    answered = False
    try:
        yield words
        answered = True
    finally:
        with mutex:
            for entry, seq in zip(entries, numbers, strict=True):
                entry.writing = tuple(each for each in entry.writing if each != seq)
                entry.abandoned = entry.abandoned if answered else max(entry.abandoned, seq)
