"""Tells listeners what has become of each wait and hold, in order, and away from the caller."""

from __future__ import annotations

import asyncio
import inspect
import threading
import time
from collections import deque
from collections.abc import Callable
from contextvars import Context, copy_context
from dataclasses import dataclass

from redlock_py.core.where import asked_at
from redlock_py.errors import LockError, Unavailable
from redlock_py.info import Event, EventKind
from redlock_py.runtime import Coro, Runtime, T, log, running_loop

Listener = Callable[[Event], object]

MOST_QUEUED = 100_000
FLUSH_TIME = 1.0

everywhere: list[Listener] = []
"""Those that hear every client of the process: see `Report.record`. Only ever changed in place."""


@dataclass(slots=True)
class Slot:
    """A place in the order of events. It may be taken before its event is known."""

    context: Context  # The caller's, so that a listener sees its trace or request id.
    event: Event | None = None
    ready: bool = False
    report: Report | None = None


class Events:
    """A queue of events. `runtime` runs the listeners, and need not be a session's own."""

    def __init__(self, runtime: Runtime, listener: Listener | None) -> None:
        self.runtime = runtime
        self.listener = listener
        self.heard = listener or everywhere  # True while anybody listens. Every acquire tests it.
        self._queue: deque[Slot] = deque()
        self._ticker = runtime.ticker("redlock-callback", self._deliver)
        self._dropped = 0

    def reserve(self, context: Context) -> Slot:
        slot = Slot(context)
        if len(self._queue) < MOST_QUEUED:
            self._queue.append(slot)
        else:
            self._dropped += 1
        return slot

    def fill(self, slot: Slot, event: Event | None, report: Report | None = None) -> None:
        slot.event, slot.report, slot.ready = event, report, True
        self._ticker.wake_by(0)

    def unavailable(self, name: str | None, seconds: float, reason: str) -> None:
        """For a call that is no acquire."""
        if self.heard:
            event = Event("unavailable", name, None, seconds, reason, time.time())
            self.fill(self.reserve(copy_context()), event)

    async def flush(self, caller: Runtime) -> None:
        """Give the listeners a moment to hear what is queued."""
        deadline = caller.clock() + FLUSH_TIME
        while self._queue and caller.clock() < deadline:
            await caller.signal().wait(0.001)

    async def _deliver(self) -> None:
        while self._queue and (slot := self._queue[0]).ready:
            if slot.report is not None:
                slot.report.record()
            if self.listener is not None and slot.event is not None:
                await self._tell(self.listener, slot.event, slot.context)
            self._queue.popleft()
        if dropped := self._dropped:
            self._dropped -= dropped
            log.warning("%d events were dropped, as on_event could not keep up", dropped)

    async def _tell(self, listener: Listener, event: Event, context: Context) -> None:
        task = None
        try:
            if inspect.iscoroutine(result := context.run(listener, event)):
                if running_loop() is None:
                    result.close()
                    raise TypeError("on_event returned a coroutine: make it an async def")
                task = asyncio.create_task(result, context=context)
        except BaseException:
            log.exception("an on_event callback raised")
        if task is not None:
            await asyncio.wait([task])
            if not task.cancelled() and task.exception():
                log.error("an on_event callback raised", exc_info=task.exception())


class Report:
    """The events of one acquire, and of the hold that it gives. That ends with one event."""

    def __init__(self, events: Events, name: str, primitive: str) -> None:
        self._events = events
        self._name = name
        self._primitive = primitive
        self._context = copy_context()
        self._where = asked_at.get().decode() or None
        self._since = events.runtime.clock()
        self._ended = False
        self._release: Slot | None = None
        self.holding = False  # The wait has given a hold.
        self._unrecorded: deque[Event] = deque()
        self._recording = threading.RLock()

    def record(self) -> None:
        """Have `everywhere` hear its events so far. Not under the mutex.

        The caller does this as its call or block ends, as the process may be frozen right after.
        """
        if everywhere and self._recording.acquire(timeout=FLUSH_TIME):  # A fork can leave it taken.
            try:
                while self._unrecorded:
                    event = self._unrecorded.popleft()
                    for listener in everywhere[:]:
                        self._context.copy().run(listener, event)
            except Exception:
                log.exception("an event could not be recorded")
            finally:
                self._recording.release()

    def waited(self, obstacle: str | None = None) -> None:
        """The wait is over. Unless something was in the way, any hold begins."""
        self._emit("acquired" if obstacle is None else "busy", obstacle)
        self._since = self._events.runtime.clock()

    def failed(self, error: BaseException) -> None:
        """The wait has ended with an error."""
        if isinstance(error, Unavailable):
            self._emit("unavailable", str(error))
        elif not isinstance(error, LockError | GeneratorExit):
            self.waited(f"the wait was ended by {type(error).__name__}")

    def renewal_failed(self, reason: str) -> None:
        if not self._ended:
            self._emit("renewal_failed", reason)

    def lost(self, reason: str) -> None:
        """Needs the mutex."""
        if not self._ended:
            self._ended = True
            self._emit("lost", reason)

    def releasing(self) -> Slot:
        """The next holder may enter before the release has its reply, but is reported after it.

        Needs the mutex.
        """
        self._release = self._events.reserve(self._context)
        return self._release

    def released(self, slot: Slot, ended: bool) -> None:
        """Needs the mutex."""
        if not slot.ready:
            event = self._event("released", None) if ended and not self._ended else None
            self._ended, self._release = self._ended or ended, None
            self._events.fill(slot, event, self)

    def _emit(self, kind: EventKind, reason: str | None) -> None:
        slot = self._release if kind == "lost" else None
        slot = slot or self._events.reserve(self._context)
        self._events.fill(slot, self._event(kind, reason), self)

    def _event(self, kind: EventKind, reason: str | None) -> Event:
        seconds = self._events.runtime.clock() - self._since
        event = Event(kind, self._name, self._primitive, seconds, reason, time.time(), self._where)
        if everywhere:
            self._unrecorded.append(event)
        return event


async def reported(
    events: Events, name: str, primitive: str, wait: Coro[T], tell: Callable[[Report, T], None]
) -> T:
    """Run a wait. If anybody listens, its error is reported, or `tell` reports its outcome."""
    if not events.heard:
        return await wait
    report = Report(events, name, primitive)
    try:
        outcome = await wait
    except BaseException as error:
        report.failed(error)
        report.record()
        raise
    tell(report, outcome)
    if not report.holding:  # Else an interrupt in there would leave a hold that nobody knows of.
        report.record()
    return outcome
