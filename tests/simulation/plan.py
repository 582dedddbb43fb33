"""What a seed chooses before its run begins, so that runs differ in kind and not only in timing."""

import random
from dataclasses import dataclass, replace

from tests.simulation.calls import FOREIGN
from tests.simulation.coordination import GROUPS, SPENDING
from tests.simulation.network import Mishap
from tests.simulation.workload import USES

DEPLOYMENTS = ("single", "endpoint", "single", "quorum", "single", "sentinel", "single", "single")
EVICTING = 0.35  # The share of seeds.
COORDINATING = 0.5  # The share that has the second workload too. A quorum never has.
UNTIMED = ("campaign", "watch", "wait free", *SPENDING)
FAMILIES = (
    ("lock", "lock"),
    ("lock", "other lock", "multi", "lock among fair"),
    ("fair", "fair"),
    ("read", "read", "write"),
    ("permit", "permit", "two permits"),
    ("pool", "pool", "new pool"),
    ("simple",),
    ("redisson",),
)
assert {use for family in FAMILIES for use in family} == set(USES)


@dataclass(frozen=True)
class Plan:
    """The deployment, the workload and the mix of faults."""

    deployment: str
    replicas: int
    sentinels: int
    quorum: int
    version: tuple[int, int]
    latency: float
    seconds: float  # For which new calls and faults begin.
    processes: int
    callers: int  # In each process.
    connections: int  # That they share. With fewer than callers, requests are sent together.
    uses: tuple[str, ...]
    ttls: tuple[float, ...]
    max_ttl: float
    think_time: float
    long_holds: float  # The share of pieces of work that span renewals.
    server_calm: float  # The longest time between two faults of the servers.
    mishaps: tuple[Mishap, ...]
    evicting: bool  # The servers report volatile-lru, and evict keys that have an expiry.
    coordination: tuple[str, ...]  # The uses of the second workload, if there is one.
    coordinators: int  # Its callers in each process.
    period: float  # Its `within` and `per`.
    clock_steps: bool
    small_scripts: bool  # Each may touch only a few fields, so that it leaves work to the next.
    rate_scale: int  # Multiplies the limits of rate limiters, so that some seeds have few waiters.

    @classmethod
    def of(cls, seed, replays=False, deployment=None, **choices):
        """Any field that is given overrides the seed's choice."""
        draw = random.Random(f"plan {seed}")
        deployment = deployment or DEPLOYMENTS[seed % len(DEPLOYMENTS)]
        replicated = deployment in ("endpoint", "sentinel")
        uses = sum(draw.sample(FAMILIES, draw.choice((1, 2, 3))), ())
        ttls = draw.choice(((0.3, 1), (1, 2), (1, 4), (4,)))
        if replicated and draw.random() < 0.5:
            ttls = (2, 10)  # A hold with the longer one has to outlive a failover.
        mishaps = [each for each in Mishap if each is not Mishap.REPLAY]
        plan = cls(
            deployment=deployment,
            replicas=draw.choice((1, 2)) if replicated else 0,
            sentinels=3 if deployment == "sentinel" else 0,
            quorum=draw.choice((3, 3, 5)) if deployment == "quorum" else 0,
            version=draw.choice(((7, 0), (7, 2))),
            latency=draw.choice((50e-6, 200e-6, 1e-3)),
            seconds=12.0 if deployment == "quorum" else 40.0,
            processes=draw.choice((2, 3, 4)),
            callers=draw.choice((1, 2, 3)),
            uses=("lock", "lock", "other lock") if deployment == "quorum" else uses,
            ttls=ttls,
            max_ttl=max(ttls) * (1 if deployment == "quorum" else 2),
            think_time=draw.choice((0.2, 0.5)),
            long_holds=draw.choice((0.002, 0.01, 0.03, 0.2)),
            mishaps=(
                *draw.sample(mishaps, draw.randint(3, len(mishaps))),
                *[Mishap.REPLAY] * replays,
            ),
            server_calm=draw.choice((3, 8, 8)),
            connections=draw.choice((1, 7)),
            evicting=draw.random() < EVICTING,
            coordination=sum(draw.sample(GROUPS, draw.choice((2, 3, len(GROUPS)))), ())
            if draw.random() < COORDINATING
            else (),
            coordinators=draw.choice((2, 3)),
            period=draw.choice((0.3, 1, 3)),
            clock_steps=draw.random() < 0.25 and "coordination" not in choices,
            small_scripts=draw.random() < 0.25,
            rate_scale=draw.choice((1, 1, 3, 8)),
        )
        plan = replace(plan, **choices)
        if plan.quorum:
            plan = replace(plan, coordination=())
        if plan.clock_steps:  # The checks of the other uses measure windows on the server's clock.
            untimed = tuple(use for use in plan.coordination if use in UNTIMED)
            plan = replace(plan, coordination=untimed)
        if plan.evicting:  # The foreign formats are refused there.
            native = tuple(use for use in plan.uses if use not in FOREIGN)
            plan = replace(plan, uses=native or FAMILIES[0])
        return plan
