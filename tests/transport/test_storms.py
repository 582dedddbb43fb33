"""Some callers of a busy client are interrupted over and over, and the others never notice.

Each of those counts its turns with fenced writes. A reply that went to the wrong caller, or a
write that was lost or sent twice, would show as a wrong count.
"""

import sys
import textwrap

import pytest

from tests.support.servers import HOST

PRELUDE = """
import asyncio, itertools, random, signal, sys, threading, time
import redlock_py, redlock_py.asyncio
URL, CALLERS, TURNS, struck = sys.argv[1], range(24), range(1, 41), []

def count(client, caller):
    for turn in TURNS:
        with client.lock(f"n{caller}", timeout=60) as hold:
            assert hold.pipeline().incr(f"count:{caller}").execute() == [turn]
    return True

def suffer(client):
    with client.lock(f"victim{random.random()}") as hold:
        hold.pipeline().incr("other").execute()
"""

STORMS = {
    "signals": """
        from concurrent.futures import ThreadPoolExecutor
        armed = []
        def handler(*_):
            if armed:
                raise armed.pop()
        signal.signal(signal.SIGALRM, handler)
        with redlock_py.Client(URL) as client, ThreadPoolExecutor(len(CALLERS)) as pool:
            jobs = [pool.submit(count, client, caller) for caller in CALLERS]
            while not all(job.done() for job in jobs) or not struck:
                try:
                    armed.append(KeyboardInterrupt())
                    signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 0.01))
                    suffer(client)
                    armed.clear()
                except KeyboardInterrupt:
                    struck.append(1)
            print(sum(job.result() for job in jobs))
    """,
    "gevent": """
        import gevent
        def victim():
            while not all(job.ready() for job in jobs) or not struck:
                with gevent.Timeout(random.uniform(0, 0.01), False):
                    suffer(client)
                    continue
                struck.append(1)
        with redlock_py.Client(URL) as client:
            jobs = [gevent.spawn(count, client, caller) for caller in CALLERS]
            gevent.joinall([gevent.spawn(victim) for _ in range(4)], raise_error=True)
            print(sum(job.get() for job in jobs))
    """,
    "cancels": """
        async def count(client, caller):
            for turn in TURNS:
                async with client.lock(f"n{caller}", timeout=60) as hold:
                    assert await hold.pipeline().incr(f"count:{caller}").execute() == [turn]
            return True
        async def victim(client, jobs):
            while not jobs.done() or not struck:
                try:
                    async with asyncio.timeout(random.uniform(0, 0.01)):
                        async with client.lock(f"victim{random.random()}") as hold:
                            await hold.pipeline().incr("other").execute()
                except TimeoutError:
                    struck.append(1)
        async def main():
            async with redlock_py.asyncio.Client(URL) as client:
                jobs = asyncio.gather(*(count(client, caller) for caller in CALLERS))
                await asyncio.gather(*(victim(client, jobs) for _ in range(4)))
                print(sum(await jobs))
        asyncio.run(main())
    """,
}
PATCH = "from gevent import monkey; monkey.patch_all()\n"


@pytest.mark.parametrize("link", ["plain", "tls"])
@pytest.mark.parametrize("storm", STORMS)
def test_the_other_callers_get_every_reply_and_only_their_own(request, program, storm, link):
    if storm == "signals" and sys.version_info[:2] == (3, 14):
        pytest.skip("in Python 3.14 a signal can make any `with` of a threading lock skip its exit")
    if link == "tls":
        url = "rediss://{}:{}?ssl_ca_certs={}".format(HOST, *request.getfixturevalue("tls"))
    else:
        url = request.getfixturevalue("server").url
    prelude = PATCH * (storm == "gevent") + PRELUDE
    assert program(textwrap.dedent(STORMS[storm]), url, prelude=prelude).finish() == ["24"]
