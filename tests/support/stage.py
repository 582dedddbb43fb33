"""One test's world: a face, a server, and the clients and actors that it has made."""

import asyncio
import itertools
import threading
from dataclasses import replace

import fakeredis

import redlock_py
import redlock_py.asyncio
from redlock_py.recipes.pool import PoolStore
from redlock_py.recipes.runs import RunStore
from redlock_py.recipes.transfer import AdoptionStore
from redlock_py.stores import foreign
from redlock_py.stores.native import admin
from redlock_py.stores.native.store import NativeStore
from tests.support import eventually
from tests.support.actors import TaskActor, ThreadActor, bare

# Each of these is a mutex, so one set of tests fits them all.
MUTEXES = {
    "lock": lambda client, name, **options: client.lock(name, **options),
    "fair_lock": lambda client, name, **options: client.fair_lock(name, **options),
    "write": lambda client, name, **options: client.rw_lock(name, **options).write,
    "semaphore": lambda client, name, **options: client.semaphore(name, 1, **options),
    "pool": lambda client, name, **options: client.pool(name, ["only"], **options),
    "multi_lock": lambda client, name, **options: client.multi_lock(name, f"{name}+", **options),
    "simple_lock": lambda client, name, **options: client.simple_lock(name, **options),
    "redisson_lock": lambda client, name, **options: client.redisson_lock(name, **options),
    "quorum": lambda client, name, **options: client.lock(name, **options),
}
FOREIGN = {"simple_lock": foreign.SimpleStore, "redisson_lock": foreign.RedissonStore}
ONE_SERVER = [kind for kind in MUTEXES if kind != "quorum"]


def marker(script, kind="lock"):
    """The bytes by which a proxy knows a call of ACQUIRE, RELEASE, RENEW and so on."""
    stores = FOREIGN | {"once": RunStore, "pool": PoolStore}
    if script == "ADOPT":
        return AdoptionStore.ACQUIRE.sha
    home = admin if script in ("FORCE", "INSPECT") else stores.get(kind, NativeStore)
    return getattr(home, script).sha


class Stage:
    def __init__(self, face, server=None):
        """`server` is a `RedisServer`, or `None` for fakeredis."""
        self.face = face
        self.library = redlock_py if face == "sync" else redlock_py.asyncio
        self.server = server
        self._fake = None if server else fakeredis.FakeServer()
        self.redis = server.redis if server else fakeredis.FakeRedis(server=self._fake)
        self._actors, self._clients, self._numbers = [], [], itertools.count(1)
        if face == "asyncio":
            self._runner = asyncio.Runner()
            self._loop = self._runner.get_loop()
            self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
            self._thread.start()
        self.me = self.actor()

    def actor(self, name=None):
        name = name or f"actor{next(self._numbers)}"
        actor = ThreadActor(name) if self.face == "sync" else TaskActor(name, self._loop)
        self._actors.append(actor)
        return actor

    def client(self, server=None, **keywords):
        """A view of a new client, through `me`. A list of servers makes it a `Redlock`."""
        if server is None and self.server is None:
            fake = fakeredis.FakeRedis if self.face == "sync" else fakeredis.FakeAsyncRedis
            server = fake(server=self._fake)
        kind = self.library.Redlock if isinstance(server, list) else self.library.Client
        client = kind(server or self.server.url, **keywords)
        if self.face == "asyncio":  # An actor idles between calls, where no block is to cancel.
            client._defaults = replace(client._defaults, cancel_on_loss=False)
        self._clients.append(client)
        return self.me(client)

    def other(self, subject):
        """The same object, through a new owner."""
        return self.actor()(subject)

    def close(self):
        closer = self.actor()
        for client in self._clients:
            closer(client).close()
        for actor in self._actors:
            actor.end()
        if self.face == "asyncio":
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._runner.close()


def session_of(client):
    (session,) = bare(client)._sessions()
    return session


def live_claims(client):
    """Those that it is acquiring or holding."""
    session = session_of(client)
    return [*session.wait_queue.claims.values(), *session.renewer.claims]


def queued_waiters(client):
    waiters = [
        w for each in bare(client)._sessions() for w in list(each.wait_queue.waiters.values())
    ]
    return [waiter for waiter in waiters if waiter.line]


def sleeping_turns(client):
    """The callers that wait for something other than a hold."""
    turns = [t for each in bare(client)._sessions() for t in list(each.turns.by_id.values())]
    return [turn for turn in turns if turn.line]


def is_listening(client):
    """Whether the channel of each of its sleeping turns is subscribed."""
    subscribers = list(session_of(client).store.server._open_subscribers)
    channels = {each.name for subscriber in subscribers for each in subscriber._subscribed.copy()}
    return all(line.channel in channels for t in sleeping_turns(client) if (line := t.line))


def await_waiters(client, count):
    """Wait until so many of the client's own callers are queued and asleep."""
    eventually(lambda: len(queued_waiters(client)) + len(sleeping_turns(client)) == count)


def await_queue(client, name, count):
    """Wait until the server lists so many waiters."""
    eventually(lambda: (info := client.inspect(name)) and len(info.waiters) == count)


def await_listening(server, name, clients=1):
    """Wait until so many waiting clients have told the server that they are subscribed."""

    def listening():
        fields = server.hgetall(f"redlock:{{{name}}}")
        return sum(v[:2] == b"c " and v.split()[2][1:2] == b"y" for v in fields.values())

    eventually(lambda: listening() >= clients)


def stored_claims(server):
    """Every hold, offer and place in a queue that the server has, in any format."""
    found = []
    for key in server.scan_iter():
        if key.startswith(b"redlock:{"):
            records = server.hgetall(key).values()
            found += [record for record in records if record[:2] in (b"h ", b"o ", b"w ")]
        elif not key.startswith((b"redlock:undone:", b"redlock:search", b"redlock:replicas")):
            found.append(key)
    return found
