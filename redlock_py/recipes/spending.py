"""One call that spends permits of one or more rate limiters, from its first request to its end."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from redlock_py.core.calls import CLEAN_UP_TIMEOUT, Wait
from redlock_py.core.session import Session
from redlock_py.core.turns import Answer
from redlock_py.errors import LockError, Outage
from redlock_py.stores.limiter.steps import Found, Part, Result, Step, Verb, Waiter, Window
from redlock_py.stores.limiter.store import Errand, LimiterStore

PLACE_GRACE = 1.0  # How late a waiter's heartbeat may be before its place is given up.
LEAST_LEAD = 0.01
# A grant that takes longer than this to reach its caller, beyond the usual round trips, is late.
LATE_SHARE, LATE_LEAST = 0.1, 0.025  # Of `per`, and in seconds.


class Need(NamedTuple):
    """What a call wants of one window."""

    window: Window
    limit: int
    permits: int


def store_of(session: Session) -> LimiterStore:
    return session.store_for(LimiterStore)


async def apply(
    session: Session, step: Step, wait: Wait, update: Callable[[], Step] | None = None
) -> Result:
    store = store_of(session)
    errand = Errand(step, wait.deadline if step.waiter else math.inf, update=update)
    try:
        return await session.call(partial(store.send, errand), wait)
    except BaseException:
        store.drop(errand)
        raise


def in_groups(session: Session, windows: Collection[Window]) -> list[list[Window]]:
    """Those that one script can use together. On a sharded server, that is each name's."""
    if len(windows) == 1 or not store_of(session).locks.server.traits.one_slot:
        return [list(windows)] if windows else []
    keys = dict.fromkeys(window.key for window in windows)
    return [[window for window in windows if window.key == key] for key in keys]


def steps_for(
    session: Session, verb: Verb, parts: Mapping[Window, Part], waiter: Waiter | None = None
) -> list[Step]:
    groups = in_groups(session, parts)
    return [Step(verb, [parts[window] for window in group], waiter) for group in groups]


class Spending:
    """`found` has what its last request found in each window."""

    def __init__(self, session: Session, needs: Sequence[Need], wait: Wait, who: bytes) -> None:
        self.found: dict[Window, Found] = {}
        self._session = session
        self._store = store_of(session)
        self._needs = {need.window: need for need in needs}
        self._turn = session.turns.new(wait, "rate_limiter")
        self._wait = self._turn.wait
        self._who = who
        self._shortest = min(window.per for window in self._needs) / 1e6
        self._allowed_delay = max(LATE_SHARE * self._shortest, LATE_LEAST)
        self._ticket = 0
        self._waited_for: list[Window] = []  # Each time that it was another than before.
        self._placed = False  # The server may have a place of it.
        self._taken: list[Window] = []  # Where it has spent.
        self._begins = 0.0  # The earliest that those permits can count from, on our clock.

    async def run(self) -> bool:
        """Whether it was granted. If not, it has spent nothing."""
        session, turn = self._session, self._turn
        try:
            if len(self._needs) > 1:  # To know whether the server is sharded.
                await session.call(self._store.locks.server.reach, self._wait)
            return await session.turns.queue(turn, self._store.locks, self._ask)
        except BaseException as error:
            session.turns.forget(turn)  # In case an interrupt has cut that short.
            self._placed &= not isinstance(error, Outage)  # The server will not hear of it either.
            if (self._placed or self._taken) and not isinstance(error, GeneratorExit):
                await session.runtime.shielded(self._clean_up())
            raise

    def _good_until(self) -> float:
        """For a grant. Used any later, its permits would come back too soon after that."""
        trips = (len(self._needs) + 1) * self._store.round_trip
        allowed = self._allowed_delay
        self._allowed_delay *= 2  # If the way to the server is always slow, that does no harm.
        return self._begins + allowed + trips

    async def _ask(self) -> Answer:
        """A grant that came late is given back in the same request, so that nobody gets between."""
        refunds = [Errand(step) for step in self._refunds()] if self._taken else ()
        try:
            for errand in refunds:
                self._store.add(errand)
            return await self._take()
        finally:
            for errand in refunds:
                self._store.drop(errand)

    async def _take(self) -> Answer:
        """Spend in all windows or in none. It begins with the one that it has been waiting for."""
        turn, waiter = self._turn, self._as_waiter()
        groups = in_groups(self._session, dict.fromkeys([*self._waited_for[-1:], *self._needs]))
        results: list[Result] = []
        self.found = {}
        self._placed |= waiter is not None
        for group in groups:
            verb: Verb = b"take" if all(each.granted for each in results) else b"look"
            build = partial(self._step, verb, group, waiter)
            results.append(result := await apply(self._session, build(), self._wait, build))
            self.found.update(zip(group, result.found, strict=True))
            self._taken += group if result.granted else ()
            if not 0 < self._ticket <= result.ticket:
                self._ticket = result.ticket
        turn.order = (self._ticket, len(turn.id), turn.id)  # As `is_before` has it, in the Lua.
        self._placed = any(each.placed for each in results)
        self._begins = min(each.sent_at + each.wait for each in results)
        slowest = max(self.found, key=lambda window: self.found[window].delay)
        delay = max(each.wait for each in results)
        if results[-1].granted:
            return self._answer(True, delay, self._waited_for[-1] if self._waited_for else slowest)

        await self._give_back()
        kept_before = self._keeps_places
        if self._waited_for[-1:] != [slowest]:
            self._waited_for.append(slowest)
        if slowest not in groups[0] or self._keeps_places != kept_before:
            delay = 0  # Its places are not where they should be now.
        # It comes early by nearly its lead, so that no permit lies idle for a round trip.
        return self._answer(False, delay - 0.8 * (waiter.lead if waiter else 0), slowest)

    def _answer(self, granted: bool, delay: float, window: Window) -> Answer:
        permits, room = self._needs[window].permits, self.found[window].remaining
        until = self._good_until() if granted else math.inf
        return Answer(granted, delay, window.key, window, permits, room, self._placed, until)

    @property
    def _keeps_places(self) -> bool:
        """A waiter has a place only in the window that it waits for, to hold up nobody elsewhere.

        But once it has been sent back to one that it had passed, it keeps a place in each, for the
        last `per` of its wait. Else two busy windows could take turns to refuse it for ever.
        """
        return len(set(self._waited_for)) < len(self._waited_for)

    def _as_waiter(self) -> Waiter | None:
        if not self._who:
            return None
        turn, now = self._turn, self._session.runtime.clock()
        left = max(turn.wait.deadline - now, 0)
        lead = min(LEAST_LEAD + 3 * self._store.round_trip, self._shortest / 2, left)
        lasts = self._session.turns.heartbeat + PLACE_GRACE if left else 0
        return Waiter(turn.id, self._ticket, lead, lasts, self._who)

    def _step(self, verb: Verb, windows: Sequence[Window], waiter: Waiter | None) -> Step:
        return Step(verb, [self._part(window) for window in windows], waiter)

    def _part(self, window: Window) -> Part:
        _, limit, permits = self._needs[window]
        ahead = self._session.turns.weight_ahead(window, self._turn)
        keeps = window in self._waited_for and self._keeps_places
        return Part(window, limit, (permits, ahead, keeps))

    def _refunds(self) -> list[Step]:
        """The steps that give back what it has taken. It counts as given back from now on."""
        parts = {}
        for window in self._taken:
            (_, limit, permits), found = self._needs[window], self.found[window]
            parts[window] = Part(window, limit, (-permits, *found.stamp))
            self.found[window] = found._replace(remaining=found.remaining + permits)
        self._taken = []
        return steps_for(self._session, b"settle", parts)

    async def _give_back(self) -> None:
        for step in self._refunds():
            await apply(self._session, step, self._wait)

    async def _clean_up(self) -> None:
        """After a failure or a cancel, one brief try. A place would soon lapse in any case."""
        steps = self._refunds()
        if self._placed:
            parts = {window: Part(window, 1, (1, 0, 0)) for window in self._needs}
            # With no ticket, the script would take it for a newcomer, which has no place to leave.
            leaving = Waiter(self._turn.id, ticket=1, lead=0, lasts=0, who=b"")
            steps += steps_for(self._session, b"look", parts, leaving)
        for errand in (Errand(step, hurried=True) for step in steps):
            try:
                if isinstance(await self._store.send(errand, CLEAN_UP_TIMEOUT), LockError):
                    return
            finally:
                self._store.drop(errand)
