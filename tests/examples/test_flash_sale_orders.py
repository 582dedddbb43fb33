"""The flash-sale example's order ids: an order buys once, however often it is sent."""

import asyncio

from redis import ConnectionError

from examples.flash_sale.shop import STOCK_LOCK
from redlock_py.asyncio import Pipeline
from tests.examples.test_flash_sale import on_a_loop, orders, told, visiting

__all__ = ["orders"]


def order(web, order="order-1", user="user-1"):
    return web.post("1001/purchases", json={"user": user, "order": order})


async def sold(web):
    return (await web.state())["sale"]["sold"]


@on_a_loop
async def test_an_order_sent_to_two_shops_at_once_buys_one_and_gets_one_answer(server):
    async with visiting(server.url) as one, visiting(server.url) as other:
        await one.stock(5)
        responses = await asyncio.gather(*(order(web) for web in [one, other] * 4))
        assert {each.json()["message"] for each in responses} == {"Bought one, which leaves 4."}
        assert await sold(one) == len((await one.state())["results"]) == 1


@on_a_loop
async def test_another_order_another_user_and_no_order_each_buy_again():
    async with visiting() as web:
        await web.stock(9)
        await asyncio.gather(order(web), order(web, "order-2"), order(web, user="user-2"))
        await asyncio.gather(web.buy(), web.buy())
        assert await sold(web) == 5


@on_a_loop
async def test_a_bought_order_stays_bought_when_sold_out_busy_or_restocked_until_a_reset():
    async with visiting() as web:
        await web.stock(1)
        first = await order(web)
        assert told(first) == (200, "bought")
        assert (await order(web)).json() == first.json()
        async with web.shop.locks.lock(STOCK_LOCK):
            assert (await order(web)).json() == first.json()
        await web.stock(5)
        assert (await order(web)).json() == first.json()
        assert await sold(web) == 0

        await web.delete("1001/sale")
        assert await web.shop.redis.keys("flash-sale:*") == []


@on_a_loop
async def test_an_order_whose_reply_from_redis_was_lost_is_not_bought_again(monkeypatch):
    async with visiting() as web:
        await web.stock(5)
        execute = Pipeline.execute

        async def lose_the_reply(writes):
            await execute(writes)
            raise ConnectionError

        with monkeypatch.context() as patch:
            patch.setattr(Pipeline, "execute", lose_the_reply)
            assert told(await order(web)) == (503, "unavailable")
        assert told(await order(web)) == (200, "bought")
        assert await sold(web) == 1


@on_a_loop
async def test_an_order_whose_write_was_fenced_off_can_still_buy(orders):
    async with visiting() as web:
        await web.stock(5)
        buying = asyncio.create_task(order(web))
        await asyncio.wait_for(orders.begun.wait(), 10)
        await web.shop.locks.force_release(STOCK_LOCK)
        orders.go.set()
        assert told(await buying) == (503, "lock_lost")
        assert told(await order(web)) == (200, "bought")
        assert await sold(web) == 1


@on_a_loop
async def test_a_bad_order_id_is_told_the_rule():
    async with visiting() as web:
        for bad in ["", "x" * 101, 7]:
            response = await order(web, bad)
            assert told(response) == (422, "invalid")
            assert "order id must be a string of 1 to 100" in response.json()["message"]
