"""The shop's state. All of it is in Redis, so any number of server processes agree."""

import json
import time
from dataclasses import asdict, dataclass
from typing import Any

from redis.asyncio import Redis
from redis.asyncio.client import Pipeline as PlainPipeline

from redlock_py.asyncio import Client, Pipeline

from .answers import Answer, bought

PRODUCT = "1001"
DEFAULT_STOCK = 100
RESULTS_KEPT = 20

STOCK_LOCK = f"flash-sale:stock:{PRODUCT}"
RUSH_LOCK = f"flash-sale:rush:{PRODUCT}"
WAIT = 3  # Seconds to wait for a lock.

SALE_KEY = f"flash-sale:{PRODUCT}:sale"  # A hash of Sale's fields, once the sale has started.
RESULTS_KEY = f"flash-sale:{PRODUCT}:results"  # A list of JSON objects, newest first.
ORDERS_KEY = f"flash-sale:{PRODUCT}:orders"  # A hash of the stock that each bought order left.
RUSHES_KEY = f"flash-sale:{PRODUCT}:rushes"  # A hash of the last report with the lock on, and off.


@dataclass(frozen=True)
class Sale:
    """If nothing has gone wrong, `stock + sold == offered`."""

    offered: int
    stock: int
    sold: int


@dataclass(frozen=True)
class Shop:
    redis: Redis
    locks: Client

    async def sale(self) -> Sale | None:
        """The figures, or `None` if the sale has not started."""
        fields: Any = await self.redis.hmget(SALE_KEY, ["offered", "stock", "sold"])
        return None if None in fields else Sale(*map(int, fields))

    async def receipt(self, user: str, order: str | None) -> Answer | None:
        """The answer that this order got, if it has bought already."""
        if order is None:
            return None
        left = await self.redis.hget(ORDERS_KEY, order_field(user, order))
        return None if left is None else bought(int(left))

    async def results(self) -> list[dict[str, Any]]:
        return [json.loads(each) for each in await self.redis.lrange(RESULTS_KEY, 0, -1)]

    async def start_sale(self, stock: int) -> None:
        # Under the buyers' lock, or a purchase under way would write the old stock back.
        async with self.locks.lock(STOCK_LOCK, timeout=WAIT) as hold:
            writes = hold.pipeline()
            writes.hset(SALE_KEY, mapping={"offered": stock, "stock": stock, "sold": 0})
            await writes.execute()

    async def reset(self) -> None:
        """Go back to before the sale, and leave none of the shop's keys."""
        async with self.locks.lock(STOCK_LOCK, timeout=WAIT) as hold:
            writes = hold.pipeline()
            writes.delete(SALE_KEY, ORDERS_KEY, RESULTS_KEY, RUSHES_KEY)
            await writes.execute()

    async def record(self, user: str, answer: Answer) -> None:
        async with self.redis.pipeline() as writes:
            queue_result(writes, user, answer)
            await writes.execute()


def order_field(user: str, order: str) -> str:
    """Includes the user, so that two users who pick the same order id each get an item."""
    return json.dumps([user, order], ensure_ascii=False)


def queue_result(writes: Pipeline | PlainPipeline, user: str, answer: Answer) -> None:
    writes.lpush(RESULTS_KEY, json.dumps({"user": user, "at": time.time(), **asdict(answer)}))
    writes.ltrim(RESULTS_KEY, 0, RESULTS_KEPT - 1)
