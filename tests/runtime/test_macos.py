"""Linux, made to behave as macOS does."""

import os
import socket
import stat
import subprocess
import sys

import pytest

from redlock_py.runtime.blocking import readable
from redlock_py.runtime.forks import Descriptor

SLEEPING = """
import sys, time
slept, real = 0, time.clock_gettime
vars(time).pop("CLOCK_BOOTTIME", None)
time.clock_gettime = lambda clock: real(clock) + slept * (clock == time.CLOCK_MONOTONIC_RAW)
from redlock_py import Client
with Client(sys.argv[1]) as client:
    (lock := client.lock("x")).acquire()
    before, slept = lock.hold.lost, 60
    print(before, lock.hold.lost)
"""


def test_a_lease_runs_out_while_the_machine_sleeps(server):
    said = subprocess.check_output([sys.executable, "-c", SLEEPING, server.url], text=True)
    assert said.split() == ["False", "True"]


@pytest.fixture
def connect(monkeypatch, cleanup):
    """Gives both ends of a new TCP connection. `fstat` shows the inode 0 for every socket."""
    fstat, listener = os.fstat, cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))

    def without_inodes(number):
        found = fstat(number)
        return os.stat_result((found[0], 0, *found[2:])) if stat.S_ISSOCK(found[0]) else found

    def connect():
        near = cleanup.enter_context(socket.create_connection(listener.getsockname()))
        return near, cleanup.enter_context(listener.accept()[0])

    monkeypatch.setattr(os, "fstat", without_inodes)
    return connect


@pytest.mark.parametrize("act", [Descriptor.shut_down, Descriptor.disown])
def test_a_socket_of_ours_is_ended(connect, act):
    ours, far = connect()
    act(Descriptor(ours.fileno()))
    assert readable([far], 15) and far.recv(1) == b""


@pytest.mark.parametrize("act", [Descriptor.shut_down, Descriptor.disown])
def test_the_applications_socket_that_has_taken_its_number_is_left_alone(connect, cleanup, act):
    (ours, _), (theirs, far) = connect(), connect()
    descriptor = Descriptor(ours.fileno())
    os.dup2(theirs.fileno(), ours.fileno())
    cleanup.callback(socket.setdefaulttimeout, socket.getdefaulttimeout())
    socket.setdefaulttimeout(5)  # Python then makes every socket that it wraps non-blocking.
    act(descriptor)
    os.write(ours.fileno(), b"x")
    assert far.recv(1) == b"x" and os.get_blocking(ours.fileno())
