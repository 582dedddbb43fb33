import json
import os
import signal
import threading

import pytest

from redlock_py import HolderInfo, LockInfo, WaiterInfo
from redlock_py.cli.deadlocks import cycles, endless_waits
from tests.cli.test_command_line import Command, redlock
from tests.support import eventually

TAKE_TWO = """
with client.lock({!r}):
    say("holding")
    idle()
    client.lock({!r}).acquire()
"""


def test_ls_shows_holders_and_waiters_of_matching_names(server, client, program):
    with client.lock("stock:1"), client.lock("stock:1") as hold, client.lock("other"):
        waiter = program("client.lock('stock:1').acquire()")
        eventually(lambda: client.inspect("stock:1").waiters)
        words = ("ls", "stock:*", "--url", server.url)
        _, holds, waits = map(str.split, redlock(*words).output.splitlines())
        report = json.loads(redlock(*words, "--json").output)
    assert {"stock:1", "holds", "x2", str(os.getpid()), str(hold.token)} <= set(holds)
    assert {"stock:1", "waits", str(waiter.pid)} <= set(waits)
    (lock,) = report["locks"]
    assert (lock["holders"][0]["token"], lock["waiters"][0]["pid"]) == (hold.token, waiter.pid)
    assert report["deadlocks"] == []


def test_control_characters_are_escaped_in_every_output(server, client):
    name, taken = "库存\x1b[2J\n\u202e\x9b", []
    lock = client.lock(name)

    def take():
        lock.acquire()
        taken.append(lock.hold)

    owner = threading.Thread(target=take, name="bell\a\u2066")
    owner.start()
    owner.join()
    url = {"REDLOCK_URL": server.url}
    results = [
        redlock("ls", env=url),
        redlock("ls", "--json", env=url),
        redlock("run", name, "--timeout=0", "--", "true", env=url),
        redlock("release", name, "--force", env=url),
    ]
    lines = [(each.output + each.errors).removesuffix("\n").split("\n") for each in results]
    assert [len(each) for each in lines] == [2, 1, 1, 3]
    assert all(line.isprintable() for each in lines for line in each)
    assert r"库存\x1b[2J\n\u202e\x9b" in results[0].output
    assert r"bell\x07\u2066" in results[0].output
    assert json.loads(results[1].output)["locks"][0]["name"] == name


def test_a_deadlock_between_processes_is_shown_even_if_the_pattern_hides_half(
    server, client, program
):
    one, two = program(TAKE_TWO.format("a", "b")), program(TAKE_TWO.format("b", "a"))
    assert one.hear() == two.hear() == "holding"
    one.proceed()
    two.proceed()
    eventually(lambda: client.inspect("a").waiters and client.inspect("b").waiters)
    assert redlock("ls", "--url", server.url).output.count("DEADLOCK") == 1
    (ring,) = json.loads(redlock("ls", "a", "--json", "--url", server.url).output)["deadlocks"]
    waits = {(wait["waiter"]["pid"], wait["name"], wait["blocker"]["pid"]) for wait in ring}
    assert waits == {(one.pid, "b", two.pid), (two.pid, "a", one.pid)}


def test_watch_rides_out_an_outage_and_ends_quietly_on_ctrl_c(client, proxy):
    with Command("ls", "--watch", "--json", "--url", proxy.url) as watch:
        assert json.loads(watch.hear())["locks"] == []
        proxy.go_down()
        assert watch.stderr.readline().startswith("redlock: ")
        proxy.heal()
        with client.lock("job"):
            eventually(lambda: json.loads(watch.hear())["locks"])
        watch.send_signal(signal.SIGINT)
        assert watch.finish() == 130
        assert "Traceback" not in watch.errors


def test_a_closed_pipe_is_quiet(server):
    reader, writer = os.pipe()
    os.close(reader)
    result = redlock("ls", "--watch", "--url", server.url, stdout=writer)
    os.close(writer)
    assert (result.returncode, result.errors) == (141, "")


def lock(name, holders, waiters, limit=None):
    """Each claim is an owner's letter, then `r` to read or a number of permits."""

    def party(claim):
        mode = "permit" if limit else "read" if claim[1:] == "r" else "exclusive"
        return "host", 1, claim[0], mode, int(claim[1:]) if limit else 1

    return LockInfo(
        name,
        "semaphore" if limit else "rw_lock",
        limit,
        tuple(HolderInfo(*party(each), 1, 1, 1.0, 1.0) for each in holders.split()),
        tuple(WaiterInfo(*party(each), 1.0, limit) for each in waiters.split()),
    )


CASES = {
    "a chain": ([lock("x", "A", "B"), lock("y", "B", "C")], []),
    "three in a ring": ([lock("x", "A", "B"), lock("y", "B", "C"), lock("z", "C", "A")], ["ABC"]),
    "bystanders": ([lock("x", "A", "C B D"), lock("y", "B", "A")], ["AB"]),
    "two rings": (
        [lock("w", "A", "B"), lock("x", "B", "A"), lock("y", "C", "D"), lock("z", "D", "C")],
        ["AB", "CD"],
    ),
    "a reader behind a writer": ([lock("x", "Ar", "W Br"), lock("y", "B", "A")], ["ABW"]),
    "readers behind a free writer": ([lock("x", "W", "Ar Br"), lock("y", "B", "C")], []),
    "a reader about to join a reader": ([lock("x", "Ar", "Br"), lock("y", "B", "A")], []),
    "a writer needs every reader": ([lock("x", "Ar Cr", "B"), lock("y", "B", "A")], ["AB"]),
    "an outsider frees a permit": ([lock("s", "A1 C1", "B1", 2), lock("y", "B", "A")], []),
    "an outsider frees too few": ([lock("s", "A1 C1", "B2", 2), lock("y", "B", "A")], ["AB"]),
    "one ahead gives it back": ([lock("s", "A1 C1", "D1 B1", 2), lock("y", "B", "A")], []),
    "each wants a second permit": ([lock("s", "A1 B1", "A1 B1", 2)], ["AB"]),
    "one wants a second permit": ([lock("s", "A1 B1", "A1", 2)], []),
}


@pytest.mark.parametrize("case", CASES)
def test_a_deadlock_is_a_cycle_that_nobody_outside_can_break(case):
    locks, expected = CASES[case]
    rings = cycles(endless_waits(locks))
    assert sorted("".join(sorted(wait.waiter.owner for wait in ring)) for ring in rings) == expected
    for ring in rings:
        assert [wait.blocker for wait in ring] == [wait.waiter for wait in (*ring[1:], ring[0])]


def test_ls_shows_what_each_of_the_other_primitives_has(server, client, program):
    with client.once("a", 60), client.rate_limiter("b", 5, 60, permits=2), client.lock("c") as hold:
        hold.detach(60)
    client.latch("d", 3).count_down()
    program("client.latch('d', 3).wait()")
    program("client.election('e', 'web-1:80').run(lambda term: term.wait())")
    eventually(lambda: client.inspect("d").waiters and client.inspect("e"))
    lines = redlock("ls", "--url", server.url).output.splitlines()[1:]
    expected = [
        *("a once done ", "b rate_limiter(5) spent 2 ", "c lock detached "),
        *("d latch(3) awaits 2 ", "d latch(3) watches ", "e election holds 'web-1:80' "),
    ]
    for line, start in zip(lines, expected, strict=True):
        assert " ".join(line.split()).startswith(start)
