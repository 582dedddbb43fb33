"""Sends a client's steps to the server, so that each is applied once however often it is sent.

The server has to remember a request in order to know its second copy. To keep that memory small, a
client has one request under way for each name. Steps that come meanwhile wait in the name's lane,
and go together in the next. One of their callers sends it, so no thread is needed.
"""

import itertools
import math
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from redlock_py.errors import LockError, Outage, Stalled
from redlock_py.runtime import Signal
from redlock_py.stores.base import Store
from redlock_py.stores.limiter.steps import Result, Step, decode, encode
from redlock_py.stores.native.codec import RATE_KEY
from redlock_py.stores.native.store import NativeStore
from redlock_py.stores.scripts import script
from redlock_py.transport.policies import CLEAN_UP, WRITE
from redlock_py.transport.request import Request

APPLY = script("limiter/apply")
MIGRATE = script("limiter/migrate")
MOST_STEPS = 64
LOOK_AGAIN = 1.0  # In case an interrupt has kept the sender from waking a caller.


@dataclass(eq=False, slots=True)
class Errand:
    """A step on its way. Its caller has to `drop` it in the end, unless it has a result."""

    step: Step
    deadline: float = math.inf  # Its caller's.
    hurried: bool = False  # It waits no longer than its timeout, and its failure is its own.
    update: Callable[[], Step] | None = None  # Gives its step anew, when its turn has come.
    outcome: Result | LockError | None = None
    signal: Signal | None = None  # Set while its caller is in `send`.
    in_lane: bool = False
    has_waited: bool = False  # Behind another's request.
    alone: bool = False  # It is not to share a request.
    dropped: bool = False

    @property
    def is_over(self) -> bool:
        return self.dropped or isinstance(self.outcome, Result)


@dataclass(eq=False, slots=True)
class _Lane:
    """The errands whose first key is the same."""

    sender: Errand | None = None  # The one whose caller has the turn to send.
    # In order. Calls that ask for the first time come last, so that they overtake no waiter.
    waiting: OrderedDict[Errand, None] = field(default_factory=OrderedDict)
    newcomers: OrderedDict[Errand, None] = field(default_factory=OrderedDict)
    batch: list[Errand] = field(default_factory=list)  # Sent, and not answered yet.
    number: int = 0
    sent_at: float = 0.0  # When the first copy of the batch left that may have run.

    def unsent(self) -> Iterator[Errand]:
        return itertools.chain(self.waiting, self.newcomers)

    def queue_of(self, errand: Errand) -> OrderedDict[Errand, None]:
        verb, _, waiter = errand.step
        return (
            self.newcomers if verb == b"take" and not (waiter and waiter.ticket) else self.waiting
        )


class LimiterStore:
    """It shares the connections, the channels and the janitor of the store for locks."""

    def __init__(self, locks: Store) -> None:
        assert isinstance(locks, NativeStore), "a quorum has no rate limiters"
        self.locks = locks
        self.round_trip = 0.0  # About the shortest of late. One slow reply hardly moves it.
        self._server = locks.server
        self._runtime = locks.server.runtime
        self._lanes: dict[bytes, _Lane] = {}
        self._numbers = itertools.count(1)

    def key(self, name: bytes) -> bytes:
        return self.locks.key(name) + RATE_KEY

    def add(self, errand: Errand) -> _Lane:
        """Have it go with the next request for its name, which somebody else has to `send`."""
        key = errand.step.parts[0].window.key
        with self._runtime.mutex:
            lane = self._lanes.get(key) or self._lanes.setdefault(key, _Lane())
            if not errand.in_lane:
                lane.queue_of(errand)[errand], errand.in_lane = None, True
                errand.has_waited = lane.sender is not None
            return lane

    async def send(self, errand: Errand, timeout: float) -> Result | LockError:
        """After an outage, send the same errand again, or drop it."""
        key, runtime = errand.step.parts[0].window.key, self._runtime
        signal, hurried = runtime.signal(), errand.hurried
        try:
            with runtime.mutex:
                if isinstance(errand.outcome, Result):  # Another caller has sent it meanwhile.
                    return errand.outcome
                lane = self.add(errand)
                errand.outcome, errand.signal, lane.sender = None, signal, lane.sender or errand
            while errand.outcome is None:
                if lane.sender is errand:
                    await self._send_batch(lane, errand, timeout)
                elif not await signal.wait(timeout if hurried else LOOK_AGAIN) and hurried:
                    return Stalled("the server did not answer in time")
            return errand.outcome
        finally:
            with runtime.mutex:
                errand.signal = None
                self._pass_turn(key, errand)

    def drop(self, errand: Errand) -> None:
        """Its caller has gone. It may have been applied, but from now on it is not sent again."""
        with self._runtime.mutex:
            errand.dropped, errand.signal = True, None
            if lane := self._lanes.get(key := errand.step.parts[0].window.key):
                lane.queue_of(errand).pop(errand, None)
                if all(each.is_over for each in lane.batch) and lane.sender is None:
                    lane.batch = []  # The next batch's number will turn away its late copies.
                self._pass_turn(key, errand)

    def _pass_turn(self, key: bytes, leaving: Errand) -> None:
        """Needs the mutex."""
        lane = self._lanes.get(key)
        if lane is None or lane.sender not in (leaving, None):
            return
        present = (
            each
            for each in itertools.chain(lane.batch, lane.unsent())
            if each.signal and each.outcome is None
        )
        lane.sender = next(present, None)
        if lane.sender and lane.sender.signal:
            lane.sender.signal.set()
        elif not (lane.batch or lane.waiting or lane.newcomers):
            del self._lanes[key]

    async def _send_batch(self, lane: _Lane, sender: Errand, timeout: float) -> None:
        """An interrupt may end this anywhere. The next sender then sends the same batch again."""
        with self._runtime.mutex:
            if all(each.is_over for each in lane.batch):
                self._next_batch(lane)
            # A copy must have the same steps in the same places, but none need act for nobody.
            steps = [_harmless(each.step) if each.is_over else each.step for each in lane.batch]
        outcome = await self._apply(lane, steps, sender, timeout)
        with self._runtime.mutex:
            if isinstance(outcome, Outage):  # The batch stays, to be sent again.
                failed = [sender] if sender.hurried else [*lane.batch, *lane.unsent()]
                for errand in failed:
                    _finish(errand, outcome)
                return
            results: Sequence[Result | LockError] = ()
            if not isinstance(outcome, LockError):
                results = outcome
            elif lane.sent_at or len(lane.batch) == 1:
                results = [outcome] * len(lane.batch)
            else:  # None was applied. If one has a key of another type, that must not fail all.
                for errand in lane.batch:
                    errand.alone = True
            for errand, result in zip(lane.batch, results, strict=False):
                lane.queue_of(errand).pop(errand, None)
                errand.dropped |= isinstance(result, LockError)
                _finish(errand, result)
            for errand in reversed(lane.batch[len(results) :]):  # The script had no time for these.
                if not errand.is_over:
                    (queue := lane.queue_of(errand))[errand] = None
                    queue.move_to_end(errand, last=False)
            lane.batch = []

    def _next_batch(self, lane: _Lane) -> None:
        """Needs the mutex."""
        first = next(lane.unsent())
        shared = itertools.takewhile(lambda each: not each.alone, lane.unsent())
        batch = [first] if first.alone else list(itertools.islice(shared, MOST_STEPS))
        for errand in batch:
            if errand.update and errand.has_waited:
                errand.step = errand.update()
        lane.number, lane.sent_at, lane.batch = next(self._numbers), 0.0, batch
        for errand in batch:
            del lane.queue_of(errand)[errand]

    async def _apply(
        self, lane: _Lane, steps: list[Step], sender: Errand, timeout: float
    ) -> list[Result] | LockError:
        server, deadline = self._server, sender.deadline
        policy = CLEAN_UP if sender.hurried else WRITE
        keys, words = encode(steps)
        while True:
            if error := await server.reach(timeout, deadline):
                return error
            pin = b"pin" if server.traits.pins else b""
            channels = b"s" if server.topology.sharded else b"p"
            arguments = (self.locks.sender.id, b"%d" % lane.number, channels, pin, *words)
            request = Request(keys[0], APPLY.pack(keys, arguments), policy)
            request.deadline = deadline
            try:
                reply = await server.send(request, timeout)
            finally:
                sent_at = lane.sent_at or request.sent_at
                lane.sent_at = sent_at if lane.sent_at or request.unanswered else 0.0
            match reply:
                case bytes():
                    self._note_reply(steps, request.sent_at, bool(pin))
                    return decode(steps, keys, reply, sent_at)
                case [b"format 1", index]:
                    windows = (part.window for step in steps for part in step.parts)
                    key, per = next(each for each in windows if each.key == keys[index - 1])
                    migration = Request(key, MIGRATE.pack((key,), (b"%d" % per, pin)))
                    if isinstance(reply := await server.send(migration), LockError):
                        return reply
                case LockError():
                    return reply
                case _:
                    return Outage("the server took the request for a late copy")

    def _note_reply(self, steps: list[Step], sent_at: float, pinned: bool) -> None:
        now = self._runtime.clock()
        self.round_trip = min(now - sent_at, 1.5 * self.round_trip + 0.001)
        for step in steps if pinned else ():
            for (key, per), _, (amount, _, _) in step.parts:
                lasts = max(per, amount if step.verb == b"pause" else 0) / 1e6
                if step.waiter:
                    lasts = max(lasts + step.waiter.lead, step.waiter.lasts)
                self.locks.janitor.unpin_after(key, lasts)


def _harmless(step: Step) -> Step:
    return Step(b"look", [part._replace(limit=1, numbers=(1, 0, 0)) for part in step.parts])


def _finish(errand: Errand, outcome: Result | LockError) -> None:
    if not isinstance(errand.outcome, Result):
        errand.outcome = outcome
    if errand.signal:
        errand.signal.set()
