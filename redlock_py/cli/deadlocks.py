"""Finds owners that wait for each other. No I/O."""

import graphlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from redlock_py import HolderInfo, LockInfo, WaiterInfo
from redlock_py.stores.base import OWN_HASH

Claim = HolderInfo | WaiterInfo


@dataclass(frozen=True)
class Owner:
    host: str
    pid: int
    owner: str


@dataclass(frozen=True)
class Wait:
    """`waiter` cannot have `name` before `blocker` moves.

    `token` is that of the blocker's hold, or `None` if the blocker is ahead in the queue.
    """

    waiter: Owner
    name: str
    blocker: Owner
    token: int | None


def endless_waits(locks: Sequence[LockInfo]) -> list[Wait]:
    """The waits that would be left if every owner that can run released all that it has.

    A cycle alone proves nothing, as a holder outside it may yet free a semaphore's permit.
    """
    locks = [lock for lock in locks if lock.kind not in OWN_HASH]
    stuck = {_owner(waiter) for lock in locks for waiter in _queue(lock)}
    while True:
        waits = [wait for lock in locks for wait in _blocked(lock, stuck)]
        if (still := {wait.waiter for wait in waits}) == stuck:
            return waits
        stuck = still


def cycles(waits: Sequence[Wait]) -> list[list[Wait]]:
    """Cycles that share no owner. In each, a wait's blocker is the next one's waiter."""
    graph: dict[Owner, dict[Owner, Wait]] = {}
    for wait in waits:
        if wait.blocker != wait.waiter:
            graph.setdefault(wait.waiter, {}).setdefault(wait.blocker, wait)
    found = []
    while True:
        try:
            graphlib.TopologicalSorter(graph).prepare()
        except graphlib.CycleError as error:
            ring = error.args[1][::-1]
            found.append([graph[one].pop(other) for one, other in itertools.pairwise(ring)])
            for owner in ring[1:]:
                del graph[owner]
        else:
            return found


def _owner(claim: Claim) -> Owner:
    return Owner(claim.host, claim.pid, claim.owner)


def _queue(lock: LockInfo) -> list[WaiterInfo]:
    """Nothing shows which holds a watcher waits for, so it is taken to be able to run."""
    return [waiter for waiter in lock.waiters if waiter.mode != "watch"]


def _blocked(lock: LockInfo, stuck: set[Owner]) -> Iterator[Wait]:
    owned = (holder for holder in lock.holders if holder.depth)  # The others end by themselves.
    staying: list[Claim] = [holder for holder in owned if _owner(holder) in stuck]
    first_blocked: WaiterInfo | None = None
    for waiter in _queue(lock):
        blockers = _conflicts(waiter, staying)
        if not blockers and first_blocked:  # It would fit, but nobody passes in a queue.
            blockers = [first_blocked]
        if blockers:
            first_blocked = first_blocked or waiter
        elif _owner(waiter) in stuck:  # It gets in, and may then stay for the sake of another wait.
            staying.append(waiter)
        for blocker in blockers:
            token = blocker.token if isinstance(blocker, HolderInfo) else None
            yield Wait(_owner(waiter), lock.name, _owner(blocker), token)


def _conflicts(waiter: WaiterInfo, staying: Sequence[Claim]) -> list[Claim]:
    if waiter.limit and all(each.mode == "permit" for each in staying):
        fits = waiter.permits + sum(each.permits for each in staying) <= waiter.limit
        return [] if fits else list(staying)
    others = [each for each in staying if _owner(each) != _owner(waiter)]
    return [each for each in others if not each.mode == waiter.mode == "read"]
