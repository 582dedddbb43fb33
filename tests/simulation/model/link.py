"""The server's end of a connection: the commands that depend on who sends them."""

import math
from collections import deque

from tests.simulation.model.protocol import Refusal

TICK = 0.1  # Redis looks for the end of a WAIT only this often.


class Link:
    """Runs packets in order. `peer` takes the replies, and is `None` for a late copy."""

    def __init__(self, server, peer):
        self.peer = peer
        self._server = server
        self._open = True
        self._channels = {}
        self._packets = deque()
        self._replies = []  # So far, to the first of the packets.
        self._offset = 0  # What a WAIT waits for.
        self._wanted = None  # How many replicas, while a WAIT blocks.

    def receive(self, packet):
        if self._open:
            self._packets.append(packet)
            self._work()

    def close(self):
        self._open = False
        self._server.links.pop(self, None)
        self._server.blocked.pop(self, None)
        for channel in self._channels:
            self._server.channels[channel].pop(self, None)

    def reset(self):
        self.close()
        if self.peer is not None:
            self.peer.reset()

    def on_acknowledgement(self):
        if self._server.acknowledged(self._offset) >= self._wanted:
            self._unblock()

    def _work(self):
        while self._packets and self._wanted is None and self._open:
            packet, replies = self._packets[0], self._replies
            if len(replies) == len(packet.commands):
                self._replies = []
                self._packets.popleft()
                if self.peer is not None:
                    self.peer.reply(replies, packet)
                continue
            try:
                reply = self._execute(packet.commands[len(replies)], packet)
            except Refusal as refusal:
                reply = refusal.for_client()
            if self._wanted is None:
                replies.append(reply)

    def _execute(self, words, packet):
        server, name = self._server, words[0]
        if name == b"WAIT":
            return self._wait(int(words[1]), int(words[2]) / 1000)
        if name == b"SUBSCRIBE":
            self._channels[words[1]] = server.channels.setdefault(words[1], {})[self] = None
            return [b"subscribe", words[1], len(self._channels)]
        if name == b"UNSUBSCRIBE":
            self._channels.pop(words[1], None)
            server.channels.get(words[1], {}).pop(self, None)
            return [b"unsubscribe", words[1], len(self._channels)]
        if name == b"PING":
            return [b"pong", b""] if self._channels else b"PONG"
        before = server.offset
        reply = server.execute(words, packet)
        if server.offset > before or server.version < (7, 2):
            self._offset = server.offset
        return reply

    def _wait(self, wanted, seconds):
        server = self._server
        if server.primary is not None:
            raise Refusal("ERR WAIT cannot be used with replica instances.")
        if (count := server.acknowledged(self._offset)) < wanted:
            self._wanted, server.blocked[self] = wanted, (turn := object())
            ends = math.ceil((server.scheduler.now + seconds) / TICK) * TICK
            server.scheduler.at(ends, self._time_out, turn, server.scheduler.now)
        return count

    def _time_out(self, turn, began):
        if self._server.blocked.get(self) is turn:
            if self.peer is not None:
                self._server.on_wait_timeout(self.peer.process, began)
            self._unblock()

    def _unblock(self):
        del self._server.blocked[self]
        self._wanted = None
        self._replies.append(self._server.acknowledged(self._offset))
        self._work()
