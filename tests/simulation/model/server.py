"""One Redis server: its scripts, channels and role, and what can happen to it."""

import hashlib

from tests.simulation.model.keyspace import Keyspace
from tests.simulation.model.link import Link
from tests.simulation.model.lua import interpreter
from tests.simulation.model.protocol import OK, Refusal
from tests.simulation.model.replication import Feed

EPOCH = 1_800_000_000  # What a server's clock shows at true time 0, in seconds.
LONG_AGO = -86_400.0


class Server:
    """`on_script(server, packet, words, reply)` is called after each script that runs."""

    def __init__(self, scheduler, name, version=(7, 2), skew=0.0):
        self.scheduler = scheduler
        self.name = name
        self.host = f"{name}.invalid"
        self.version = version
        self.policy = "noeviction"
        self.on_script = lambda server, packet, words, reply: None
        self.on_wait_timeout = lambda process, began: None
        self.keyspace = Keyspace()
        self.up = True
        self.frozen_until = 0.0
        self.links, self.blocked, self.channels = {}, {}, {}
        self.primary = None  # Whose replica it is.
        self.feeds = []
        self.offset = 1
        self._has_backlog = False
        self._silent_from = 0.0
        self._skew = skew
        self._scripts = {}
        self._started, self._runs, self._syncs = LONG_AGO, 1, 0
        names = filter(str.isupper, dir(Keyspace))
        self._commands = {name.encode(): getattr(self.keyspace, name) for name in names}
        self._commands |= {b"PUBLISH": self._publish, b"PUBSUB": self._count_subscribers}
        self._commands[b"INFO"] = self._info

    def __repr__(self):
        return self.name

    @property
    def seconds_silent(self):
        now = self.scheduler.now
        return 0.0 if self.up and now >= self.frozen_until else now - self._silent_from

    def micros(self):
        return EPOCH * 1_000_000 + int((self.scheduler.now + self._skew) * 1e6)

    def entry(self, key):
        """A key's value and expiry, without the side effects of a command."""
        return self.keyspace.entry(key, self.micros() // 1000)

    def keys(self):
        return self.keyspace.keys(self.micros() // 1000)

    def snapshot(self):
        return dict(self.keyspace.data)

    # Faults and changes of role.

    def freeze(self, seconds):
        self._silent_from, self.frozen_until = self.scheduler.now, self.scheduler.now + seconds

    def step_clock(self, seconds):
        self.keyspace.data = {key: self.keyspace.data[key] for key in self.keys()}  # None revives.
        self._skew += seconds

    def flush_scripts(self):
        self._scripts.clear()

    def evictable(self):
        """Under a volatile-* policy, any key with an expiry. A replica leaves it to its primary."""
        if self.primary is not None or self.seconds_silent:
            return []
        return [key for key in self.keys() if self.entry(key)[1] is not None]

    def evict(self, key):
        del self.keyspace.data[key]
        self._replicate()

    def crash(self):
        self.up, self.feeds, self._silent_from = False, [], self.scheduler.now
        for link in list(self.links):
            link.reset()

    def start(self, snapshot=()):
        self.keyspace.data = dict(snapshot)
        self.up, self._started, self._syncs = True, self.scheduler.now, 0
        self._has_backlog = False
        self._runs += 1
        self.flush_scripts()

    def restart(self, snapshot=()):
        self.crash()
        self.start(snapshot)

    def follow(self, primary, lag=200e-6):
        self._hang_up()
        self.primary, self.keyspace.read_only, self.feeds = primary, True, []
        for link in list(self.blocked):
            link.reset()
        primary._syncs += 1
        self._has_backlog = primary._has_backlog = True
        primary.feeds.append(Feed(primary, self, lag))

    def promote(self):
        self._hang_up()
        self.primary, self.keyspace.read_only = None, False
        self.keyspace.data = self.snapshot()

    def _hang_up(self):
        if self.primary is not None:
            self.primary.feeds = [each for each in self.primary.feeds if each.replica is not self]

    # Serving.

    def accept(self, peer):
        if not self.up:
            return None
        self.links[link := Link(self, peer)] = None
        return link

    def acknowledged(self, offset):
        return sum(feed.acknowledged >= offset for feed in self.feeds)

    def execute(self, words, packet):
        self.keyspace.begin(self.micros())
        match words[0]:
            case b"EVALSHA":
                if (script := self._scripts.get(words[1])) is None:
                    raise Refusal("NOSCRIPT No matching script. Please use EVAL.")
                reply = interpreter().run(script, int(words[2]), words[3:], self._commands)
                self.on_script(self, packet, words, reply)
            case b"SCRIPT":
                return self._script(*words[1:])
            case name:
                reply = self._commands[name](*words[1:])
        if self.keyspace.before:
            self._replicate()
        return reply

    def _replicate(self):
        self.offset += 1
        for feed in self.feeds:
            feed.ship()

    def _script(self, verb, source=None):
        if verb == b"FLUSH":
            self.flush_scripts()
            return OK
        sha = hashlib.sha1(source, usedforsecurity=False).hexdigest().encode()
        self._scripts[sha] = interpreter().compile(source)
        return sha

    def _publish(self, channel, message):
        links = list(self.channels.get(channel, ()))
        for link in links:
            link.peer.reply([[b"message", channel, message]])
        return len(links)

    def _count_subscribers(self, _numsub, channel):
        return [channel, len(self.channels.get(channel, ()))]

    def _info(self, section=None):
        if section == b"crdt":
            return b""
        lines = []
        if section is None:
            lines += [
                "redis_version:{}.{}.0".format(*self.version),
                "redis_mode:standalone",
                f"run_id:{self.name}-{self._runs}",
                f"uptime_in_seconds:{int(self.scheduler.now) - int(self._started)}",
                f"connected_clients:{len(self.links)}",
                "maxmemory:1000000",
                f"maxmemory_policy:{self.policy}",
            ]
        if section != b"replication":
            lines += [f"sync_full:{self._syncs}", "sync_partial_ok:0"]
        if section != b"stats":
            lines.append("role:master" if self.primary is None else "role:slave")
            lines += [
                f"slave{n}:ip={feed.replica},port=6379,state=online,"
                f"offset={feed.acknowledged},lag={feed.seconds_silent}"
                for n, feed in enumerate(self.feeds)
            ]
            lines.append(f"repl_backlog_active:{int(self._has_backlog)}")
            lines.append(f"master_repl_offset:{self.offset}")
        return "\r\n".join([*lines, ""]).encode()
