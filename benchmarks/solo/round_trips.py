"""How many round trips a caller sits through: its time on a slow link, over that of a PING.

Unlike a count of requests, that leaves out those which the caller does not wait for.
"""

import contextlib
import functools
import math
import statistics
import time
import uuid
from collections.abc import Callable
from multiprocessing.connection import Connection

from benchmarks.child import Child
from benchmarks.figures import Plan, Table
from benchmarks.solo.faces import FACES, TIMEOUT, Face
from redlock_py import Client, LockError
from tests.support.distance import Distance
from tests.support.servers import RedisServer

DISTANCE = 0.05
PLAIN = "Acquire and release"
NESTED = "The same, nested three deep"
FENCED = "Lock, read, fenced write, release"
MULTI = "multi_lock of 20 free names, and release"
HAND_OFF = "From a release until another process's waiter is inside"
OPERATIONS = {PLAIN: "plain", NESTED: "nested", FENCED: "fenced", MULTI: "multi"}
ERRORS = "errors"


def column(face: str, replica: bool) -> str:
    return f"{face} with a replica" if replica else face


def count(server: RedisServer, plan: Plan) -> Table:
    """Each figure is the median of one sample a round. A sample that fails counts as endless."""
    table: Table = {row: {} for row in (*OPERATIONS, HAND_OFF)}
    errors = dict.fromkeys(table, 0)
    with Distance(server.port, DISTANCE) as link, RedisServer() as follower:
        round_trip = link.round_trip(5)
        for replica in (False, True):
            if replica:
                follower.follow(server)
            for face in FACES:
                for row, times in _time_all(face, server.url, link.url, plan.rounds).items():
                    table[row][column(face, replica)] = statistics.median(times) / round_trip
                    errors[row] += times.count(math.inf)
    return {
        row: figures | {ERRORS: errors[row], "one round trip, ms": round_trip * 1e3}
        for row, figures in table.items()
    }


def _time_all(kind: str, near: str, far: str, samples: int) -> dict[str, list[float]]:
    with (
        Child(_wait_on_request, kind, near, far) as waiter,
        Client(near) as observer,
        FACES[kind](far) as face,
    ):
        _warm_up(near)
        waiter.hear()
        timers = {row: functools.partial(_time, face, each) for row, each in OPERATIONS.items()}
        timers[HAND_OFF] = functools.partial(_time_hand_off, face, waiter, observer)
        # The first sample also connects, and loads scripts.
        return {
            row: [_sample(timer) for _ in range(1 + samples)][1:] for row, timer in timers.items()
        }


def _warm_up(url: str) -> None:
    """Get past a process's first sync calls, which also wait for the library's threads to end."""
    with Client(url) as client:
        for _ in range(64):
            with client.lock(uuid.uuid4().hex):
                pass


def _sample(timer: Callable[[str], float]) -> float:
    try:
        return timer(uuid.uuid4().hex)
    except LockError:
        return math.inf


def _time(face: Face, operation: str, name: str) -> float:
    began = time.monotonic()
    face.run(operation, name)
    return time.monotonic() - began


def _time_hand_off(face: Face, waiter: Child, observer: Client, name: str) -> float:
    """The two processes share the monotonic clock."""

    def let_it_queue() -> None:
        waiter.tell(name)
        deadline = time.monotonic() + TIMEOUT
        while not observer.inspect(name).waiters and time.monotonic() < deadline:
            time.sleep(0.01)
        time.sleep(5 * DISTANCE)  # For its subscription, and the requests that follow it.

    released = face.run("hold", name, let_it_queue)
    while True:  # After a failed release, an earlier sample's answer is still in the pipe.
        answered, entered = waiter.hear()
        if answered == name:
            return entered - released


def _wait_on_request(pipe: Connection, kind: str, near: str, far: str) -> None:
    _warm_up(near)
    with FACES[kind](far) as face, contextlib.suppress(EOFError):
        pipe.send("ready")
        while name := pipe.recv():
            try:
                entered = face.run("enter", name)
            except LockError:
                entered = math.inf
            pipe.send((name, entered))
