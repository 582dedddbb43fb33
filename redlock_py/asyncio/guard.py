"""Cancels a block whose lease is lost until it exits, and tells those cancels from any other."""

import asyncio
from collections.abc import Callable
from typing import Any

from redlock_py.api.hold import BaseHold
from redlock_py.errors import LockLost
from redlock_py.owners.tasks import TaskState

# One cancel is not enough: `wait_for` on Python 3.11, which redis-py uses, swallows most of them.
# A timer can keep missing the step at which one gets through, so try in consecutive loop passes.
BURST, PAUSE = 10, 0.01
CLEAN_UP_TIME = 0.5  # For code that is handling a cancel, before it gets the next.


class Guard:
    """Watches one block. However often it cancels, it adds one to `task.cancelling()`."""

    fired = False
    _armed = True
    _repeating = False

    def __init__(self, hold: BaseHold) -> None:
        # Not the `Hold` itself, which a callback must not keep.
        self._held, self._claims, self._session = hold._held, hold._claims, hold._session
        task = self._task = asyncio.current_task()
        # The second is how many of the task's cancels have been dealt with.
        self._at_entry = self._old_cancels = task.cancelling() if task else 0
        for claim in self._claims:
            self._session.losses.watch(claim, self._on_loss)

    @property
    def _message(self) -> str:
        return f"lock {self._held.target.name!r} was lost"

    def disarm(self, leaving: BaseException | None) -> bool:
        """Stop cancelling. Returns whether `LockLost` is to take the place of `leaving`."""
        self._armed = False
        for claim in self._claims:
            self._session.losses.unwatch(claim, self._on_loss)
        if not self.fired or self._task is None:
            # The children of a TaskGroup may have seen the loss first.
            return isinstance(leaving, ExceptionGroup) and leaving.split(LockLost)[1] is None
        if self._task.cancelling() > self._at_entry:
            self._task.uncancel()
        if isinstance(leaving, BaseExceptionGroup):
            return leaving.split((Exception, asyncio.CancelledError))[1] is None
        if isinstance(leaving, asyncio.CancelledError):
            return not self._cancelled_by_others()
        return leaving is None or isinstance(leaving, Exception)

    async def absorb(self) -> None:
        """A TaskGroup that raises in place of a cancel renews it for the next await. Take that."""
        if self.fired and self._task is asyncio.current_task():
            try:
                await asyncio.sleep(0)
            except asyncio.CancelledError:
                if self._cancelled_by_others():
                    raise

    def _cancelled_by_others(self) -> bool:
        return self._task is not None and self._task.cancelling() > self._old_cancels

    def cancel_once(self, delay: float) -> None:
        """Unless it has been cancelled by then. From any thread, or a signal handler."""
        if delay:
            self._soon(lambda task: task.get_loop().call_later(delay, self._stop, task))
        else:  # A timer would let a task that this also wakes run on into its clean-up.
            self._soon(self._stop)

    def _stop(self, task: asyncio.Task[Any], tries: int = 0) -> None:
        """There is only one cancel, so time it to get through, and to cut no clean-up short."""
        if not self._armed or self.fired:
            return
        state, loop = TaskState(task), task.get_loop()
        if (state.pending or state.handling) and task.cancelling() > self._at_entry:
            loop.call_later(PAUSE, self._stop, task)  # It is cleaning up after another's cancel.
        elif state.may_swallow and tries < BURST:
            loop.call_soon(self._stop, task, tries + 1)
        else:
            self._cancel(task)

    def _on_loss(self) -> None:
        self._soon(self._start)

    def _soon(self, callback: Callable[[asyncio.Task[Any]], object]) -> None:
        # Not at once: as an eager task this may be running inside the block, and the cancel would
        # then strike whatever the task awaits next, even after the block.
        if self._task is not None and not self._task.done():
            self._task.get_loop().call_soon_threadsafe(callback, self._task)

    def _start(self, task: asyncio.Task[Any]) -> None:
        self._cancel(task, self._message)
        if not self._repeating:
            self._repeating = True
            task.get_loop().call_soon(self._repeat, task, 1)

    def _cancel(self, task: asyncio.Task[Any], message: str | None = None) -> None:
        if not self._armed or self.fired:
            return
        state = TaskState(task)
        if not state.pending and not state.handling:
            self._old_cancels = task.cancelling()  # Before 3.13, a failed TaskGroup leaves a count.
        self._earlier = state.handling  # The cancels that it was handling before the loss.
        self._last_cancel = {task: self._session.runtime.clock()}
        self.fired = task.cancel(message)

    def _repeat(self, task: asyncio.Task[Any], count: int) -> None:
        if self._armed and not task.done():
            self._cancel_again(task, self._at_entry)
            task.get_loop().call_later(0 if count % BURST else PAUSE, self._repeat, task, count + 1)

    def _cancel_again(self, task: asyncio.Task[Any], uncancelled: int) -> None:
        state, now = TaskState(task), self._session.runtime.clock()
        cleaning_up = any(each not in self._earlier for each in state.handling)
        if not cleaning_up or now >= self._last_cancel.setdefault(task, now) + CLEAN_UP_TIME:
            self._last_cancel[task], counted = now, task.cancelling() > uncancelled
            if task.cancel(self._message) and counted:
                task.uncancel()
        for child in state.children:  # A TaskGroup or `wait_for` cancels them only once.
            self._cancel_again(child, 0)
