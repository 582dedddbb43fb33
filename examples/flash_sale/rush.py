"""Many buyers at once, and a count of what came of it."""

import asyncio
import json
import random
import time
from collections import Counter
from dataclasses import asdict, dataclass
from typing import Any

from .answers import BUSY, NOT_STARTED, RUSH_RUNNING, Answer, Refusal
from .purchase import serve_buyer
from .shop import RUSH_LOCK, RUSHES_KEY, Shop

BUYERS = 200
MOST_TRIES = 20


@dataclass(frozen=True)
class Report:
    """`offered`, `sold` and `stock` are read from Redis. `outcomes` is what buyers were told."""

    lock: bool
    buyers: int
    offered: int
    sold: int
    stock: int
    oversold: int
    outcomes: dict[str, int]
    retries: int
    seconds: float


async def rush(shop: Shop, stock: int, *, locked: bool) -> Report:
    """Start the sale afresh and let the buyers in. One rush at a time, in all processes."""
    async with shop.locks.rw_lock(RUSH_LOCK).write.attempt() as hold:
        if hold is None:
            raise Refusal(RUSH_RUNNING)
        await shop.start_sale(stock)

        began = time.perf_counter()
        users = [f"buyer-{number:03}" for number in range(1, BUYERS + 1)]
        visits = await asyncio.gather(*(visit(shop, user, locked) for user in users))
        seconds = time.perf_counter() - began

        sale = await shop.sale()
        if sale is None:
            raise Refusal(NOT_STARTED)  # Redis was emptied meanwhile.
        report = Report(
            lock=locked,
            buyers=len(visits),
            offered=sale.offered,
            sold=sale.sold,
            stock=sale.stock,
            oversold=max(sale.sold - sale.offered, 0),
            outcomes=dict(Counter(told[-1].outcome for told in visits)),
            retries=sum(len(told) - 1 for told in visits),
            seconds=round(seconds, 3),
        )
        writes = hold.pipeline()
        writes.hset(RUSHES_KEY, "on" if locked else "off", json.dumps(asdict(report)))
        await writes.execute()
        return report


async def visit(shop: Shop, user: str, locked: bool) -> list[Answer]:
    """All that one buyer is told. Only "busy" is retried, as it is sure to have bought nothing."""
    told = [await serve_buyer(shop, user, locked=locked)]
    while told[-1] == BUSY and len(told) < MOST_TRIES:
        # Buyers who timed out together would otherwise come back together, and time out again.
        await asyncio.sleep(random.uniform(0, len(told)))
        told.append(await serve_buyer(shop, user, locked=locked))
    return told


async def is_rushing(shop: Shop) -> bool:
    lock = await shop.locks.inspect(RUSH_LOCK)
    return lock is not None and any(holder.mode == "exclusive" for holder in lock.holders)


async def last_reports(shop: Shop) -> dict[str, Any]:
    on, off = await shop.redis.hmget(RUSHES_KEY, ["on", "off"])
    return {"on": on and json.loads(on), "off": off and json.loads(off)}
