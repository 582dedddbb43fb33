"""Measurements other than the comparisons of locks. Each gets a fresh server, and gives a table."""

from collections.abc import Callable
from typing import NamedTuple

from benchmarks.figures import Plan, Table
from benchmarks.rate import cost, crowds, scripts, share, tries
from benchmarks.solo import (
    bytecodes,
    crowd,
    foreign,
    holding,
    lingering,
    listeners,
    losses,
    newcomer,
    pauses,
    queues,
    quorum,
    round_trips,
    stalled,
    succession,
    waited,
    waiting,
    waking,
)
from tests.support.servers import RedisServer


class Solo(NamedTuple):
    title: str
    measure: Callable[[RedisServer, Plan], Table]
    needs_java: bool = False


SOLOS = {
    "round-trips": Solo("Round trips that the caller sits through", round_trips.count),
    "bytecodes": Solo("Bytecodes of one uncontended with", bytecodes.count),
    "newcomer": Solo("A new process that locks every 30 ms, 1 ms away", newcomer.now_and_then),
    "waited": Solo("One asyncio client waiting on many names, 1 ms away", waited.many_names),
    "crowd": Solo("Tasks on their own names, 20 ms away, 50 ms hold, ttl of 5 s", crowd.own_names),
    "lingering": Solo("Released names", lingering.released_names),
    "idle": Solo("Threads waiting on a held lock", waiting.idle_threads),
    "tasks": Solo("asyncio tasks contending for one name", waiting.many_tasks),
    "watchdog": Solo("The watchdog", holding.watchdog),
    "held": Solo("Locks held for longer than the default ttl", holding.many_held),
    "queue": Solo("Server time as the queue grows", queues.waiters),
    "readers": Solo("Server time as readers multiply", queues.readers),
    "killed": Solo("A live waiter behind killed ones, on fair_lock", stalled.killed),
    "frozen": Solo("A live waiter behind frozen processes, on fair_lock", stalled.frozen),
    "quorum": Solo("Redlock on 5 servers", quorum.minority_faults),
    "succession": Solo("From stop() to the next leader's term, 1 ms away", succession.after_stop),
    "waking": Solo("Waking 1,000 waiters that take nothing, 1 ms away", waking.all_at_once),
    "limiter-grant": Solo("A rate limiter's script time for a grant", cost.grants),
    "limiter-steps": Solo("The rate limiter's script time for other calls", cost.other_steps),
    "limiter-memory": Solo("A rate limiter's memory", cost.memory),
    "limiter-pauses": Solo("The rate limiter's longest scripts", scripts.longest),
    "limiter-share": Solo("Waiting for a rate limiter in 3 processes, 1 ms away", share.delivered),
    "limiter-tries": Solo("Tries that a rate limiter grants, 1 ms away", tries.granted),
    "limiter-waiters": Solo("10,000 tasks waiting for a rate limiter, 1 ms away", crowds.waiters),
    "limiter-names": Solo("Rate limiters on an evicting server, 1 ms away", crowds.names),
    "pauses": Solo("The server's pauses for crowds and at the limits", pauses.longest),
    "losses": Solo("Until a holder of one second hears of a loss", losses.heard_after),
    "listeners": Solo("What events cost", listeners.cost),
    "simple-wake": Solo("From redis-py's release to simple_lock's grant", foreign.simple_wake),
    "java-wake": Solo("From one language's release to the other's grant", foreign.java_wake, True),
}
