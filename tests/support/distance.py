"""A loopback link that makes a server seem far away, at little cost in CPU. Needs Linux.

    with Distance(server.port, 0.001) as link:
        client = Client(link.url)

Every chunk, in either direction, arrives half a round trip after it was sent, however many others
are on their way. Hang-ups are delayed likewise. The TCP handshake is not, and there is no limit on
bandwidth. For faults, use `proxy.Proxy`.

The relay is this file, run as a process of its own so that it shares no GIL with what is measured.
"""

import collections
import contextlib
import os
import resource
import select
import socket
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

HOST = "127.0.0.1"
CHUNK = 1 << 16
WINDOW = 1 << 22  # A sender is not read while this many of its bytes are undelivered.
HANG_UP = b""


class Traffic(NamedTuple):
    """What a link has carried, and what that cost it. A chunk is one read of a socket."""

    cpu: float
    requests: int  # Chunks from clients.
    replies: int  # Chunks from the server.

    def since(self, earlier):
        return Traffic(*(new - old for new, old in zip(self, earlier, strict=True)))


class Distance:
    """Adds `seconds` to each round trip to the server on `port`. Use `with`, or call `close`."""

    def __init__(self, port, seconds):
        with socket.create_server((HOST, 0), backlog=4096) as listener:
            self.port = listener.getsockname()[1]
            arguments = map(str, (listener.fileno(), port, seconds))
            self._process = subprocess.Popen(
                [sys.executable, "-I", __file__, *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                bufsize=0,
                pass_fds=[listener.fileno()],
            )
        self.url = f"redis://{HOST}:{self.port}"
        self.traffic()  # Returns once the relay runs.

    def traffic(self):
        self._process.stdin.write(b"?")
        line = self._process.stdout.readline()
        assert line, "the relay ended: see its stderr"
        cpu, requests, replies = line.split()
        return Traffic(float(cpu), int(requests), int(replies))

    def round_trip(self, samples=15):
        """The median time of a PING. It is above `seconds`, as each process takes time to wake."""
        times = []
        with socket.create_connection((HOST, self.port), timeout=30) as connection:
            for _ in range(samples):
                began = time.perf_counter()
                connection.sendall(b"PING\r\n")
                reply = connection.recv(256)
                times.append(time.perf_counter() - began)
                assert reply, "the server hung up"
        return statistics.median(times)

    def close(self):
        with self._process:
            self._process.kill()

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.close()


class End:
    """The relay's socket to a client or to the server. What it reads goes to its `peer`."""

    def __init__(self, connection, is_server):
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket, self.is_server = connection, is_server
        self.peer = None
        self.events = 0  # What epoll watches it for.
        self.undelivered = 0  # Bytes for this socket, delayed or in `backlog`.
        self.backlog = bytearray()  # Bytes that are due, and that the socket had no room for.
        self.readable = True  # Until it hangs up.
        self.hang_up_due = False  # The peer's hang-up has arrived, perhaps behind a backlog.


class Relay:
    """One thread that carries all connections, until its stdin closes."""

    def __init__(self, listener, port, seconds):
        self._listener, self._port, self._delay = listener, port, seconds / 2
        self._ends = {}  # By file descriptor.
        self._delayed = collections.deque()  # (due, end, chunk). All wait as long, so it is sorted.
        self._chunks = [0, 0]  # From clients, and from the server.
        self._epoll = select.epoll()
        self._epoll.register(listener, select.EPOLLIN)
        self._epoll.register(sys.stdin, select.EPOLLIN)

    def run(self):
        delayed, ends, poll, now = self._delayed, self._ends, self._epoll.poll, time.monotonic
        epoll = [self._epoll.fileno()]
        while True:
            if not delayed:
                ready = poll()
            elif (left := delayed[0][0] - now()) > 0:
                # epoll rounds its timeout up to a millisecond, and select does not.
                ready = poll(0) if select.select(epoll, (), (), left)[0] else ()
            else:
                ready = poll(0)
            for descriptor, events in ready:
                if end := ends.get(descriptor):
                    if end.backlog:
                        self._flush(end)
                    if end.readable and events != select.EPOLLOUT:
                        self._read(end)
                elif descriptor == self._listener.fileno():
                    self._accept()
                elif descriptor == sys.stdin.fileno():
                    if not os.read(descriptor, 1):
                        return
                    print(time.process_time(), *self._chunks, flush=True)
            moment = now()
            while delayed and delayed[0][0] <= moment:
                _, end, chunk = delayed.popleft()
                self._deliver(end, chunk)

    def _accept(self):
        client, server = End(self._listener.accept()[0], False), End(socket.socket(), True)
        server.socket.connect_ex((HOST, self._port))  # A refusal shows as a failed read.
        client.peer, server.peer = server, client
        for end in (client, server):
            self._ends[end.socket.fileno()] = end
            self._watch(end)

    def _read(self, end):
        try:
            chunk = end.socket.recv(CHUNK)
        except BlockingIOError:
            return
        except OSError:
            chunk = HANG_UP
        peer = end.peer
        self._delayed.append((time.monotonic() + self._delay, peer, chunk))
        peer.undelivered += len(chunk)
        if chunk:
            self._chunks[end.is_server] += 1
        else:
            end.readable = False
        if not chunk or peer.undelivered >= WINDOW:
            self._watch(end)

    def _deliver(self, end, chunk):
        if not chunk:
            end.hang_up_due = True
        elif end.backlog:
            end.backlog += chunk
        elif (sent := self._send(end, chunk)) < len(chunk):
            end.backlog += chunk[sent:]
        elif end.peer.events & select.EPOLLIN:  # The usual case: nothing is held back.
            return
        self._flush(end)

    def _flush(self, end):
        if end.backlog:
            del end.backlog[: self._send(end, end.backlog)]
        pair = (end, end.peer)
        for each in pair:
            self._watch(each)
        if end.hang_up_due and not end.backlog:
            with contextlib.suppress(OSError):
                end.socket.shutdown(socket.SHUT_WR)
            if end.peer.hang_up_due and not end.peer.backlog:
                for each in pair:
                    del self._ends[each.socket.fileno()]
                    each.socket.close()

    def _send(self, end, data):
        """How many of the bytes are dealt with."""
        try:
            sent = end.socket.send(data)
        except BlockingIOError:
            return 0
        except OSError:  # They are dropped. Reading this socket tells its peer that it is gone.
            sent = len(data)
        end.undelivered -= sent
        return sent

    def _watch(self, end):
        events = select.EPOLLOUT if end.backlog else 0
        if end.readable and end.peer.undelivered < WINDOW:
            events |= select.EPOLLIN
        if events == end.events:
            return
        if not events:  # Or epoll would go on reporting a hang-up.
            self._epoll.unregister(end.socket)
        elif end.events:
            self._epoll.modify(end.socket, events)
        else:
            self._epoll.register(end.socket, events)
        end.events = events


def main(descriptor, port, seconds):
    with contextlib.suppress(OSError):  # By default the kernel may fire a timer 50 µs late.
        Path("/proc/self/timerslack_ns").write_text("1")
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with contextlib.suppress(KeyboardInterrupt):
        Relay(socket.socket(fileno=int(descriptor)), int(port), float(seconds)).run()


if __name__ == "__main__":
    main(*sys.argv[1:])
