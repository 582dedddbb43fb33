"""When a plain lock() may go ahead of the queue in the Lua, on a clock of the test's own."""

import pytest

from tests.stores.test_model import ACQUIRE, RELEASE, SECOND, run_both


class Plain:
    """Plain locks, by claim id, with a request every 100 µs."""

    def __init__(self, server):
        self.server, self.now, self.tickets, self.tokens = server, 10**15, {}, {}

    def run(self, script, *arguments):
        self.now += 100
        return next(run_both(self.server, self.now, script, *arguments))

    def takes(self, claim, kind="l", waits=True):
        numbers = (30 * SECOND, 1, self.tickets.get(claim, 0))
        terms = f"{kind} 1 1 1 host owner"
        tag, number, *_ = self.run(ACQUIRE, claim, terms, *numbers, "-", "pnnobody" * waits)
        (self.tokens if tag == b"granted" else self.tickets)[claim] = number
        return tag == b"granted"

    def release(self, claim):
        assert self.run(RELEASE, claim, self.tokens[claim], "=r", 0) == [b"released"]

    def hands(self, claim, successor):
        reply = self.run(RELEASE, claim, self.tokens[claim], "=r", 0, 0, successor, 30 * SECOND)
        self.tokens[successor] = reply[-1]
        return reply[0] == b"handed off"

    def open_window_of_a(self, next_kind="l"):
        assert self.takes("z:1") and not self.takes("a:1") and not self.takes("b:1", next_kind)
        self.release("z:1")
        assert self.takes("a:1")


@pytest.fixture
def plain(server):
    return Plain(server.redis)


def test_a_client_that_comes_straight_back_keeps_the_lock_for_5_ms_at_most(plain):
    plain.open_window_of_a()
    began, number = plain.now, 1
    while True:
        plain.release(f"a:{number}")
        assert number == 1 or plain.now > began + 5000 or not plain.takes("b:1")
        number += 1
        if not plain.takes(f"a:{number}"):
            break
    assert 4000 < plain.now - began < 6000 and plain.takes("b:1")


def test_a_window_that_is_not_used_leaves_the_lock_to_the_next(plain):
    plain.open_window_of_a()
    plain.release("a:1")
    assert plain.takes("b:1") and not plain.takes("a:2")


def test_a_long_hold_has_no_window(plain):
    plain.open_window_of_a()
    plain.now += 1000
    plain.release("a:1")
    assert not plain.takes("a:2")


def test_a_window_does_not_pass_a_fair_waiter(plain):
    plain.open_window_of_a(next_kind="f")
    plain.release("a:1")
    assert not plain.takes("a:2")


def test_a_try_is_not_refused_for_a_lock_that_is_only_in_a_window(plain):
    plain.open_window_of_a()
    plain.release("a:1")
    assert plain.takes("a:2")
    plain.release("a:2")
    assert not plain.takes("c:1") and plain.takes("d:1", waits=False)


def test_a_local_waiter_is_handed_the_lock_only_at_the_head_of_the_queue(plain):
    assert plain.takes("a:1")
    assert not (plain.takes("a:2") or plain.takes("b:1") or plain.takes("a:3"))
    assert plain.hands("a:1", "a:2") and not plain.hands("a:2", "a:3")
    assert plain.takes("b:1")
