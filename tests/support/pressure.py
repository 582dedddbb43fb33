"""Real memory pressure: servers that are always full, and evict under `volatile-lru`."""

import contextlib
import itertools
import threading
import time

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

# With one sample, even a key that was used a moment ago is as likely to go as any other.
SETTINGS = {"maxmemory": "16mb", "maxmemory-policy": "volatile-lru", "maxmemory-samples": "1"}
SETTINGS["notify-keyspace-events"] = "Ee"
TAGS = ("b", "c", "a")  # One in each third of a Cluster's slots.

# The filler is a few large keys, so any other key with an expiry lasts about 30 rounds. All of it
# can be evicted, so a server always finds room for a script. SETRANGE makes a large value out of
# a short command, which spares the network and the replicas' stream.
FILL = """
local info, size = redis.call('INFO'), 450000
local function number(name) return tonumber(info:match('\\n' .. name .. '(%d+)')) or 0 end
for n = 0, math.max((number('maxmemory:') - number('used_memory:')) / size, 0) do
  redis.call('SETRANGE', KEYS[1] .. n, size, 'x')
  redis.call('EXPIRE', KEYS[1] .. n, 3600)
end
return {info:match('run_id:(%x+)'), number('evicted_keys:'), number('errorstat_OOM:count=')}
"""


class Pressure(contextlib.ExitStack):
    """Keeps whichever of `servers` are primaries full, through restarts and failovers.

    The filler goes to the database `db`, and pushes out the keys of every database.
    """

    def __init__(self, servers, db=0, every=0.04):
        super().__init__()
        self.victims = []  # Each evicted key that was not filler: when that was heard, and the key.
        self._counts = {}  # By run id, as a restart resets a server's own.
        self._db, self._every, self._over = db, every, threading.Event()
        for server in servers:
            with open(server.directory / "redis.conf", "a") as config:
                # Redis 8 refuses a write if its sample finds no key, as a sample of one often does.
                usual_sample = {"maxmemory-samples": "5"} if server.version >= (8,) else {}
                for name, value in (SETTINGS | usual_sample).items():
                    server.redis.config_set(name, value)
                    config.write(f"{name} {value}\n")
        for server in servers:  # A thread each, as one may be frozen.
            (thread := threading.Thread(target=self._press, args=(server,), daemon=True)).start()
            self.callback(thread.join)
        self.callback(self._over.set)

    @property
    def evicted(self):
        """The sum of the servers' `evicted_keys`."""
        return sum(evicted for evicted, _ in list(self._counts.values()))

    @property
    def refused(self):
        """How many commands have failed for want of memory, which should be none."""
        return sum(refused for _, refused in list(self._counts.values()))

    def _press(self, server):
        while not self._over.is_set():
            options = {"protocol": 2, "socket_timeout": 5, "retry": Retry(NoBackoff(), 0)}
            with (
                contextlib.suppress(redis.RedisError),
                redis.Redis.from_url(f"{server.url}/{self._db}", **options) as client,
                client.pubsub(ignore_subscribe_messages=True) as events,
            ):
                events.subscribe("__keyevent@0__:evicted")
                self._fill(client, events)
            self._over.wait(0.1)

    def _fill(self, client, events):
        tag = next(tags := itertools.cycle(TAGS))
        while not self._over.is_set():
            key = f"filler:{{{tag}}}:{time.monotonic_ns()}:"
            try:
                run_id, *counts = client.eval(FILL, 1, key)
                self._counts[run_id] = counts
            except redis.ResponseError:  # It is a replica, or the slot is another's.
                tag = next(tags)
            end = time.monotonic() + self._every
            while (left := end - time.monotonic()) > 0:
                event = events.get_message(timeout=left)
                if event and not event["data"].startswith(b"filler:"):
                    self.victims.append((time.monotonic(), event["data"]))
