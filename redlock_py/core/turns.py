"""The verb `queue`: ask until granted, behind this client's earlier callers. It knows no lease.

Callers that were refused sleep in a line, one for each thing that they wait for. Only the first
sleeper of a line has a timer. When it goes to ask, the next looks whether it has a reason to
follow. So a line asks in order, and costs the same whatever its length.
"""

import bisect
import contextlib
import itertools
import math
from collections.abc import Callable, Hashable
from functools import partial
from typing import NamedTuple, Protocol

from redlock_py.core.calls import Wait
from redlock_py.errors import LockError, Outage
from redlock_py.runtime import Coro, Runtime

HEARTBEAT = 1.0  # The longest that a line goes without asking.
HEARTBEATS_PER_SECOND = 500  # A client with more lines than this spaces them out.
MOST_AWAKE = 500  # In one line.


Order = tuple[float, float, bytes]


class Answer(NamedTuple):
    """What one request has found out."""

    granted: bool
    delay: float  # Until the grant begins, or until it is worth asking again.
    key: bytes  # Whose wake-ups concern the caller.
    line: Hashable  # What it waits for.
    weight: int = 1  # How much of that it needs.
    room: int = 0  # How much is left for those behind it.
    placed: bool = False  # The server keeps its place, and wakes it if its chance comes sooner.
    good_until: float = math.inf  # When a grant goes stale.


class Channels(Protocol):
    """Where the wake-ups for a key arrive."""

    def channel(self, key: bytes) -> bytes: ...

    async def listen(self, key: bytes) -> bool: ...


class Turn:
    """One caller, from its first request until it goes on."""

    def __init__(self, runtime: Runtime, id: bytes, wait: Wait, primitive: str) -> None:
        self.id = id
        # Its caller sets this from a reply, so that a line has the order of the server's places. If
        # they differed, the server would wake one that sleeps behind another.
        self.order: Order = (math.inf, 0, id)
        self.wait = wait
        self.primitive = primitive  # For metrics.
        self.signal = runtime.signal()
        self.line: _Line | None = None
        self.weight = 0
        self.ticket = 0  # Tells whether another caller's answer is also this one's.
        self.due = math.inf  # When it should ask, or when its grant begins.
        self.stale_at = 0.0  # From then on, it asks as soon as it is the first of its line.
        self.woken = False
        self.mail: object = None  # Another caller's answer or error, which it is to share.
        self._nudged = False

    def nudge(self) -> bool:
        """False if it had been nudged already, and has yet to wake."""
        was_nudged, self._nudged = self._nudged, True
        self.signal.set()
        return not was_nudged

    async def sleep(self, seconds: float) -> None:
        await self.signal.wait(seconds)
        self._nudged = False


class _Line:
    def __init__(self, name: Hashable, channel: bytes) -> None:
        self.name = name
        self.channel = channel
        self.asleep: list[Turn] = []  # In order of arrival.
        self.weight = 0  # Of those.
        self.asking: dict[Turn, None] = {}  # In the order in which they got up.
        self.asking_weight = 0
        self.granted: list[Turn] = []  # In order of arrival. They go on when their grants begin.
        self.room = 0
        self.woken = False

    def nudge(self, now: float) -> None:
        """Wake the first of each list, and behind it those who are likely to follow it at once.

        Each goes on only once it is first. But if each had to wake the next, a busy event loop
        would serve only one in each of its passes.
        """
        for turn in self.granted:
            if not turn.nudge() or turn.due > now:
                break
        room = self.room
        for turn in itertools.islice(self.asleep, max(MOST_AWAKE - len(self.asking), 1)):
            if not turn.nudge() or ((room := room - turn.weight) < 0 and turn.due > now):
                break

    def answered(self, turn: Turn) -> None:
        if turn in self.asking:
            del self.asking[turn]
            self.asking_weight -= turn.weight
        elif turn in self.granted:
            self.granted.remove(turn)

    def has_earlier(self, turn: Turn, now: float) -> bool:
        """Whether a caller that came before this one is about to go on."""
        about_to_ask = [each for each in self.asleep[:1] if self.ask_at(each) <= now]
        firsts = (*self.granted[:1], *itertools.islice(self.asking, 1), *about_to_ask)
        return any(each.order < turn.order for each in firsts)

    def ask_at(self, turn: Turn) -> float:
        """For the first sleeper."""
        if len(self.asking) + len(self.granted) >= MOST_AWAKE:
            return math.inf
        if turn.weight <= self.room:
            return 0.0
        if self.asking:
            return turn.due
        return 0.0 if self.woken or turn.woken else min(turn.due, turn.stale_at)


class Turns:
    """All of a session's."""

    def __init__(
        self, runtime: Runtime, new_id: Callable[[], bytes], check_open: Callable[[], None]
    ) -> None:
        self.by_id: dict[bytes, Turn] = {}
        self._runtime = runtime
        self._new_id = new_id
        self._check_open = check_open
        self._lines: dict[Hashable, _Line] = {}
        self._by_channel: dict[bytes, dict[_Line, None]] = {}
        self._news_at = -math.inf

    @property
    def heartbeat(self) -> float:
        return max(HEARTBEAT, len(self._lines) / HEARTBEATS_PER_SECOND)

    def new(self, wait: Wait, primitive: str) -> Turn:
        """Its caller has to send its requests with the turn's `wait`."""
        id = self._new_id()
        wait = wait._replace(on_outage=partial(self._share_outage, id))
        return Turn(self._runtime, id, wait, primitive)

    def weight_ahead(self, name: Hashable, turn: Turn) -> int:
        """What a line's callers need, if this one has to come after them."""
        with self._runtime.mutex:
            if (line := self._lines.get(name)) is None:
                return 0
            if turn.order[0] == math.inf:  # It is new.
                return line.weight + line.asking_weight
            return line.weight if line.asleep and turn.order > line.asleep[0].order else 0

    async def queue(self, turn: Turn, store: Channels, ask: Callable[[], Coro[Answer]]) -> bool:
        """Whether it was granted. If not, its last `ask` began when its time was up.

        A caller whose grant has gone stale when it could go on asks again, and keeps its turn.
        """
        clock, mutex, wait = self._runtime.clock, self._runtime.mutex, turn.wait
        try:
            self.by_id[turn.id] = turn
            if wait.stop is not None:
                wait.stop.sleepers.append(turn.signal.set)
            while True:
                asked_at, stopped, turn.woken = clock(), wait.stopped, False
                answer = await ask()
                if answer.granted:
                    if answer.delay or asked_at < wait.deadline:  # A try has no turn to keep.
                        await self._go_on_in_order(turn, answer, store)
                    if clock() <= answer.good_until:
                        return True
                    continue
                if stopped or asked_at >= wait.deadline:
                    return False
                with mutex:
                    self._lie_down(turn, answer, store, asked_at)
                await store.listen(answer.key)
                await self._sleep(turn)
        finally:
            self.forget(turn)

    def forget(self, turn: Turn) -> None:
        """May be repeated."""
        with self._runtime.mutex:
            self._leave(turn)
            self.by_id.pop(turn.id, None)
        if turn.wait.stop is not None:
            with contextlib.suppress(ValueError):
                turn.wait.stop.sleepers.remove(turn.signal.set)

    def deliver(self, name: Hashable, mail: object, is_for: Callable[[Turn], bool]) -> None:
        """Wake some of a line's sleepers with one caller's answer. The first of the rest asks."""
        with self._runtime.mutex:
            if line := self._lines.get(name):
                line.woken = True
                for turn in filter(is_for, line.asleep):
                    turn.mail, turn.line = mail, None
                    turn.signal.set()
                line.asleep = [turn for turn in line.asleep if turn.mail is None]
                line.weight = sum(turn.weight for turn in line.asleep)
                self._carry_on(line)

    def _share_outage(self, id: bytes, error: Outage, since: float) -> None:
        """Those who sleep behind a caller that cannot reach the server give up at their own limits.
        One with a deadline wakes by itself."""

        def gives_up(each: Turn) -> bool:
            return each.wait.deadline == math.inf and now >= each.wait.gives_up_at(since)

        with self._runtime.mutex:
            turn, now = self.by_id.get(id), self._runtime.clock()
            if turn and turn.line and turn is next(iter(turn.line.asking), None):
                self.deliver(turn.line.name, error, gives_up)

    async def _go_on_in_order(self, turn: Turn, answer: Answer, store: Channels) -> None:
        if turn.mail or not (answer.delay or turn.line or answer.line in self._lines):
            return
        clock = self._runtime.clock
        begins = turn.due = clock() + answer.delay
        # It waits for earlier callers, but not for ever, as they may be caught in an outage.
        latest = max(begins, min(begins + HEARTBEAT, answer.good_until))
        with self._runtime.mutex:
            line = self._move(turn, answer, store)
            bisect.insort(line.granted, turn, key=_order)
            line.room = answer.room - line.asking_weight
            line.nudge(clock())
        while True:
            with self._runtime.mutex:
                goes_at = latest if line.has_earlier(turn, clock()) else begins
            if clock() >= goes_at:
                return
            await turn.sleep(goes_at - clock())

    def _lie_down(self, turn: Turn, answer: Answer, store: Channels, asked_at: float) -> None:
        """Needs the mutex."""
        came_from, now = turn.line, self._runtime.clock()
        line = self._move(turn, answer, store)
        is_first = not line.asleep or turn.order < line.asleep[0].order
        bisect.insort(line.asleep, turn, key=_order)
        line.weight, line.room = line.weight + turn.weight, 0
        # With no place, the delay leaves out those ahead of it, and all would come back at once.
        heard = answer.placed or is_first
        turn.due = now + answer.delay if heard else math.inf
        turn.stale_at = asked_at + self.heartbeat if heard else 0.0
        if came_from is not line and is_first and self._news_at >= asked_at:
            turn.woken = True  # That message may have been for it, and have beaten its reply.
        if came_from is line:
            line.nudge(now)

    async def _sleep(self, turn: Turn) -> None:
        """Until it is time to ask again."""
        while True:
            self._check_open()
            with self._runtime.mutex:
                line, now = turn.line, self._runtime.clock()
                if isinstance(turn.mail, LockError):
                    raise type(turn.mail)(str(turn.mail))
                if line is None or turn.wait.stopped or now >= turn.wait.deadline:
                    return self._leave(turn)
                ask_at = line.ask_at(turn) if line.asleep[0] is turn else math.inf
                if now >= ask_at:
                    self._get_up(turn, line)
                    line.asking[turn], line.asking_weight = None, line.asking_weight + turn.weight
                    line.room, line.woken = max(line.room - turn.weight, 0), False
                    return line.nudge(now)
            await turn.sleep(min(ask_at, turn.wait.deadline) - now)

    # The server's messages, and the end of the session.

    def wake(self, id: bytes) -> None:
        with self._runtime.mutex:
            if turn := self.by_id.get(id):
                turn.woken = True
                turn.signal.set()

    def on_news(self, channel: bytes) -> None:
        """There was a message for all who listen to a channel, or one may have been missed."""
        with self._runtime.mutex:
            self._news_at = self._runtime.clock()
            for line in self._by_channel.get(channel, ()):
                line.woken = True
                line.nudge(self._runtime.clock())

    def wake_all(self) -> None:
        for turn in list(self.by_id.values()):
            turn.signal.set()

    # These need the mutex.

    def _move(self, turn: Turn, answer: Answer, store: Channels) -> _Line:
        """Put a caller that has its answer in the answer's line, neither asleep nor asking."""
        if turn.line is not None and turn.line.name == answer.line:
            turn.line.answered(turn)
        else:
            self._leave(turn)
            if answer.line not in self._lines:
                line = self._lines[answer.line] = _Line(answer.line, store.channel(answer.key))
                self._by_channel.setdefault(line.channel, {})[line] = None
            turn.line = self._lines[answer.line]
        turn.weight = answer.weight
        return turn.line

    def _get_up(self, turn: Turn, line: _Line) -> None:
        index = bisect.bisect_left(line.asleep, turn.order, key=_order)
        if line.asleep[index : index + 1] == [turn]:
            del line.asleep[index]
            line.weight -= turn.weight

    def _leave(self, turn: Turn) -> None:
        if (line := turn.line) is None:
            return
        self._get_up(turn, line)
        line.woken |= turn in line.asking  # It may have been asking because of a wake-up.
        line.answered(turn)
        turn.line = None
        self._carry_on(line)

    def _carry_on(self, line: _Line) -> None:
        """After some have left it."""
        line.nudge(self._runtime.clock())
        if not (line.asleep or line.asking or line.granted):
            del self._lines[line.name], self._by_channel[line.channel][line]
            if not self._by_channel[line.channel]:
                del self._by_channel[line.channel]


def _order(turn: Turn) -> Order:
    return turn.order
