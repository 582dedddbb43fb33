"""How long an election has no leader, when its leader is stopped and another process takes over."""

import asyncio
import threading
import time
from multiprocessing.connection import Connection

import redlock_py.asyncio
from benchmarks.child import Child
from benchmarks.figures import Plan, Table, spread
from redlock_py import Client, Term
from tests.support import eventually
from tests.support.distance import Distance
from tests.support.servers import RedisServer

NAME = "succession"
DISTANCE = 0.001
TERMS = 10  # In each round.
TERM = 0.1  # Long enough for the successor to have subscribed and gone to sleep.


def after_stop(server: RedisServer, plan: Plan) -> Table:
    """There is no warm-up, as a real candidate makes few calls before it leads."""
    table = {}
    for face, candidate in (("sync", _sync_candidate), ("asyncio", _async_candidate)):
        with (
            Distance(server.port, DISTANCE) as link,
            Client(server.url) as observer,
            Child(candidate, link.url, f"{NAME}:{face}") as leader,
            Child(candidate, link.url, f"{NAME}:{face}") as successor,
        ):
            leader.tell("campaign")
            leader.hear()
            gaps = []
            for _ in range(TERMS * plan.rounds):
                gaps.append(_gap(observer, f"{NAME}:{face}", leader, successor))
                leader, successor = successor, leader
            table[face] = spread(gaps)
    return table


def _gap(observer: Client, name: str, leader: Child, successor: Child) -> float:
    successor.tell("campaign")
    eventually(lambda: observer.inspect(name).waiters, 60)
    time.sleep(TERM)
    leader.tell("stop")
    return successor.hear() - leader.hear()


def _sync_candidate(pipe: Connection, url: str, name: str) -> None:
    """For each campaign, says when it began to lead, and then when it called `stop()`."""

    def lead(term: Term) -> None:
        pipe.send(time.monotonic())
        term.wait()

    client = Client(url)
    while pipe.recv():
        election = client.election(name)
        campaign = threading.Thread(target=election.run, args=[lead])
        campaign.start()
        pipe.recv()
        stopped = time.monotonic()
        election.stop()
        campaign.join()
        pipe.send(stopped)


def _async_candidate(pipe: Connection, url: str, name: str) -> None:
    async def lead(term: redlock_py.asyncio.Term) -> None:
        pipe.send(time.monotonic())
        await term.wait()

    async def campaigns() -> None:
        client = redlock_py.asyncio.Client(url)
        while await asyncio.to_thread(pipe.recv):
            election = client.election(name)
            campaign = asyncio.create_task(election.run(lead))
            await asyncio.to_thread(pipe.recv)
            stopped = time.monotonic()
            election.stop()
            await campaign
            pipe.send(stopped)

    asyncio.run(campaigns())
