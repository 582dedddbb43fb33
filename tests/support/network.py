"""A network on loopback, whose links can be broken between any two machines.

A machine is a server or a `ClientHost`. Each server listens on 127.0.0.1 but announces `ANNOUNCED`,
where a proxy listens on the same port. The proxy knows a calling server by its source address.
A client host has proxies at an address of its own, which replaces `ANNOUNCED` in the replies.
Only Linux routes all of 127.0.0.0/8 to loopback.
"""

import contextlib
import itertools
import threading
import weakref

from tests.support.proxy import Proxy, shut

ANNOUNCED = "127.0.0.200"
SILENT, RESET = "silent", "reset"


class ClientHost:
    """A machine for clients. Give them its `url`. `proxies[server]` is its way to that server."""

    def __init__(self, address):
        self.address, self.url, self.proxies = address, None, {}

    def __repr__(self):
        return f"ClientHost({self.address})"


class Network(contextlib.ExitStack):
    """A silent link delivers late, as TCP does, unless the connection was opened in the silence."""

    def __init__(self):
        super().__init__()
        self.addresses = {}  # Of each machine.
        self._broken = {}  # SILENT or RESET, for each pair of addresses.
        self._changed = threading.Condition()
        self._gates = []
        self.callback(self.heal)  # Lets the proxies' threads end.

    def partition(self, side, resets=False, neutral=()):
        """Part these machines from all others, but for the `neutral`, which reach both sides."""
        others = [each for each in self.addresses if each not in (*side, *neutral)]
        for one, other in itertools.product(side, others):
            self.sever(one, other, resets)

    def sever(self, one, other, resets=False):
        """Break the link between two machines, in both directions."""
        link = frozenset((self.addresses[one], self.addresses[other]))
        with self._changed:
            self._broken[link] = RESET if resets else SILENT
        if resets:
            for gate in self._gates:
                gate.cut_link(link)

    def heal(self):
        with self._changed:
            self._broken.clear()
            self._changed.notify_all()

    def state(self, link):
        return self._broken.get(link)

    def await_sound(self, link):
        if link in self._broken:
            with self._changed:
                self._changed.wait_for(lambda: self.state(link) != SILENT)

    def open_gate(self, server, port, caller=None, at=None):
        """A proxy to a port of `server`: for one client host, or else for all servers."""
        at = at or (caller.address if caller else ANNOUNCED, port)
        self._gates.append(gate := self.enter_context(Gate(self, server, port, caller, at)))
        return gate


class Gate(Proxy):
    """A proxy that obeys its network."""

    def __init__(self, network, server, port, caller, at):
        self._network, self._server, self._caller = network, server, caller
        self._links = weakref.WeakKeyDictionary()  # The two addresses of each connection.
        super().__init__(port, at)
        self.recording = False

    def lead_to(self, server):
        """Send new connections to another server. Those that are open stay as they are."""
        with self._mutex:
            self._server, self.target = server, server.port

    def cut_link(self, link):
        for pair in list(self.pairs):
            if self._links.get(pair[0]) == link:
                shut(*pair)

    def _admit(self, client, source):
        with self._mutex:
            server, port = self._server, self.target
        caller = self._caller.address if self._caller else source
        link = frozenset((caller, self._network.addresses[server]))
        if self._network.state(link):
            self._spawn(lambda: (self._network.await_sound(link), shut(client)))
        else:
            self._links[client] = link
            self._connect(client, port)

    def _receive(self, sender, client):
        link = self._links[client]
        try:
            data = super()._receive(sender, client)
        finally:  # A silent link does not pass on a hang-up either.
            self._network.await_sound(link)
        if self._network.state(link) == RESET:
            return b""
        if self._caller and sender is not client:  # Both addresses have the same length.
            return data.replace(ANNOUNCED.encode(), self._caller.address.encode())
        return data
