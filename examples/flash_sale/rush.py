"""Many buyers at once, and a count of what came of it."""

import asyncio
import json
import time
from collections import Counter
from dataclasses import asdict, dataclass
from typing import Any

from .answers import BUSY, NOT_STARTED, RUSH_RUNNING, Refusal
from .purchase import serve_buyer
from .shop import RUSH_LOCK, RUSHES_KEY, Shop

BUYERS = 200
# Seconds that each waits for the lock, which is long enough for the whole queue to be served.
# If they gave up and came back, a slow server would spend all its time on joining and leaving.
PATIENCE = 240


@dataclass(frozen=True)
class Report:
    """`offered`, `sold` and `stock` are read from Redis. `outcomes` is what buyers were told."""

    token: int  # Of its hold on the rush lock, so a later rush has a greater one.
    lock: bool
    buyers: int
    offered: int
    sold: int
    stock: int
    oversold: int
    outcomes: dict[str, int]
    seconds: float


async def rush(shop: Shop, stock: int, *, locked: bool) -> Report:
    """Start the sale afresh and let the buyers in. One rush at a time, in all processes."""
    async with shop.locks.rw_lock(RUSH_LOCK).write.attempt() as hold:
        if hold is None:
            # A restock or a reset holds this lock too, for reading.
            raise Refusal(RUSH_RUNNING if await running_rush(shop) else BUSY)
        await shop.start_sale(stock)

        began = time.perf_counter()
        users = [f"buyer-{number:03}" for number in range(1, BUYERS + 1)]
        told = await asyncio.gather(
            *(serve_buyer(shop, user, locked=locked, wait=PATIENCE) for user in users)
        )
        seconds = time.perf_counter() - began

        sale = await shop.sale()
        if sale is None:
            raise Refusal(NOT_STARTED)  # Redis was emptied meanwhile.
        report = Report(
            token=hold.token,
            lock=locked,
            buyers=len(told),
            offered=sale.offered,
            sold=sale.sold,
            stock=sale.stock,
            oversold=max(sale.sold - sale.offered, 0),
            outcomes=dict(Counter(answer.outcome for answer in told)),
            seconds=round(seconds, 3),
        )
        writes = hold.pipeline()
        writes.hset(RUSHES_KEY, "on" if locked else "off", json.dumps(asdict(report)))
        await writes.execute()
        return report


async def running_rush(shop: Shop) -> int | None:
    """The token of the rush that is running, in any process."""
    lock = await shop.locks.inspect(RUSH_LOCK)
    holders = lock.holders if lock else ()
    return next((holder.token for holder in holders if holder.mode == "exclusive"), None)


async def last_reports(shop: Shop) -> dict[str, Any]:
    on, off = await shop.redis.hmget(RUSHES_KEY, ["on", "off"])
    return {"on": on and json.loads(on), "off": off and json.loads(off)}
