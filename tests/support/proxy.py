"""A loopback TCP proxy that drops, delays, stalls and cuts traffic on command."""

import contextlib
import socket
import threading
import time

from tests.support.servers import HOST


def shut(*sockets):
    for each in sockets:
        with contextlib.suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
        each.close()


class Trap:
    """A fault that waits for the first request, after `skip` others, that contains `marker`.

    lose_request  the connection is cut before the server sees it
    lose_reply    the server runs it, and the connection is cut
    swallow       the server never sees it, and the connection stays open
    hold_reply    the server runs it, and the reply waits for `go`
    stall         the client is cut off, and the request waits for `go`
    """

    def __init__(self, action, marker, skip):
        self.action, self.marker, self.skip = action, marker, skip
        self.sprung, self.answered, self.go = (threading.Event() for _ in range(3))

    def wait(self):
        event = self.answered if self.action.endswith("reply") else self.sprung
        assert event.wait(15), "no request sprang the trap"

    def deliver(self):
        self.go.set()
        assert self.answered.wait(15)


class Proxy:
    """Listens on a free port, or `at` a host and port, and passes all on to the server's `port`."""

    def __init__(self, port, at=(HOST, 0)):
        self.target = port
        self.delay = 0  # Added to each request.
        self.silent = False  # Accepts connections and bytes, and passes nothing on.
        self.refusing = False
        self.drop_messages = False  # Pub/sub messages vanish.
        self.requests = []  # Each chunk that clients sent.
        self.recording = True
        self.pairs = set()
        self._subscribers = set()
        self._traps = []
        self._mutex = threading.Lock()
        self._listener = socket.create_server(at, backlog=512)
        self.port = self._listener.getsockname()[1]
        self.url = f"redis://{at[0]}:{self.port}"
        self._spawn(self._accept)

    def trap(self, action, marker=b"EVALSHA", skip=0):
        self._traps.append(trap := Trap(action, marker, skip))
        return trap

    def disarm(self):
        """Let all traps go, and remove those that have not sprung."""
        with self._mutex:
            traps, self._traps = self._traps, []
        for trap in traps:
            trap.go.set()

    def count(self, marker):
        return sum(chunk.count(marker) for chunk in list(self.requests))

    def cut(self, subscribers_only=False):
        for pair in list(self._subscribers if subscribers_only else self.pairs):
            shut(*pair)

    def go_down(self):
        self.refusing = True
        self.cut()

    def heal(self):
        if self.silent:  # Streams with bytes missing cannot go on.
            self.refusing = True  # Or an instant reconnection would lose its first bytes too.
            self.cut()
        self.silent = self.drop_messages = False
        self.refusing = False
        self.delay = 0

    def close(self):
        shut(self._listener)
        self.disarm()
        self.cut()

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.close()

    def _spawn(self, function, *args):
        threading.Thread(target=function, args=args, name="proxy", daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, (source, _) = self._listener.accept()
                self._admit(client, source)

    def _admit(self, client, source):
        self._connect(client, self.target)

    def _connect(self, client, port):
        try:
            if self.refusing:
                raise ConnectionRefusedError
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            server = socket.create_connection((HOST, port))
        except OSError:
            shut(client)
            return
        server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.pairs.add((client, server))
        pending = []  # The trap that the next reply belongs to.
        self._spawn(self._upstream, client, server, pending)
        self._spawn(self._downstream, client, server, pending)

    def _receive(self, sender, client):
        """The next bytes from either end of `client`'s connection."""
        return sender.recv(1 << 20)

    def _spring(self, data):
        with self._mutex:
            for trap in self._traps:
                if not trap.sprung.is_set() and trap.marker in data:
                    trap.skip -= 1
                    if trap.skip < 0:
                        trap.sprung.set()
                        return trap

    def _upstream(self, client, server, pending):
        with contextlib.suppress(OSError):
            while data := self._receive(client, client):
                if self.recording:
                    self.requests.append(data)
                if b"SUBSCRIBE\r\n" in data:
                    self._subscribers.add((client, server))
                if self.silent:
                    continue
                if self.delay:
                    time.sleep(self.delay)
                if self._traps and (trap := self._spring(data)):
                    if trap.action == "lose_request":
                        break
                    if trap.action == "swallow":
                        continue
                    pending.append(trap)
                    if trap.action == "stall":
                        shut(client)
                        trap.go.wait()
                        server.sendall(data)
                        return
                server.sendall(data)
        if not self.silent:  # A dead network does not pass on that one end has closed.
            shut(server)
        shut(client)

    def _downstream(self, client, server, pending):
        with contextlib.suppress(OSError):
            while data := self._receive(server, client):
                if pending:
                    trap = pending.pop()
                    trap.answered.set()
                    if trap.action != "hold_reply":
                        break
                    trap.go.wait()
                if not self.silent and not (self.drop_messages and b"\r\nmessage\r\n" in data):
                    client.sendall(data)
        shut(client, server)
        self.pairs.discard((client, server))
        self._subscribers.discard((client, server))
