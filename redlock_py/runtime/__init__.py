"""How code waits. All logic above this layer is `async def` over the `Runtime` interface.

`loop.LoopRuntime` implements it on asyncio. `threads.ThreadRuntime` implements it with calls that
block and never suspend, so the same coroutines run to their end in a single `send(None)`.
"""

import asyncio
import functools
import logging
import random
import threading
import time
from collections.abc import Callable, Coroutine
from typing import Any, Protocol, TypeVar

T = TypeVar("T")
Coro = Coroutine[Any, Any, T]

log = logging.getLogger("redlock_py")

# A clock that keeps counting while the machine sleeps, as the server's lease does. On Linux that is
# the first of these, and on macOS the second.
_CLOCK = getattr(time, "CLOCK_BOOTTIME", getattr(time, "CLOCK_MONOTONIC_RAW", None))
system_clock: Callable[[], float] = (
    functools.partial(time.clock_gettime, _CLOCK)
    if _CLOCK is not None
    else functools.partial(time.monotonic)  # So that freezegun does not find and replace it.
)

# Sleeps are measured on a clock that stops in a suspend, so no timer trusts one for longer.
LONGEST_SLEEP = 1.0

SPAWN_RETRY = 0.1  # If no thread can start.

# How long a server has to answer, unless the caller has a reason to allow more or less.
REQUEST_TIMEOUT = 1.0


# `get_running_loop`, but with `None` in place of its error. asyncio exports it for libraries.
running_loop: Callable[[], asyncio.AbstractEventLoop | None] = asyncio._get_running_loop


class Signal(Protocol):
    """Wakes one sleeper, from any thread.

    A `set` that finds nobody asleep ends the next `wait` at once.
    """

    def set(self) -> None: ...

    async def wait(self, timeout: float) -> bool:
        """Whether the signal was set. A long wait may end early, so callers loop."""


class Ticker(Protocol):
    """Runs one piece of work in the background when asked to, never two runs at once."""

    def wake_by(self, when: float) -> bool:
        """Start a run no later than `when`, a time on the runtime's clock.

        False if no thread can start. The run stays planned, and the next call tries again.
        """


class Wire(Protocol):
    """A redis-py connection behind one interface. Its methods raise redis-py's errors."""

    blocking: bool  # Whether it waits on a thread, which an interrupt can strike anywhere.
    can_peek: bool  # Not under TLS, and not with a fake.

    async def fetch_credentials(self, timeout: float) -> None:
        """Ask the user's credential provider, if there is one, for `connect` to use."""

    async def connect(self, timeout: float) -> None: ...

    async def exchange(self, data: bytes, count: int, timeout: float) -> list[Any]:
        """Send any packed commands, and read `count` replies. An error reply is a value.

        If it has read some replies and left others, the next call must send nothing.
        """

    def is_quiet(self) -> bool:
        """Whether it is known that nothing has arrived, not even a hang-up. Does not wait."""

    def peek(self) -> bytes:
        """The first bytes that have arrived and have not been read. Does not wait."""

    async def send(self, data: bytes) -> None: ...

    async def post(self, data: bytes) -> None:
        """`send` for others than the reader, who is the one to learn of a failure."""

    async def receive(self, timeout: float) -> Any:
        """The next pushed message, or `None`, perhaps early. The connection stays open."""

    def abort(self) -> None:
        """For others than the reader: have `receive` fail, so that the reader closes the wire."""

    async def close(self) -> None: ...

    def disown(self) -> None:
        """In a forked child: close this process's copy, leaving the parent's working."""


class Runtime(Protocol):
    """A session's scheduler, clock and randomness, and its way to open connections."""

    # The one mutex of a session, never held across I/O or a user's code. It is single and reentrant
    # because the garbage collector may close a generator, and so leave a `with`, anywhere.
    mutex: threading.RLock
    clock: Callable[[], float]
    random: random.Random
    wire: Callable[[Any], Wire]  # Wraps a redis-py connection.
    stopped: bool
    inherited: bool  # It belongs to the process that this one was forked from.

    def signal(self) -> Signal: ...

    async def let_others_run(self, seconds: float) -> None:
        """Give those that have just been woken a turn: threads for so long, tasks for one pass."""

    def ticker(self, name: str, work: Callable[[], Coro[None]]) -> Ticker:
        """One that keeps a thread of its own for as long as it has a run planned."""

    def alarm(self, work: Callable[[], Coro[None]]) -> Ticker:
        """One that runs on the clock's thread, so it must not block."""

    def chore(self, work: Callable[[], Coro[None]]) -> Ticker:
        """One that gets a thread for each run, so it holds up nothing else."""

    def spawn(self, name: str, work: Callable[[], Coro[None]]) -> bool:
        """Run `work` in the background. False if no thread can start."""

    def notify(self, callback: Callable[[], object]) -> None:
        """Run a user's callback soon, away from the caller."""

    def log(self, level: int, message: str, *values: object) -> None:
        """Log in order, from a thread of its own, as a handler may block."""

    def on_drain(self, wind_up: Callable[[], None]) -> None:
        """Register, weakly, a method that ends a job which lingers while the client is idle."""

    def disown(self) -> None:
        """In a forked child: run none of the parent's background work."""

    async def shielded(self, job: Coro[None]) -> None:
        """Run a clean-up to its end, even if the caller is cancelled again."""

    async def stop(self) -> None:
        """End all tickers and background jobs."""
