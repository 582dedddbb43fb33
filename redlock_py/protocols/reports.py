"""Reads what the queue scripts say about holders and waiters."""

from __future__ import annotations

from typing import Any, NamedTuple

from redlock_py.info import HolderInfo, Kind, LockInfo, Mode, WaiterInfo
from redlock_py.protocols.store import FAIR, LOCK, PERMIT, READ, WRITE

_KINDS: dict[bytes, tuple[Kind, Mode]] = {
    LOCK: ("lock", "exclusive"),
    FAIR: ("fair_lock", "exclusive"),
    WRITE: ("rw_lock", "exclusive"),
    READ: ("rw_lock", "read"),
    PERMIT: ("semaphore", "permit"),
}


class _Terms(NamedTuple):
    kind: Kind
    limit: int | None
    party: tuple[str, int, str, Mode, int]  # The fields that holders and waiters both begin with.


def _read_terms(terms: bytes) -> _Terms:
    letter, permits, limit, pid, host, owner = terms.split(b" ", 5)
    kind, mode = _KINDS.get(letter, _KINDS[LOCK])  # As in the Lua, any other kind is exclusive.
    party = (host.decode(), int(pid), owner.decode(), mode, int(permits))
    return _Terms(kind, int(limit) if letter == PERMIT else None, party)


def read_obstacle(reply: Any) -> str:
    terms, held_for, waiting = reply
    text = "held by others"
    if terms:
        host, pid, *_ = _read_terms(terms).party
        text = f"held by {host} pid {pid} for {round(max(held_for, 0) / 1e6, 1):g} s"
    return f"{text}, {waiting} more waiting" if waiting else text


def read_info(name: str, holders: list[Any], waiters: list[Any]) -> LockInfo:
    holders.sort(key=lambda holder: holder[1])
    waiters.sort(key=lambda waiter: waiter[1])
    first = _read_terms((holders or waiters)[0][0])
    return LockInfo(
        name,
        first.kind,
        first.limit,
        tuple(
            HolderInfo(*_read_terms(terms).party, depth, token, max(held, 0) / 1e6, left / 1e6)
            for terms, token, depth, held, left in holders
        ),
        tuple(_read_waiter(_read_terms(terms), waited) for terms, _, waited in waiters),
    )


def _read_waiter(terms: _Terms, waited: int) -> WaiterInfo:
    return WaiterInfo(*terms.party, max(waited, 0) / 1e6, terms.limit)
