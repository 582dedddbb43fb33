"""Blocking work that a hold must outlast."""

import asyncio
import contextlib
import contextvars
import sys
import threading
from collections.abc import Callable, Collection
from typing import Any

from redlock_py.api.hold import BaseHold
from redlock_py.owners.deadlocks import working_for


class Work:
    """One call in the loop's default executor. Either it begins or it is withdrawn, never both."""

    def __init__(self, hold: BaseHold, function: Callable[[], Any]) -> None:
        self._hold = hold
        self._function = function
        self._decided = threading.Lock()
        self.result: Any = None
        self.error: BaseException | None = None  # Not in the future, which refuses StopIteration.
        context = contextvars.copy_context()
        context.run(working_for.set, (*working_for.get(), *hold._claims))
        self.done = asyncio.get_running_loop().run_in_executor(None, context.run, self._run)

    def withdraw(self) -> None:
        if self._decided.acquire(blocking=False):
            self.done.cancel()

    def _run(self) -> None:
        if not self._decided.acquire(blocking=False):
            return
        owner = self._hold._held.owner
        owner.lent.append(owner)  # So that `close()` takes the owner to be running.
        try:
            self._hold.check()
            self.result = self._function()
        except BaseException as error:
            self.error = error
        finally:
            owner.lent.remove(owner)


async def outwait(works: Collection[Work]) -> asyncio.CancelledError | None:
    """Wait until all have ended. A cancel withdraws those that have not begun, and is returned."""
    # anyio repeats its cancel on every pass of the loop, which would keep a core busy.
    anyio, cancel = sys.modules.get("anyio"), None
    while running := [each.done for each in works if not each.done.done()]:
        try:
            with anyio.CancelScope(shield=True) if anyio and cancel else contextlib.nullcontext():
                await asyncio.wait(running)
        except asyncio.CancelledError as error:
            cancel = error
            for each in list(works):
                each.withdraw()
    return cancel
