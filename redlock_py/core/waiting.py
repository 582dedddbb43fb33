"""This client's waiters, and who among them has to wake.

Those that wait for one name share a room. Its oldest waiter checks in for all of them. The rest
sleep until an offer names them.
"""

from __future__ import annotations

import bisect
import contextlib
import math
from collections import OrderedDict
from collections.abc import Mapping

from redlock_py.core.lease import Lease
from redlock_py.protocols.store import Store
from redlock_py.runtime import Runtime, clock

RECENT = 3.0  # How long the server believes a check-in, and so may offer to a stray.


class Waiter:
    """A call of acquire that was not granted at once."""

    def __init__(self, lease: Lease, since: float, timeout: float) -> None:
        self.lease = lease
        self.since = since
        self.deadline = since + timeout
        self.ask_at = math.inf  # When it has a reason of its own to ask again.
        self.offered = False
        self.bequest: tuple[int, float] | None = None  # A grant, and when it was asked for.
        self.outage_since = math.inf
        self.room: Room | None = None
        signal = lease.engine.runtime.signal()
        self.wake, self.sleep = signal.set, signal.wait

    @property
    def leads(self) -> bool:
        return self.room is not None and self.room.waiters[0] is self

    def ask_by(self, when: float) -> None:
        if when < self.ask_at:
            self.ask_at = when
            self.wake()


class Room:
    def __init__(self, slot: tuple[Store, bytes], channel: bytes) -> None:
        self.slot = slot
        self.channel = channel
        self.vacated = False  # Some waiter has left, and may come back as a stray.
        self.waiters: list[Waiter] = []  # In ticket order.
        self.due = math.inf  # When the first of them has to check in.
        self.examined = 0.0  # When it last looked for a holder in this very client.


def _ticket(waiter: Waiter) -> int:
    return waiter.lease.ticket


class Waiting:
    def __init__(self, runtime: Runtime, claims: Mapping[bytes, Lease]) -> None:
        self._claims = claims
        self._mutex = runtime.mutex
        self.rooms: dict[tuple[Store, bytes], Room] = {}
        self._by_channel: dict[bytes, set[Room]] = {}
        # Rooms that have closed lately, oldest first, with the time.
        self._closed: OrderedDict[tuple[Store, bytes], float] = OrderedDict()

    def knows(self, claim_id: bytes) -> bool:
        return claim_id in self._claims

    def seat(self, waiter: Waiter, check_in_by: float) -> None:
        """Put a waiter that was refused in its room, if it is not there yet."""
        lease = waiter.lease
        with self._mutex:
            if waiter.room is None:
                room = self.rooms.get(lease.slot)
                if room is None:
                    room = Room(lease.slot, lease.store.channel(lease.key))
                    room.vacated = self._closed.pop(lease.slot, None) is not None
                waiter.room = room  # First, so that `leave` undoes what an interrupt cuts short.
                bisect.insort(room.waiters, waiter, key=_ticket)
                self.rooms[lease.slot] = room
                self._by_channel.setdefault(room.channel, set()).add(room)
            self._advance(waiter.room, check_in_by, waiter)

    def leave(self, waiter: Waiter) -> None:
        lease, room = waiter.lease, waiter.room
        if room is None:
            return
        with self._mutex:
            led = room.waiters[:1] == [waiter]
            with contextlib.suppress(ValueError):
                room.waiters.remove(waiter)
            waiter.room, room.vacated = None, True
            if not room.waiters:
                if self.rooms.get(lease.slot) is room:
                    del self.rooms[lease.slot]
                self._closed[lease.slot] = clock()
                self._forget_old_rooms()
                self._by_channel.get(room.channel, set()).discard(room)
                if not self._by_channel.get(room.channel):
                    self._by_channel.pop(room.channel, None)
            elif led:
                room.waiters[0].wake()

    def pass_on(self, waiter: Waiter) -> None:
        """A check-in found what a message should have told. The next may have missed one too."""
        with self._mutex:
            if waiter.room is not None:
                after = waiter.room.waiters.index(waiter) + 1
                for neighbour in waiter.room.waiters[after : after + 1]:
                    neighbour.ask_by(0)

    def report_outage(self, waiter: Waiter) -> None:
        """The sleepers share their leader's outage, or each would sit out one of its own."""
        if waiter.room is not None and waiter.leads:
            for other in list(waiter.room.waiters):
                other.outage_since = waiter.outage_since
                overdue = clock() - other.outage_since >= other.lease.ttl
                if overdue and other.deadline == math.inf and other is not waiter:
                    other.ask_by(0)

    def first(self, slot: tuple[Store, bytes]) -> Lease | None:
        with self._mutex:
            room = self.rooms.get(slot)
            return room.waiters[0].lease if room else None

    def stir(self, slot: tuple[Store, bytes]) -> None:
        """Have the name's first waiter ask now."""
        with self._mutex:
            if room := self.rooms.get(slot):
                self._advance(room, 0)

    def on_message(self, channel: bytes, message: bytes) -> None:
        """An offer is a claim's id. With a delay after it, it says when to look again."""
        claim_id, _, delay = message.partition(b" ")
        if lease := self._claims.get(claim_id):
            lease.called = True
            if (waiter := lease.waiter) is not None:
                waiter.offered = waiter.offered or not delay
                waiter.ask_by(clock() + int(delay) / 1e6 if delay else 0)
        elif b":" not in claim_id:  # Redisson's, which is for nobody in particular.
            self._stir_channel(channel)

    def on_gap(self, channel: bytes) -> None:
        """The server may also have been replaced, by one that has waiters who have left."""
        with self._mutex:
            self._stir_channel(channel)
            self._forget_old_rooms()
            slots = [room.slot for room in self._by_channel.get(channel, ()) if room.vacated]
            slots += [(store, key) for store, key in self._closed if store.channel(key) == channel]
        for store, key in slots:
            store.drop_strays(key)

    def _forget_old_rooms(self) -> None:
        while self._closed and next(iter(self._closed.values())) < clock() - RECENT:
            self._closed.popitem(last=False)

    def _stir_channel(self, channel: bytes) -> None:
        with self._mutex:
            for room in self._by_channel.get(channel, ()):
                self._advance(room, 0)

    def _advance(self, room: Room, due: float, awake: Waiter | None = None) -> None:
        if due < room.due:
            room.due = due
            if room.waiters[0] is not awake:
                room.waiters[0].wake()
