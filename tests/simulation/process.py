"""A simulated client process: an asyncio event loop with a clock of its own."""

import asyncio
import contextvars
import itertools
from collections import deque

from tests.simulation.outages import Outages

TIMER_LATENESS = 50e-6  # The least. The most is ten times that.
PREEMPTION = 0.1  # How often other events get in between two passes of the loop.
LONGEST_PREEMPTION = 200e-6


class Handle:
    """A callback that can be cancelled."""

    __slots__ = ("arguments", "context", "function")

    def __init__(self, function, arguments, context):
        self.function = function
        self.arguments = arguments
        self.context = contextvars.copy_context() if context is None else context

    def cancel(self):
        self.function = self.arguments = self.context = None


class Task(asyncio.Task):
    """Hashed by its number and not its address, so that a set of tasks has a repeatable order."""

    def __init__(self, number, job, **keywords):
        self._number = number
        super().__init__(job, **keywords)

    def __hash__(self):
        return self._number


class Process(asyncio.AbstractEventLoop):
    """Callbacks run in asyncio's order. The seed decides what happens between two passes."""

    def __init__(self, world, name, offset=0.0, rate=1.0):
        self.world = world
        self.name = name
        self.outages = Outages(world.outages)
        self.deafness = Outages()  # Faults on a connection that is subscribed.
        self.cut_off_until = 0.0
        self.killed_at = None
        self.powered_off = False
        self.connections = {}  # The open ones. Dicts stand for sets, for a repeatable order.
        self.tasks = {}
        self.generators = []
        self._scheduler = world.scheduler
        self._offset, self._rate = offset, rate
        self._ready = deque()
        self._asleep_until = 0.0
        self._task_numbers = itertools.count()
        self._steps = 0
        self._at_step = {}

    def __repr__(self):
        return self.name

    # Faults.

    def pause(self, seconds):
        now = self._scheduler.now
        self.outages.add(now, now + seconds)
        self._sleep(seconds)

    def cut_off(self, seconds):
        """Hold up all its traffic, in both directions."""
        now = self._scheduler.now
        self.outages.add(now, now + seconds)
        self.cut_off_until = max(self.cut_off_until, now + seconds)

    def kill(self, power_off=False):
        """After a power-off, servers are not told that its connections are gone."""
        self.killed_at, self.powered_off = self._scheduler.now, power_off
        self.outages.add(self.killed_at)
        for connection in list(self.connections):
            connection.close(silently=power_off)

    def revive(self):
        """Let a killed or paused process run again, so that its tasks can be unwound."""
        self.killed_at, self._asleep_until = None, 0.0

    def after_steps(self, count, function):
        """Call `function` between two callbacks, `count` callbacks from now."""
        self._at_step.setdefault(self._steps + count, []).append(function)

    # For the rest of the simulation.

    def reading_at(self, when):
        return self._offset + when * self._rate

    def true_time(self, reading):
        return (reading - self._offset) / self._rate

    def wake(self, function, *arguments):
        """Run a callback from outside the loop, as soon as the process can."""
        self._ready.append(Handle(function, arguments, None))
        self._run()

    def _sleep(self, seconds):
        self._asleep_until = max(self._asleep_until, self._scheduler.now + seconds)
        self._scheduler.at(self._asleep_until, self._run)

    def _fire(self, handle):
        if handle.function is not None:
            self._ready.append(handle)
            self._run()

    def _run(self):
        ready, scheduler = self._ready, self._scheduler
        if asyncio._get_running_loop() is not None:  # Another process is in mid-callback.
            scheduler.after(0, self._run)
            return
        asyncio._set_running_loop(self)
        try:
            while ready and self.killed_at is None and scheduler.now >= self._asleep_until:
                for _ in range(len(ready)):
                    self._step(ready.popleft())
                    if self.killed_at is not None or scheduler.now < self._asleep_until:
                        return
                if ready and (draw := scheduler.random.random()) < PREEMPTION:
                    self._sleep(draw / PREEMPTION * LONGEST_PREEMPTION)
        finally:
            asyncio._set_running_loop(None)

    def _step(self, handle):
        if handle.function is None:
            return
        try:
            handle.context.run(handle.function, *handle.arguments)
        except Exception as error:
            self.call_exception_handler({"message": "a callback failed", "exception": error})
        self._steps += 1
        if self._at_step:
            for function in self._at_step.pop(self._steps, ()):
                function()

    # The event loop's interface.

    def time(self):
        return self._offset + self._scheduler.now * self._rate

    def call_soon(self, callback, *args, context=None):
        self._ready.append(handle := Handle(callback, args, context))
        if asyncio._get_running_loop() is not self:
            self._scheduler.after(0, self._run)
        return handle

    call_soon_threadsafe = call_soon

    def call_later(self, delay, callback, *args, context=None):
        handle, scheduler = Handle(callback, args, context), self._scheduler
        late = TIMER_LATENESS * (1 + 9 * scheduler.random.random())
        scheduler.at(scheduler.now + delay / self._rate + late, self._fire, handle)
        return handle

    def call_at(self, when, callback, *args, context=None):
        return self.call_later(when - self.time(), callback, *args, context=context)

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coro, *, name=None, context=None):
        task = Task(next(self._task_numbers), coro, loop=self, name=name, context=context)
        self.tasks[task] = None  # Those of a killed process must not be collected in mid-run.
        task.add_done_callback(self.tasks.pop)
        return task

    def call_exception_handler(self, context):
        self.world.errors.append((f"{self}: {context['message']}", context.get("exception")))

    def get_debug(self):
        return False

    def is_running(self):
        return True

    def is_closed(self):
        return False
