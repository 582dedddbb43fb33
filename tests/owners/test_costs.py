"""An owner's thousandth permit costs what its first does. This counts calls, and times nothing."""

import contextlib
import sys

import pytest

from redlock_py import Client


def calls_in(function):
    calls = 0

    def count(frame, event, argument):
        nonlocal calls
        calls += 1

    sys.setprofile(count)
    try:
        function()
    finally:
        sys.setprofile(None)
    return calls


def in_a_stack(slots, count):
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            stack.enter_context(slots)


def handed_out(slots, count):
    holds = [slots.acquire() and slots.hold for _ in range(count)]
    for _ in range(count):  # The semaphore is full, and each is replaced in turn.
        assert not slots.acquire(False)
        holds.pop(0).release()
        holds.append(slots.acquire() and slots.hold)
    for hold in holds:
        hold.release()


def by_the_handle(slots, count):
    for step in (slots.acquire, slots.release):
        for _ in range(count):
            step()


@pytest.mark.parametrize("use", [in_a_stack, handed_out, by_the_handle])
def test_the_cost_of_a_permit_does_not_grow_with_those_that_its_owner_has(server, use):
    with Client(server.url) as client:
        few, many = (
            calls_in(lambda n=n: use(client.semaphore(f"x{n}", n), n)) / n for n in (10, 200)
        )
    assert many < 1.5 * few
