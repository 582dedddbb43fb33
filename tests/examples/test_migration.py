"""docs/migration.md, against the real libraries. Redisson is in tests/stores/test_redisson.py."""

import functools
import itertools
import re
import threading
from concurrent.futures import Future, wait

import django.conf
import pottery
import pytest
import redis
import redis_lock
from django_redis.cache import RedisCache

from redlock_py import Client, LockError, LockLost, UnsafeServer
from tests.support import eventually
from tests.support.docs import ROOT, acl_rule, examples, file_name
from tests.support.stage import await_waiters

PAGE = ROOT / "docs/migration.md"
ROWS = re.findall(r"^\| ([\w-]+) \| `(.*)` \| `(.*)` \| `(client\..*)` \|$", PAGE.read_text(), re.M)
THEIRS, KEY, OURS = ({row[0]: row[column] for row in ROWS} for column in (1, 2, 3))
LIBRARIES = ["redis-py", "django-redis", "pottery", "python-redis-lock"]
LIKE = "python-redis-lock"
STEPS = ["before.py", "deploy_1.py", "deploy_2.py"]

each_library = pytest.mark.parametrize("library", LIBRARIES)


def cache_on(server, backend=RedisCache, **settings):
    if not django.conf.settings.configured:
        django.conf.settings.configure()
    return backend(server.url, settings)


@pytest.fixture
def scope(server):
    """The names that the page's table uses."""
    with redis.from_url(server.url, socket_timeout=None) as r:
        yield {"r": r, "cache": cache_on(server), "pottery": pottery, "redis_lock": redis_lock}


def in_thread(function):
    """A future of its result. The thread is a daemon, so a waiter that never wakes hangs no run."""

    def run():
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    future = Future()
    threading.Thread(target=run, daemon=True).start()
    return future


def lock_of(cell, scope, name="job", **more):
    return eval(cell, scope | more | {"name": name})


def await_blocked(server, count=1):
    eventually(lambda: server.redis.info("clients")["blocked_clients"] >= count)


@each_library
def test_their_hold_excludes_us_until_its_release(real, scope, library):
    client, theirs = real.client(), lock_of(THEIRS[library], scope)
    ours = lock_of(OURS[library], scope, client=client)
    with theirs:
        assert real.redis.keys() == [KEY[library].encode()]
        assert ours.locked() and not ours.acquire(False)
        waiting = ours.soon.acquire()
        await_waiters(client, 1)
    assert waiting.result(15)


@each_library
def test_our_hold_excludes_them_until_its_release(real, scope, library):
    client, theirs = real.client(), lock_of(THEIRS[library], scope)
    with lock_of(OURS[library], scope, client=client):
        assert real.redis.keys() == [KEY[library].encode()]
        assert not theirs.acquire(blocking=False)
        assert client.list() == []
    assert theirs.acquire(blocking=False)


def test_the_redisson_row_names_the_key_that_redisson_lock_uses(real, scope):
    with lock_of(OURS["Redisson"], scope, client=real.client()):
        assert real.redis.keys() == [KEY["Redisson"].encode()]


def test_make_key_follows_the_caches_prefix_and_version(real, scope):
    cache = cache_on(real.server, KEY_PREFIX="shop", VERSION=3)
    with lock_of(OURS["django-redis"], scope, client=real.client(), cache=cache):
        assert not cache.lock("job").acquire(blocking=False)


def test_python_redis_locks_cache_backend_has_that_librarys_key(real, scope):
    from redis_lock.django_cache import RedisCache as Backend

    with lock_of(OURS[LIKE], scope, client=real.client()):
        assert not cache_on(real.server, Backend).lock("job").acquire(blocking=False)


def test_our_release_wakes_python_redis_locks_waiter_that_blocks_for_ever(real, scope):
    with lock_of(OURS[LIKE], scope, client=real.client()):
        waiting = in_thread(lock_of(THEIRS[LIKE], scope).acquire)
        await_blocked(real.server)
    assert waiting.result(15)


@pytest.fixture
def deploy(server, nodes, scope, cleanup):
    """The globals of one of the page's files, with a library's row in place of redis-py's."""
    files = {file_name(each): each for each in examples(PAGE, server.url, [n.url for n in nodes])}
    assert list(files) == [*STEPS, "deploy_1_pottery.py"]

    def load(step, library="redis-py"):
        source = files[step]
        for column in THEIRS, OURS:
            source = source.replace(column["redis-py"], column[library])
        exec(source, module := dict(scope))
        for client in filter(None, map(module.get, ["client", "quorum"])):
            cleanup.callback(client.close)
        return module

    return load


def enter(locked):
    with locked("job"):
        return True


def assert_excludes(holder, rival):
    with holder("job"):
        waiting = in_thread(lambda: enter(rival))
        assert not wait([waiting], 0.15).done
    assert waiting.result(30)


@each_library
@pytest.mark.parametrize("pair", list(itertools.pairwise(STEPS)), ids="+".join)
def test_neighbouring_deploys_exclude_each_other(deploy, library, pair):
    steps = [deploy(step, library)["locked"] for step in pair]
    for holder, rival in itertools.permutations(steps):
        assert_excludes(holder, rival)


@each_library
def test_the_old_code_and_the_second_deploy_do_not_exclude_each_other(deploy, library):
    old, new = (deploy(step, library)["locked"] for step in ("before.py", "deploy_2.py"))
    with old("job"):
        assert in_thread(lambda: enter(new)).result(15)


@pytest.mark.parametrize("pair", list(itertools.pairwise(STEPS)), ids="+".join)
def test_deploys_that_nest_two_names_neither_deadlock_nor_lose_a_count(deploy, server, pair):
    def count(locked):
        for _ in range(5):
            with locked("b"), locked("a"):
                server.redis.set("count", int(server.redis.get("count") or 0) + 1)

    steps = [deploy(step)["locked"] for step in pair * 2]
    for counting in [in_thread(functools.partial(count, each)) for each in steps]:
        counting.result(60)
    assert server.redis.get("count") == b"20"


def test_the_first_deploy_reports_the_loss_of_the_old_lock_when_its_block_ends(deploy, server):
    with pytest.raises(LockLost), deploy("deploy_1.py")["locked"]("job"):
        server.redis.delete("job")


def test_a_killed_holder_leaves_a_waiter_asleep_unless_that_has_an_expire(server, scope, program):
    holder = program(f"""
        for name in "job", "other":
            client.simple_lock(name, like={LIKE!r}).acquire()
        say("held")
        idle()
    """)
    holder.hear()
    asleep = in_thread(redis_lock.Lock(scope["r"], "job").acquire)
    await_blocked(server)
    retrying = in_thread(redis_lock.Lock(scope["r"], "other", expire=1).acquire)
    await_blocked(server, 2)
    holder.kill()
    for key in "lock:job", "lock:other":
        assert server.redis.pexpire(key, 1)  # Rather than sit out the lease.
    assert retrying.result(15)
    eventually(lambda: not server.redis.exists("lock:job"))
    assert not wait([asleep], 0.2).done
    with Client(server.url) as client, client.simple_lock("job", like=LIKE):
        pass
    assert asleep.result(15)


def test_on_cluster_like_needs_a_hash_tag_and_then_wakes_their_waiter(start_server):
    node = start_server("cluster-enabled yes", "cluster-announce-ip 127.0.0.1")
    node.redis.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
    eventually(lambda: node.redis.execute_command("CLUSTER INFO")["cluster_state"] == "ok")
    with Client(node.url) as client, redis.from_url(node.url, socket_timeout=None) as r:
        with pytest.raises(LockError, match="hash tag"):
            client.simple_lock("job", like=LIKE).acquire()
        with client.simple_lock("{job}", like=LIKE):
            waiting = in_thread(redis_lock.Lock(r, "{job}").acquire)
            await_blocked(node)
        assert waiting.result(15)


def test_pottery_on_several_masters_is_excluded_only_by_pottery(deploy, nodes):
    module = deploy("deploy_1_pottery.py")
    both, new = module["locked"], module["quorum"].lock

    def old(name):
        return pottery.Redlock(key=name, masters=module["masters"])

    for holder, rival in (old, both), (both, old), (both, new), (new, both):
        assert_excludes(holder, rival)
    with Client(nodes[0].url) as client, client.simple_lock("redlock:other"), new("other"):
        assert old("other").acquire(blocking=False)


def test_an_evicting_server_is_refused_unless_allowed(start_server, scope):
    url = start_server("maxmemory 100mb", "maxmemory-policy volatile-lru").url
    with Client(url) as client, Client(url, allow_eviction=True) as allowed:
        for library, cell in OURS.items():
            with pytest.raises(UnsafeServer):
                lock_of(cell, scope, library, client=client).acquire()
            assert lock_of(cell, scope, library, client=allowed).acquire(False)


def test_an_acl_needs_lpush_to_wake_their_waiter(start_server):
    node = start_server()
    extra = re.search(r"For `like=`, also add `(.*?)`", PAGE.read_text())[1]
    rule = f"on >secret {acl_rule('`simple_lock`')} {extra}"
    node.redis.execute_command("ACL", "SETUSER", "app", *rule.split(), "-lpush")
    url = node.url.replace("//", "//app:secret@")
    with Client(url) as client, redis.from_url(node.url, socket_timeout=None) as r:
        with client.simple_lock("job", like=LIKE):
            waiting = in_thread(redis_lock.Lock(r, "job").acquire)
            await_blocked(node)
        assert not wait([waiting], 0.2).done
        node.redis.execute_command("ACL", "SETUSER", "app", *rule.split())
        with client.simple_lock("job", like=LIKE):
            pass
        assert waiting.result(15)


def test_clearing_djangos_cache_deletes_the_locks_in_its_database(server, scope):
    with Client(server.url) as client, pytest.raises(LockLost), client.lock("job"):
        scope["cache"].clear()
