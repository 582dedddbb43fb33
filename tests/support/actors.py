"""Lets one test, written as plain calls, drive either face.

An actor is one owner: a thread, or a task. `actor(obj)` is a view of a client, lock or hold whose
calls run in that actor, and are awaited there if need be. `view.soon.method()` returns a future.
"""

import asyncio
import contextvars
import inspect
import queue
import threading
from concurrent.futures import Future

from redlock_py.api.client import ReadWriteLock
from redlock_py.api.handle import BaseLock
from redlock_py.api.hold import BaseHold
from redlock_py.api.pipeline import BasePipeline
from redlock_py.recipes.election import BaseElection
from redlock_py.recipes.latch import BaseLatch
from redlock_py.recipes.limiter import BaseGrant

PATIENCE = 60
VIEWED = (BaseLock, BaseHold, BasePipeline, ReadWriteLock, BaseLatch, BaseElection, BaseGrant)


class Actor:
    def __call__(self, subject):
        return View(self, bare(subject))

    def run(self, function):
        return self.view(self.submit(function).result(PATIENCE))

    def view(self, value):
        manager = hasattr(value, "__enter__") or hasattr(value, "__aenter__")
        return View(self, value) if manager or isinstance(value, VIEWED) else value


class ThreadActor(Actor):
    def __init__(self, name):
        self._jobs = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name=name, daemon=True)
        self._thread.start()

    def submit(self, function):
        self._jobs.put((function, future := Future()))
        return future

    def end(self):
        self._jobs.put(None)
        self._thread.join(PATIENCE)

    def _serve(self):
        while job := self._jobs.get():
            try:
                job[1].set_result(job[0]())
            except BaseException as error:
                job[1].set_exception(error)
            del job


class TaskActor(Actor):
    def __init__(self, name, loop):
        self._loop, self._jobs, self._ended = loop, asyncio.Queue(), threading.Event()

        def begin():
            self._task = loop.create_task(self._serve(), name=name, context=contextvars.Context())
            self._task.add_done_callback(lambda _: self._ended.set())

        loop.call_soon_threadsafe(begin)

    def submit(self, function):
        self._loop.call_soon_threadsafe(self._jobs.put_nowait, (function, future := Future()))
        return future

    def end(self):
        if not self._ended.is_set():
            self._loop.call_soon_threadsafe(self._jobs.put_nowait, None)
            self._ended.wait(PATIENCE)

    async def _serve(self):
        while job := await self._jobs.get():
            try:
                result = job[0]()
                job[1].set_result(await result if inspect.iscoroutine(result) else result)
            except BaseException as error:
                job[1].set_exception(error)
            job = result = None


def bare(subject):
    return subject._subject if isinstance(subject, View) else subject


class View:
    def __init__(self, actor, subject, waits=True):
        self._actor, self._subject, self._waits = actor, subject, waits

    @property
    def soon(self):
        return View(self._actor, self._subject, waits=False)

    def __getattr__(self, name):
        if name == "hold":  # The only attribute that depends on who asks.
            return self._actor.run(lambda: self._subject.hold)
        member = getattr(self._subject, name)
        if not inspect.ismethod(member):
            return self._actor.view(member)
        run = self._actor.run if self._waits else self._actor.submit
        return lambda *args, **kwargs: run(lambda: member(*args, **kwargs))

    def __bool__(self):
        return bool(self._subject)

    def __hash__(self):
        return hash(self._subject)

    def __eq__(self, other):
        return self._subject is bare(other)

    def __enter__(self):
        return self._either("__aenter__", "__enter__")()

    def __exit__(self, *exc_info):
        return self._either("__aexit__", "__exit__")(*exc_info)

    def _either(self, first, second):
        return self.__getattr__(first if hasattr(self._subject, first) else second)
