"""Buying one item: read the stock, decide, write it back. That is safe only under a lock."""

import asyncio
import contextlib

from redis import RedisError

from redlock_py import LockLost, LockTimeout, Unavailable

from . import answers
from .answers import Answer
from .shop import ORDERS_KEY, SALE_KEY, STOCK_LOCK, WAIT, Shop, order_field, queue_result

ORDER_TIME = 0.01


async def purchase(shop: Shop, user: str, order: str | None = None, wait: float = WAIT) -> Answer:
    """Sell one item at most, however many tasks and processes call this at once.

    An `order` id that has bought already gets its first answer again, and buys nothing.
    """
    answer = None
    try:
        # Before the wait, or a repeat that timed out would be told that nothing was bought.
        if receipt := await shop.receipt(user, order):
            return receipt

        # The write is fenced, so a lost lock need not cancel it and leave its outcome in doubt.
        async with shop.locks.lock(STOCK_LOCK, timeout=wait, cancel_on_loss=False) as hold:
            # Again, as another copy of the order may have bought while this one waited.
            if receipt := await shop.receipt(user, order):
                return receipt
            sale = await shop.sale()
            if sale is None:
                return answers.NOT_STARTED
            if sale.stock == 0:
                return answers.SOLD_OUT
            await prepare_order()

            # Redis applies these together, and only if the lock is still ours. So a process
            # that stalled past its lease cannot write a stale stock over a newer one.
            left = sale.stock - 1
            writes = hold.pipeline()
            writes.hset(SALE_KEY, "stock", str(left))
            writes.hincrby(SALE_KEY, "sold", 1)
            if order is not None:
                writes.hset(ORDERS_KEY, order_field(user, order), str(left))
            queue_result(writes, user, answers.bought(left))
            await writes.execute()
            answer = answers.bought(left)
    except LockTimeout:
        return answers.BUSY  # 429
    except LockLost:
        return answer or answers.LOCK_LOST  # 503, unless the loss came after the write.
    except (Unavailable, RedisError):
        return answer or answers.UNAVAILABLE  # 503. If only a reply was lost, the write stands.
    return answer


async def purchase_without_lock(shop: Shop, user: str) -> Answer:
    """The bug, for comparison: buyers who read the same stock all sell the same item."""
    try:
        sale = await shop.sale()
        if sale is None:
            return answers.NOT_STARTED
        if sale.stock == 0:
            return answers.SOLD_OUT
        await prepare_order()

        left = sale.stock - 1
        async with shop.redis.pipeline() as writes:
            writes.hset(SALE_KEY, "stock", str(left))
            writes.hincrby(SALE_KEY, "sold", 1)
            queue_result(writes, user, answers.bought(left))
            await writes.execute()
    except RedisError:
        return answers.UNAVAILABLE
    return answers.bought(left)


async def prepare_order() -> None:
    """Takes the time of a real shop's work between read and write, such as pricing the order."""
    await asyncio.sleep(ORDER_TIME)


async def serve_buyer(
    shop: Shop, user: str, order: str | None = None, *, locked: bool = True, wait: float = WAIT
) -> Answer:
    """One try to buy, which appears in the last results however it ends."""
    buying = purchase(shop, user, order, wait) if locked else purchase_without_lock(shop, user)
    # `inspect` shows an owner by its task's name.
    answer = await asyncio.create_task(buying, name=user)
    if answer.outcome != "bought":  # A sale was recorded together with its write.
        with contextlib.suppress(RedisError):
            await shop.record(user, answer)
    return answer
