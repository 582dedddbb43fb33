"""`redlock check`: what the library finds at a URL, what works there, and what to change."""

import argparse
import contextlib
import secrets
import statistics
import time
from collections.abc import Callable, Iterator
from typing import cast

from redlock_py import Client, Lock, LockError, Unavailable, UnsafeServer
from redlock_py.cli.options import as_flags, make_client
from redlock_py.cli.output import printable
from redlock_py.cli.status import OK, REFUSED
from redlock_py.runtime.threads import drive
from redlock_py.stores.native.store import NativeStore
from redlock_py.transport.preflight import ServerInfo
from redlock_py.transport.request import Request, pack
from redlock_py.transport.server import Server

PINGS = 5
SUBSCRIBE_TIME = 2.0

Line = tuple[str, str]


def main(options: argparse.Namespace) -> int:
    name = f"check:{secrets.token_hex(8)}"
    with contextlib.ExitStack() as stack:
        client = stack.enter_context(contextlib.closing(make_client(options)))
        problem = _failure(client.start)
        try:
            problem = problem or _failure(lambda: _exclude(client, options, name))
        except Unavailable:  # It answers, so it can be described. It may be full.
            for line in _describe(_store(client).server, options.replicas):
                _show(*line)
            raise
        if problem:
            # A client that accepts any risk may still get far enough to describe the server.
            lenient = argparse.Namespace(**{**vars(options), "allow_eviction": True, "replicas": 0})
            client = stack.enter_context(contextlib.closing(make_client(lenient)))
        if not _failure(client.start):
            store = _store(client)
            lines = list(_describe(store.server, options.replicas))
            if not problem:
                lines += _features(client, store, f"{options.prefix}:{name}")
            if not problem and store.server.traits.evicts_pinned:
                problem = (
                    "nothing shows that a held lock cannot be evicted: that needs an INFO which "
                    "shows the maxmemory-policy noeviction or volatile-*, and +persist in the ACL"
                )
            for line in lines:
                _show(*line)
            if not problem and (advice := _advice(options, store.server, name)):
                print(f"{'advice':14} {advice}")  # With the keyword, which `_show` would rewrite.
    _show("locking", f"UNSAFE: {problem}" if problem else "safe")
    return REFUSED if problem else OK


def _store(client: Client) -> NativeStore:
    return cast(NativeStore, client._session().store)


def _show(heading: str, text: str) -> None:
    print(f"{heading:14} {printable(as_flags(text))}")


def _failure(attempt: Callable[[], object]) -> str:
    """Why it does not work here, if it does not. An outage says nothing about that."""
    try:
        attempt()
    except Unavailable:
        raise
    except LockError as error:
        return str(error).removeprefix(f"lock {error.name!r}: ")
    return ""


def _use(lock: Lock) -> None:
    with lock as hold:
        hold.extend()


def _exclude(client: Client, options: argparse.Namespace, name: str) -> None:
    with contextlib.closing(make_client(options)) as rival:
        with client.lock(name) as hold:
            hold.extend()
            if rival.lock(name).acquire(blocking=False):
                raise UnsafeServer("two clients were granted the same lock")
        if not rival.lock(name).acquire(blocking=False):
            raise UnsafeServer("a lock that was released stayed busy")


def _advice(options: argparse.Namespace, server: Server, name: str) -> str:
    """The `replicas=` under which no failover loses a lock, if it works here."""
    counts = {len(node.info.report.online) for node in server.topology.primaries() if node.info}
    count = min(counts)
    if counts == {0} or counts == {options.replicas}:
        return ""
    if len(counts) > 1:
        return "no replicas= suits all primaries, as they differ in their number of replicas"
    strict = argparse.Namespace(**{**vars(options), "replicas": count})
    try:
        with contextlib.closing(make_client(strict)) as client:
            _use(client.lock(name))
    except LockError as error:
        return f"its replicas cannot be relied on to confirm locks: {printable(str(error))}"
    return (
        f"pass replicas={count} (--replicas {count}): then no failover can grant a lock twice, but "
        "nothing is granted while a replica is down"
    )


def _describe(server: Server, replicas: int | None) -> Iterator[Line]:
    infos = [node.info for node in server.topology.primaries() if node.info]
    primaries = len(server.topology.primaries())
    if server.topology.sharded:
        shape = f"Cluster; primaries: {primaries}, of which {len(infos)} answered"
    elif server.settings.sentinels:
        shape = f"Sentinel service {server.settings.service!r}"
    else:
        shape = "sharded, behind one address" if server.traits.one_slot else "one address"

    def each(fact: Callable[[ServerInfo], str]) -> str:
        return "; ".join(dict.fromkeys(map(fact, infos)))

    yield "product", each(lambda info: info.product)
    yield "topology", shape
    unconfirmed = replicas == 0 and any(info.report.online for info in infos)
    yield (
        "replicas",
        each(_replicas) + ", but with replicas=0 a failover can forget holds" * unconfirmed,
    )
    yield "eviction", each(_eviction)
    yield "round trip", f"{statistics.median(_ping(server) for _ in range(PINGS)) * 1000:.2f} ms"


def _replicas(info: ServerInfo) -> str:
    if info.denied:
        return "unknown, as INFO is denied"
    if online := len(info.report.online):
        return f"{online} online"
    return "none that it shows, so a restart or failover can forget holds"


def _eviction(info: ServerInfo) -> str:
    if not info.eviction:
        return "the policy cannot be read"
    if info.evicts_any:
        return f"{info.eviction}: any key can be evicted"
    if info.evicts_expiring:
        return f"{info.eviction}: keys with an expiry can be evicted, so a held lock has none"
    return info.eviction + ("" if info.eviction == "noeviction" else ", with no memory limit")


def _ping(server: Server) -> float:
    began = time.perf_counter()
    drive(server.request(Request(b"", pack(b"PING"))))
    return time.perf_counter() - began


def _features(client: Client, store: NativeStore, name: str) -> Iterator[Line]:
    """Each is tried. `name` starts with the prefix, so an ACL allows it in the foreign formats."""

    key = store.key(name.encode())

    def write() -> None:
        data = key + b":data"  # In the lock's slot. The least ACL rule allows these commands.
        with client.lock(name) as hold:
            pipe = hold.pipeline()
            pipe.hset(data, "a", "1")
            pipe.pexpire(data, 60_000)
            pipe.hdel(data, "a")
            if pipe.execute()[-1] != 1:
                raise UnsafeServer("a write was not applied")

    def find() -> None:
        with client.lock(name):
            if not client.list(name):
                raise UnsafeServer("it did not find a lock that was held")

    failures = {
        "wake-ups": _failure(lambda: _wake(store, key)),
        "pipeline()": _failure(write),
        "list()": _failure(find),
        "simple_lock": _failure(lambda: _use(client.simple_lock(f"{name}:simple"))),
        "redisson_lock": _failure(lambda: _use(client.redisson_lock(f"{name}:redisson"))),
    }
    denied = [feature for feature, why in failures.items() if "ACL" in why]
    yield "permissions", f"too few for {', '.join(denied)}" if denied else "enough"
    yield "works", ", ".join(["locks", *(each for each, why in failures.items() if not why)])
    if store.server.traits.one_slot:
        yield "pipeline()", "only on keys in the lock's slot: name them {NAME}:..."
    if store.server.traits.pins and failures["list()"]:
        failures["list()"] += "; nor can the keys of dead holders be tidied away"
    yield from ((feature, f"no: {why}") for feature, why in failures.items() if why)


def _wake(store: NativeStore, key: bytes) -> None:
    deadline = time.monotonic() + SUBSCRIBE_TIME
    while not drive(store.listen(key)):
        if time.monotonic() > deadline:
            raise UnsafeServer(
                "no subscription was confirmed, so waiters are served up to a second late; check "
                "that the ACL has +subscribe and the prefix's channels"
            )
        time.sleep(0.01)
    (channel,) = store.subscriptions(key)
    message = pack(b"SPUBLISH" if channel.sharded else b"PUBLISH", channel.name, b"")
    # Behind a sharded proxy, the count leaves out the subscribers that the proxy itself serves.
    if not drive(store.server.request(Request(key, message))) and not store.server.traits.one_slot:
        raise UnsafeServer("a message reached nobody, so waiters are served up to a second late")
