"""Looks into a suspended task, to tell a cancel that is being handled from one that was swallowed.

A coroutine shows the exception that it is handling only to the garbage collector.
"""

import asyncio
import gc
import inspect
import sys
from collections.abc import Generator
from typing import Any

# What awaits an async generator, or the `__await__` of a coroutine.
_WRAPPERS = ("async_generator_asend", "async_generator_athrow", "coroutine_wrapper")
_AWAITED = ("cr_await", "ag_await", "gi_yieldfrom")


class TaskState:
    """What a task, and all that it awaits, is doing about cancels."""

    def __init__(self, task: object) -> None:
        self.pending = False  # A cancel has been asked for, and not raised yet.
        self.handling: list[asyncio.CancelledError] = []
        self.children: list[asyncio.Task[Any]] = []  # Cancelled once, and now waited for.
        self.may_swallow = False  # It is in a `wait_for` that drops a cancel if it is just ending.
        todo: list[object] = [task]
        seen = set()
        for each in todo:
            if id(each) not in seen:
                seen.add(id(each))
                todo += self._visit(each)

    def _visit(self, item: Any) -> list[object]:
        """Returns what it awaits."""
        if isinstance(item, asyncio.Future):
            self.pending |= item.cancelled() or getattr(item, "_must_cancel", False)
            coroutine = item.get_coro() if isinstance(item, asyncio.Task) else None
            return [coroutine, getattr(item, "_fut_waiter", None), *getattr(item, "_children", ())]
        if type(item).__name__ in _WRAPPERS:
            return gc.get_referents(item)
        if not (inspect.iscoroutine(item) or inspect.isasyncgen(item) or inspect.isgenerator(item)):
            return []
        code = getattr(item, "cr_code", None)
        self.may_swallow |= code is asyncio.wait_for.__code__ and sys.version_info < (3, 12)
        in_group = code is asyncio.TaskGroup.__aexit__.__code__
        in_wait_for = code is not None and code.co_name == "_cancel_and_wait"  # On Python 3.11.
        for each in gc.get_referents(item):
            if issubclass(type(each), asyncio.CancelledError):
                self.handling.append(each)
            elif in_group and issubclass(type(each), asyncio.TaskGroup):
                self.children += each._tasks if each._aborting else ()
            elif in_wait_for and issubclass(type(each), asyncio.Task):
                self.children.append(each)
        return [getattr(item, name, None) for name in _AWAITED]


def _check_interpreter() -> None:
    """If this went unnoticed, a lost lease would cut a block's clean-up short, or never stop it."""

    class Pause:
        def __await__(self) -> Generator[None, None, None]:
            yield

    async def clean_up() -> None:
        try:
            raise asyncio.CancelledError
        except asyncio.CancelledError:
            await Pause()

    (coroutine := clean_up()).send(None)
    shows_cancel = TaskState(coroutine).handling
    coroutine.close()
    of_task = all(hasattr(asyncio.Task, name) for name in ("_must_cancel", "_fut_waiter"))
    of_group = all(hasattr(asyncio.TaskGroup(), name) for name in ("_tasks", "_aborting"))
    if not (shows_cancel and of_task and of_group):
        raise ImportError("redlock_py cannot see what a task is doing on this interpreter")


_check_interpreter()
