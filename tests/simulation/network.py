"""Connections between processes and servers, and what can go wrong on them."""

import enum
import math

from tests.simulation.model.protocol import parse

LATEST = 49.9  # How long after its connection is gone a copy of a request may still arrive.


class Mishap(enum.StrEnum):
    """What can befall one request, or its reply."""

    SLOW_REQUEST = "slow request"
    SLOW_REPLY = "slow reply"
    LOST_REQUEST = "lost request"  # The connection is silent from then on.
    LOST_REPLY = "lost reply"
    CUT_REQUEST = "cut before the request"
    CUT_REPLY = "cut before the reply"
    LATE_REQUEST = "late request"  # It arrives after the client has given up on the connection.
    CUT_LATE_REQUEST = "cut, and late request"
    DUPLICATE = "duplicate"  # It runs, the connection is cut, and a proxy sends it again later.
    REPLAY = "replay"  # It is answered as usual, and yet a copy runs later.


class Packet:
    """The commands of one write to a connection."""

    __slots__ = ("answered", "commands", "mishap", "process", "sent")

    def __init__(self, process, commands, sent):
        self.process = process
        self.commands = commands
        self.sent = sent
        self.mishap = None
        self.answered = False  # The library was given the replies.


class Network:
    """`choose_mishap` is asked about each packet. `hosts` says where a new connection leads."""

    def __init__(self, scheduler):
        self.hosts = {}
        self.latency = 200e-6  # One way, give or take a half.
        self.choose_mishap = lambda connection, packet: None
        self._random = scheduler.random.random

    def delay(self):
        return self.latency * (0.5 + self._random())


class Connection:
    """Keeps order in each direction, as TCP does. The first reply says that it is established."""

    def __init__(self, process, host, on_replies, on_reset):
        self.process = process
        self._network, self._scheduler = process.world.network, process.world.scheduler
        self.server = self._network.hosts[host]
        self.subscribes = False
        self.unread = []  # Replies that have arrived, perhaps while the process is paused.
        self._on_replies, self._on_reset = on_replies, on_reset
        self._open = True
        self._link = None  # The server's end.
        self._up_at = self._down_at = 0.0  # When the last thing sent each way arrives.
        self._silence = None  # The outage that lasts until the client closes it.
        self._late = []
        process.connections[self] = None
        self._up(self._accept)

    # The client's end.

    def send(self, data):
        packet = Packet(self.process, parse(data), self._scheduler.now)
        self.subscribes = self.subscribes or packet.commands[0][0] == b"SUBSCRIBE"
        if self._up_at < math.inf:
            packet.mishap = self._network.choose_mishap(self, packet)
        match packet.mishap:
            case Mishap.SLOW_REQUEST:
                self._up_at = max(self._up_at, self._hold_up())
            case Mishap.LOST_REQUEST | Mishap.LATE_REQUEST:
                self._up_at = math.inf
                self._fall_silent()
            case Mishap.CUT_REQUEST | Mishap.CUT_LATE_REQUEST:
                self.cut()
            case Mishap.REPLAY:
                self._scheduler.after(2 * self._network.latency, self._send_late, packet)
        if packet.mishap in (Mishap.LATE_REQUEST, Mishap.CUT_LATE_REQUEST, Mishap.DUPLICATE):
            self._late.append(packet)
        self._up(self._arrive, packet)
        return packet

    def close(self, silently=False):
        if not self._open:
            return
        self._open = False
        del self.process.connections[self]
        if self._silence is not None:
            self._silence[1] = self._scheduler.now
        for packet in self._late:
            self._send_late(packet)
        if not silently:
            self._up(self._hang_up)

    # The server's end.

    def reply(self, replies, packet=None):
        match packet and packet.mishap:
            case Mishap.SLOW_REPLY:
                self._down_at = max(self._down_at, self._hold_up())
            case Mishap.LOST_REPLY:
                self._down_at = math.inf
                self._fall_silent()
            case Mishap.CUT_REPLY | Mishap.DUPLICATE:
                self.cut()
        self._down(self._land, replies)

    def reset(self):
        """The server has closed it."""
        self._down(self.process.wake, self._on_reset)
        self._down_at = math.inf

    # In between.

    def cut(self):
        """Both ends are told. What is on its way still arrives."""
        self._hold_up_until(self._scheduler.now)
        self._up(self._hang_up)
        self._up_at = math.inf
        self.reset()

    def _outages(self):
        return self.process.deafness if self.subscribes else self.process.outages

    def _hold_up(self):
        return self._hold_up_until(self._scheduler.now + self._scheduler.duration(0.002, 2))

    def _hold_up_until(self, end):
        self._outages().add(self._scheduler.now, end)
        return end

    def _fall_silent(self):
        if self._open and self._silence is None:
            self._silence = self._outages().add(self._scheduler.now)

    def _send_late(self, packet):
        self._scheduler.after(self._scheduler.duration(0.001, LATEST), self._arrive_late, packet)

    def _arrival(self):
        blocked = max(self.process.cut_off_until, self.server.frozen_until)
        return max(self._scheduler.now, blocked) + self._network.delay()

    def _up(self, function, *arguments):
        if self._up_at < math.inf:
            self._up_at = max(self._up_at, self._arrival())
            self._scheduler.at(self._up_at, function, *arguments)

    def _down(self, function, *arguments):
        if self._open and self._down_at < math.inf:
            self._down_at = max(self._down_at, self._arrival())
            self._scheduler.at(self._down_at, function, *arguments)

    def _land(self, replies):
        self.unread += replies
        self.process.wake(self._on_replies)

    def _accept(self):
        self._link = self.server.accept(self)
        if self._link is None:
            self.reset()
        else:
            self.reply([b"established"])

    def _arrive(self, packet):
        self._link.receive(packet)

    def _arrive_late(self, packet):
        if link := self.server.accept(None):
            link.receive(packet)
            link.close()

    def _hang_up(self):
        if self._link is not None:
            self._link.close()
