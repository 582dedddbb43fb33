"""Reads the terms of holds and waiters, for `inspect`, error messages and elections."""

import re
from typing import Any, NamedTuple
from urllib.parse import quote_from_bytes, unquote

from redlock_py.errors import UnexpectedReply
from redlock_py.info import HolderInfo, Item, Kind, Leader, LockInfo, Mode, RunState, WaiterInfo
from redlock_py.stores.base import KINDS, LEADER, LOCK, ONCE, OWN_HASH

_ENDINGS: dict[int, RunState] = {0: "done", 1: "dead", 2: "failed"}  # See `left_behind.lua`.
_TERMS = re.compile(rb"(.) (\d+) (\d+) (\d+) (\S+) ([^\0]*)\0?(.*)", re.DOTALL)
_NOTES = re.compile(r"(.*?#\d+)\t([^\t]*)(?:\t(\S*))?", re.DOTALL)  # Owner, where and item.


class Terms(NamedTuple):
    """What a claim asked for, and who made it."""

    kind: Kind
    limit: int | None
    party: tuple[str, int, str, Mode, int]  # The fields that holders and waiters both begin with.
    value: str | None
    where: str | None
    item: Item | None


def item_word(item: Item) -> bytes:
    """A pool's item as one word, from which `item_of` gets it back with its type."""
    return b"#%d" % item if isinstance(item, int) else quote_from_bytes(item.encode()).encode()


def item_of(word: str) -> Item:
    return int(word[1:]) if re.fullmatch(r"#-?\d+", word) else unquote(word)


def decode_terms(terms: bytes) -> Terms:
    if not (found := _TERMS.fullmatch(terms)):
        raise UnexpectedReply("its key is damaged: force_release mends it")
    letter, permits, limit, pid = found.groups()[:4]
    host, owner, value = (each.decode(errors="replace") for each in found.groups()[4:])
    owner, where, item = notes.groups() if (notes := _NOTES.fullmatch(owner)) else (owner, "", None)
    kind, mode, *_ = KINDS.get(letter, KINDS[LOCK])  # As in the Lua, any other kind is exclusive.
    return Terms(
        kind if item is None else "pool",
        int(limit) if mode == "permit" else None,
        (host, int(pid), owner, mode, int(permits)),
        value if letter == LEADER else None,
        where or None,
        item_of(item) if item else None,
    )


def decode_leader(token: int, terms: bytes) -> Leader | None:
    """`None` if there is no hold, or if it is not an election's."""
    if not token or (holder := decode_terms(terms)).value is None:
        return None
    return Leader(holder.value, *holder.party[:2], token)


def decode_inspection(name: str, reply: list[Any]) -> LockInfo | None:
    """`None` if nobody holds the name or is in its queue."""
    holders, waiters, asked_for = [], [], []
    # Holders by token, then waiters by ticket, then watchers by their time of arrival.
    unique = {(each[0], each[2], each[1]): each for each in reply}  # Pages may overlap.
    for _, (tag, text, order, *numbers) in sorted(unique.items()):
        terms = decode_terms(text)
        host, pid, owner, mode, permits = terms.party
        waited = max(numbers[0], 0) / 1e6
        if tag == b"watcher":
            waiters.append(WaiterInfo(host, pid, owner, "watch", 0, waited, None, terms.where))
            continue
        asked_for.append(terms)
        if tag == b"waiter":
            waiters.append(WaiterInfo(*terms.party, waited, terms.limit, terms.where))
            continue
        depth, held, left, seq = numbers
        state: RunState | None = None
        if text[:1] == ONCE:
            state = "running" if depth else _ENDINGS.get(seq)
        if own := OWN_HASH.get(terms.kind):
            depth, permits = 0, (terms.limit or 0) - seq if own.counts_down else permits
        held, left = max(held, 0) / 1e6, left / 1e6
        notes = (terms.value, state, terms.where, terms.item)
        holders.append(
            HolderInfo(host, pid, owner, mode, permits, depth, order, held, left, *notes)
        )
    if not asked_for:
        return None
    return LockInfo(name, asked_for[0].kind, asked_for[0].limit, tuple(holders), tuple(waiters))
