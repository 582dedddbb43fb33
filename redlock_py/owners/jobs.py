"""Finds the `concurrent.futures` job that the calling thread is running.

Nothing public tells one job from the next, so this reads the local variable in which the pool's
worker loop keeps it.
"""

import inspect
import sys
import traceback
from concurrent.futures import Future
from types import FrameType
from typing import Any

# By the module and name of a worker loop.
_JOB_VARIABLES = {
    ("concurrent.futures.thread", "_worker"): "work_item",
    ("concurrent.futures.process", "_process_worker"): "call_item",
}
_PROCESS_STARTED = ("multiprocessing.process", "_bootstrap")
_PROCESS_STARTING = ("multiprocessing.spawn", "_main")


class Jobs:
    """Those of one thread or greenlet. It searches the stack until it knows if this is a worker."""

    __slots__ = ("_loop", "_variable", "possible")

    def __init__(self) -> None:
        self.possible = True
        self._loop: FrameType | None = None
        self._variable = ""

    def current(self) -> Any:
        """An object that stands for the running job and for no other, or `None`."""
        if (loop := self._loop or self._find_loop()) is None:
            return None
        variables = loop.f_locals
        job = variables.get(self._variable)
        if type(variables) is dict:  # Before Python 3.13, a copy that would keep the job alive.
            variables.clear()
        # A future tells of the job's end before its result is delivered. The callbacks that it
        # then runs on this thread are not part of the job.
        future = getattr(job, "future", None)
        return job if future is None or is_over(future) else future

    def _find_loop(self) -> FrameType | None:
        for frame, _ in traceback.walk_stack(sys._getframe(1)):
            place = (frame.f_globals.get("__name__", ""), frame.f_code.co_name)
            _check_worker_loop(place[0], frame.f_globals)
            if place in _JOB_VARIABLES:
                self._loop, self._variable = frame, _JOB_VARIABLES[place]
                return frame
            if place == _PROCESS_STARTING:  # It is importing modules, and may yet be a worker.
                return None
            if place == _PROCESS_STARTED:  # The frames below are the parent's.
                break
        self.possible = False
        return None


def is_over(job: object) -> bool:
    # Not `Future.done()`: after a fork, its lock may be held by a thread that is gone.
    return getattr(job, "_state", None) == "FINISHED"


def _check_worker_loop(module: str, names: dict[str, Any]) -> None:
    """If this went unnoticed, all jobs of a thread would be one owner, and re-enter its locks."""
    for (home, function), variable in _JOB_VARIABLES.items():
        if module == home and variable not in _variables_of(names.get(function)):
            raise RuntimeError(f"redlock_py cannot tell the jobs of this {module} apart")


def _variables_of(function: Any) -> tuple[str, ...]:
    """A tracer may have wrapped it."""
    code = function and getattr(inspect.unwrap(function), "__code__", None)
    return code.co_varnames if code else ()


def _check_futures() -> None:
    future: Future[None] = Future()
    was_over = is_over(future)
    future.set_result(None)
    if was_over or not is_over(future):
        raise ImportError("redlock_py cannot tell when a pool's job has ended on this interpreter")


_check_futures()
