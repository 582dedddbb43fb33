"""The formats, as docs/format.md gives them. Processes of different releases share them.

A change that fails one of these tests needs a new version and a migration, not a new expectation.
"""

import base64
import re
import zlib

import pytest

from redlock_py import LockError
from tests.support import eventually
from tests.support.stage import await_queue, marker, stored_claims

KEY = "redlock:{x}"
ID, N, WHO = r"[0-9a-f]{16}:\d+", r"\d+", r"\d+ \S+ actor\d+#\d+\tactors\.py:\d+"


def now(stage):
    seconds, microseconds = stage.redis.time()
    return seconds * 10**6 + microseconds


def assert_fields(stage, *patterns, key=KEY):
    lines = sorted(f"{k.decode()}={v.decode()}" for k, v in stage.redis.hgetall(key).items())
    assert len(lines) == len(patterns), lines
    for pattern in patterns:
        assert any(re.fullmatch(pattern, line) for line in lines), (pattern, lines)


def test_what_is_written(stage):
    client, takes_grant = stage.client(), stage.server is not None
    with client.lock("x") as hold:
        holder = [
            rf"state=1 {N} {hold.token} {N} 1 0 0 {N} {ID}",
            rf"{ID}=h {N} 1 {hold.token} {N} 1 l 1 1 {WHO}",
        ]
        assert_fields(stage, *holder)
        waiter = stage.other(client.semaphore("x", 5, permits=2))
        waiting = waiter.soon.acquire()
        await_queue(client, "x", 1)
        assert_fields(
            stage,
            *holder,
            rf"queue=1 ({ID}) \1",
            rf"{ID}=w {takes_grant:d} {N} {N} - - s 2 5 {WHO}",
            rf"@[0-9a-f]{{16}}=c {N} p[yn]redlock:inbox:[0-9a-f]{{16}}",
            rf"tidy={N}",
        )
    waiting.result(15)
    waiter.release()
    assert re.fullmatch(rb"1 \d+ \d+ \d+", stage.redis.hget(KEY, "state"))


def test_a_name_that_was_used_once_lingers_in_the_compact_encoding(real):
    with real.client().lock("x") as hold:
        pass
    assert real.redis.object("encoding", KEY) in (b"listpack", b"ziplist")
    assert real.redis.hget(KEY, "state").split()[2] == b"%d" % hold.token
    assert 50 < real.redis.ttl(KEY) <= 61


def test_a_name_is_escaped_into_its_key(stage):
    stage.client(prefix="p").lock("a{b}%é").acquire()
    assert stage.redis.keys() == ["p:{a%7Bb%7D%25é}".encode()]


def test_what_another_process_stored_is_honoured(stage):
    t = now(stage)
    token, ends = t + 10**9, t + 20 * 10**6
    fields = {
        "state": f"1 {t - 1} {token} {ends} 0 1 0 {ends} aa:1",
        "queue": "1 bb:7 bb:7",
        "aa:1": f"h {ends} 3 {token} {t} 2 r 1 1 41 web-1 Thread 9#4",
        "bb:7": f"w 0 1 {t} - - w 1 1 42 web-2 Task-3#5",
        "@bb": f"c {ends} pnredlock:inbox:bb",
        "cc:2": f"x {ends} ",
    }
    stage.redis.hset(KEY, mapping=fields)
    client = stage.client()
    info = client.inspect("x")
    (holder,), (waiter,) = info.holders, info.waiters
    assert (holder.host, holder.pid, holder.owner, holder.depth) == ("web-1", 41, "Thread 9#4", 2)
    assert (holder.mode, holder.token, waiter.host) == ("read", token, "web-2")
    assert not client.rw_lock("x").read.acquire(blocking=False)
    stage.redis.hdel(KEY, "@bb")
    with client.rw_lock("x").read as hold:
        assert hold.token == token + 1


def test_litter_is_swept_from_a_name_that_stays_in_use(stage):
    t = now(stage) - 1
    fields = {"state": f"1 0 {t} 0", "tidy": t, "aa:1": f"x {t} ", "@aa": f"c {t} pnchannel"}
    stage.redis.hset(KEY, mapping=fields)
    with stage.client().rw_lock("x").read:
        assert_fields(stage, "state=.*", "tidy=.*", f"{ID}=h .*")


def test_receipts_and_revoked_holds_are_tombstones_which_any_release_sweeps(stage):
    client = stage.client()
    for _ in range(5):
        with client.lock("x"):
            pass
    receipt = rf"=[0-9a-f]{{16}}\.1=x {N} {ID}"
    assert_fields(stage, "state=.*", receipt)
    client.lock("x").acquire()
    client.force_release("x")
    assert_fields(stage, "state=.*", "tidy=.*", receipt, f"~{ID}=x {N} 1")


def test_a_name_that_is_never_contended_is_swept_too(stage):
    t = now(stage) - 1
    stage.redis.hset(KEY, mapping={"state": f"1 0 {t} {t}", "tidy": t, "=aa.1": f"x {t} aa:1"})
    with stage.client().lock("x"):
        assert_fields(stage, "state=.*", "tidy=.*", f"{ID}=h .*")


def test_an_unknown_kind_is_exclusive(stage):
    t = now(stage)
    ends = t + 20 * 10**6
    fields = {
        "state": f"1 0 {t} {ends} 1 0 0 {ends} a:1",
        "a:1": f"h {ends} 1 {t} {t} 1 z 1 1 4 h o",
    }
    stage.redis.hset(KEY, mapping=fields)
    assert not stage.client().rw_lock("x").read.acquire(blocking=False)
    assert stage.client().inspect("x").holders[0].mode == "exclusive"


def test_an_unknown_version_is_refused_and_left_alone(stage):
    stage.redis.hset(KEY, "state", "2 1 2 3")
    client = stage.client()
    for call in (client.lock("x").acquire, client.list, lambda: client.force_release("x")):
        with pytest.raises(LockError, match=r"format 2, .* upgrade redlock-toolkit$"):
            call()
    assert stage.redis.hgetall(KEY) == {b"state": b"2 1 2 3"}


def test_a_release_that_is_sent_again_in_the_background_writes_no_other_field(real, proxy):
    client = real.client(proxy.url)
    with client.lock("x"):
        proxy.trap("swallow", marker("RELEASE"))
    eventually(lambda: not stored_claims(real.redis))
    assert_fields(real, rf"state=1 {N} {N} {N}", rf"tidy={N}")


def test_what_the_other_primitives_write(stage):
    client, state, sweep = stage.client(), rf"state=1 {N} {N} {N}", rf"tidy={N}"
    receipt = rf"=[0-9a-f]{{16}}\.1=x {N} {ID}"
    run = rf"h {N} %d {N} {N} 1 o 1 1 {WHO}"
    with client.once("x", 60):
        begun = (rf"{ID}={run % 2}", rf"{ID}\.ran={run % 1}")
        assert_fields(stage, rf"{state} 2 0 0 {N} {ID}\.ran", *begun, sweep)
    ended = (rf"{state} 1 0 0 {N} {ID}\.ran", receipt, sweep)
    assert_fields(stage, rf"ran=x {N} 0,{N}", *ended, rf"{ID}\.ran={run % 0}")
    stage.redis.flushall()
    with pytest.raises(ZeroDivisionError), client.once("x", 60):
        raise ZeroDivisionError
    assert_fields(stage, rf"ran=x {N} 2,{N}", *ended, rf"{ID}\.ran={run % 2}")

    stage.redis.flushall()
    with client.lock("x") as hold:
        hold.detach(60)
    stage.other(client.lock("x")).soon.wait_free()
    await_queue(client, "x", 1)
    assert_fields(
        stage,
        *(rf"{state} 1 0 0 {N} {ID}\.detached", receipt, sweep, rf"watch=x {N} p"),
        rf"{ID}\.detached=h {N} 0 {hold.token} {N} 1 l 1 1 {WHO}",
        rf"{ID}=x {N} {N} >{ID}\.detached",
        rf"\*{ID}\.detached=x {N} ",
        rf"\?@[0-9a-f]{{16}}=x {N} {N} f 1 1 {WHO}",
    )

    client.latch("x", 5).count_down("a")
    assert_fields(
        stage,
        *(rf"{state} 1 0 0 {N} latch:0", sweep, rf"latch:0=h {N} 1 {N} {N} 1 d 1 5 {WHO}"),
        *("#a=i 0 ", receipt),
        key=f"{KEY}:latch",
    )


def test_what_a_pool_writes(stage):
    with stage.client().pool("x", [7, "a b"]) as first, stage.client().pool("x", [7, "a b"]):
        assert_fields(
            stage,
            *(rf"state=1 {N} {N} {N} 0 0 2 {N} {ID}", rf"tidy={N}"),
            rf"{ID}=h {N} 1 {N} {N} 1 s 1 2 {WHO}\t#7",
            rf"{ID}=h {N} 1 {N} {N} 1 s 1 2 {WHO}\ta%20b",
            rf"items=i 0 {ID} 7902699be42c8a8e {ID} [0-9a-f]{{16}} ",
        )
        fields = base64.urlsafe_b64decode(first.detach(60).removeprefix("redlock1.") + "==")[4:]
    assert re.fullmatch(rf"item #7 s 1 2 {ID} x", fields.decode())


def test_what_a_rate_limiter_writes(stage):
    client = stage.client()
    limiter = client.rate_limiter("x", 5, 60, permits=2)
    assert limiter.spend() and limiter.spend()
    stage.other(limiter).soon.spend()
    await_queue(client, "x", 1)
    assert_fields(
        stage,
        rf"state=2 {N} {N} {N} {N} 0 0 0",
        rf"60000000=5 4 2 0 {N} {N} 2",
        "60000000:log=,0 2",
        rf"places={N} 60000000 60000000 {N} [0-9a-f]{{16}}:3 2 5 {WHO}\n",
        rf"@[0-9a-f]{{16}}={N} {N} {N} {N} 2 {N} 1 {N}",
        key=f"{KEY}:rate",
    )


def test_a_rate_limiter_that_was_written_down_is_read(stage):
    state = f"2 7 {now(stage) - 70 * 10**6} 50000000 110000000 0 0 0"
    window = {"60000000": "10 9 3 0 50000000 50000000 2", "60000000:log": ",0 4,40000000 3"}
    stage.redis.hset(f"{KEY}:rate", mapping={"state": state, **window})
    refused = stage.client().rate_limiter("x", 10, 60).spend(6, timeout=0)
    assert refused.remaining == 5 and 15 < refused.retry_after <= 30


def test_a_rate_limiter_in_a_later_format_is_left_alone(stage):
    stage.redis.hset(f"{KEY}:rate", "state", "3 unknown")
    client = stage.client()
    for call in (client.rate_limiter("x", 1, 1).spend, lambda: client.force_release("x")):
        with pytest.raises(LockError, match=r"format 3.*upgrade"):
            call()
    assert stage.redis.hgetall(f"{KEY}:rate") == {b"state": b"3 unknown"}


def test_a_transfer_that_was_written_down_is_adopted(stage):
    fields = b"l 1 1 0123456789abcdef:1 x"
    text = base64.urlsafe_b64encode(zlib.crc32(fields).to_bytes(4) + fields).decode().rstrip("=")
    token, ends = now(stage), now(stage) + 10**8
    detached = "0123456789abcdef:1.detached"
    record = f"h {ends} 0 {token} {token} 1 l 1 1 7 host owner"
    state = f"1 {token - 1} {token} {ends} 1 0 0 {ends} {detached}"
    stage.redis.hset(KEY, mapping={"state": state, detached: record})
    with stage.client().adopt(f"redlock1.{text}") as hold:
        assert hold.token > token
