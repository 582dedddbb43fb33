"""The flash-sale example's HTTP answers, in process."""

import asyncio
import contextlib
import functools
import time

import httpx
import pytest

from examples.flash_sale import purchase
from examples.flash_sale.app import create_app
from examples.flash_sale.connect import open_shop
from examples.flash_sale.shop import STOCK_LOCK
from redlock_py.asyncio import Pipeline


class Web(httpx.AsyncClient):
    def __init__(self, shop):
        transport = httpx.ASGITransport(create_app(shop))
        super().__init__(transport=transport, base_url="http://127.0.0.1/api/products")
        self.shop = shop

    def stock(self, stock):
        return self.put("1001/sale", json={"stock": stock})

    def buy(self, user="user-1"):
        return self.post("1001/purchases", json={"user": user})

    def rush(self, **body):
        return self.post("1001/rushes", json=body)

    async def state(self):
        return (await self.get("1001")).raise_for_status().json()

    async def until(self, condition):
        async with asyncio.timeout(60):
            while not condition(state := await self.state()):
                await asyncio.sleep(0.02)
        return state


@contextlib.asynccontextmanager
async def visiting(url=None):
    async with open_shop(url) as shop, Web(shop) as web:
        yield web


def on_a_loop(test):
    return functools.wraps(test)(lambda **fixtures: asyncio.run(test(**fixtures)))


def told(response):
    return response.status_code, response.json()["outcome"]


@pytest.fixture
def orders(monkeypatch):
    """Stops buyers between their read and their write: `begun` is set, and they wait for `go`."""

    async def prepare_order():
        prepare_order.begun.set()
        await prepare_order.go.wait()

    prepare_order.begun, prepare_order.go = asyncio.Event(), asyncio.Event()
    monkeypatch.setattr(purchase, "prepare_order", prepare_order)
    return prepare_order


@on_a_loop
async def test_a_sale_goes_from_not_started_to_sold_out_and_back():
    async with visiting() as web:
        assert (await web.state())["sale"] is None
        assert told(await web.buy("early")) == (409, "not_started")
        assert told(await web.stock(1)) == (200, "started")
        assert told(await web.buy(" lucky ")) == (200, "bought")
        assert told(await web.buy("late")) == (410, "sold_out")

        state = await web.state()
        assert state["sale"] == {"offered": 1, "stock": 0, "sold": 1}
        assert [(each["user"], each["outcome"]) for each in state["results"]] == [
            ("late", "sold_out"),
            ("lucky", "bought"),
            ("early", "not_started"),
        ]

        assert told(await web.delete("1001/sale")) == (200, "reset")
        assert await web.shop.redis.keys("flash-sale:*") == []


@on_a_loop
async def test_the_stock_is_100_by_default_and_the_last_20_results_are_kept():
    async with visiting() as web:
        await web.put("1001/sale", json={})
        for number in range(22):
            await web.buy(str(number))
        state = await web.state()
        assert state["sale"] == {"offered": 100, "stock": 78, "sold": 22}
        assert [int(each["user"]) for each in state["results"]] == list(range(21, 1, -1))


@on_a_loop
async def test_an_unknown_product_is_404_everywhere():
    async with visiting() as web:
        for response in [
            await web.get("1002"),
            await web.put("1002/sale", json={}),
            await web.delete("1002/sale"),
            await web.post("teapot/purchases", json={"user": "user-1"}),
            await web.post("1002/rushes", json={}),
        ]:
            assert told(response) == (404, "unknown_product")


@on_a_loop
async def test_bad_input_is_told_the_rule_and_changes_nothing():
    async with visiting() as web:
        await web.stock(5)
        before = await web.state()

        def rule(response):
            assert told(response) == (422, "invalid")
            return response.json()["message"]

        for stock in [-1, "many", "", 1.5, True, None, 10**30]:
            for response in [await web.stock(stock), await web.rush(stock=stock)]:
                assert rule(response) == "The stock must be a whole number from 0 to 1,000,000."
        for user in ["", "  ", "x" * 41, "x" * 100_000, "a\nb", 7, None]:
            assert "user id must be 1 to 40 printable" in rule(await web.buy(user))
        assert "true or false" in rule(await web.rush(lock="off"))
        for body in ["", "{", "[]", '{"stok": 1}']:
            headers = {"Content-Type": "application/json"}
            assert "JSON object" in rule(await web.put("1001/sale", content=body, headers=headers))
        assert await web.state() == before


@on_a_loop
async def test_a_buyer_and_a_restock_are_told_429_after_waiting_3_seconds(orders):
    async with visiting() as web:
        await web.stock(5)
        first = asyncio.create_task(web.buy("first"))
        await orders.begun.wait()

        began = time.monotonic()
        second, restock = await asyncio.gather(web.buy("second"), web.stock(9))
        assert time.monotonic() - began >= 3
        assert told(second) == told(restock) == (429, "busy")
        assert second.headers["Retry-After"] == "1"

        orders.go.set()
        assert told(await first) == (200, "bought")
        assert (await web.state())["sale"] == {"offered": 5, "stock": 4, "sold": 1}


@on_a_loop
async def test_a_buyer_who_loses_the_lock_is_told_503_and_writes_no_stale_stock(orders):
    async with visiting() as web:
        await web.stock(5)
        buying = asyncio.create_task(web.buy())
        await orders.begun.wait()
        await web.shop.locks.force_release(STOCK_LOCK)
        await web.stock(50)
        orders.go.set()
        assert told(await buying) == (503, "lock_lost")
        assert (await web.state())["sale"] == {"offered": 50, "stock": 50, "sold": 0}


@on_a_loop
async def test_a_lock_lost_after_the_write_is_still_a_sale(monkeypatch):
    async with visiting() as web:
        await web.stock(5)
        execute = Pipeline.execute

        async def execute_then_lose(writes):
            await execute(writes)
            assert await web.shop.locks.force_release(STOCK_LOCK)

        monkeypatch.setattr(Pipeline, "execute", execute_then_lose)
        assert told(await web.buy()) == (200, "bought")
        assert (await web.state())["sale"]["sold"] == 1


@on_a_loop
async def test_an_outage_is_503_and_the_shop_recovers(start_server):
    server = start_server()
    async with visiting(server.url) as web:
        await web.stock(5)
        server.kill()
        for response in await asyncio.gather(web.buy(), web.stock(5), web.get("1001")):
            assert told(response) == (503, "unavailable")
        server.start()
        assert told(await web.stock(5)) == (200, "started")
        assert told(await web.buy()) == (200, "bought")


@on_a_loop
async def test_a_rush_keeps_others_out_and_sells_out_exactly(orders):
    async with visiting() as web:
        rushing = asyncio.create_task(web.rush())
        await orders.begun.wait()
        state = await web.until(lambda state: state["lock"] and state["lock"]["waiters"])
        assert state["lock"]["holders"][0]["owner"].startswith("buyer-")
        for response in [await web.rush(), await web.stock(1), await web.delete("1001/sale")]:
            assert told(response) == (409, "rush_running")

        orders.go.set()
        report = (await rushing).json()
        assert (report["sold"], report["stock"], report["oversold"]) == (100, 0, 0)
        assert report["outcomes"] == {"bought": 100, "sold_out": 100}
        assert report["token"] == state["rushing"]
        assert (await web.state())["rushes"] == {"on": report, "off": None}


@on_a_loop
async def test_a_rush_without_the_lock_oversells():
    async with visiting() as web:
        report = (await web.rush(stock=30, lock=False)).json()
        sale = (await web.state())["sale"]
        assert report["sold"] == sale["sold"] == report["outcomes"]["bought"]
        assert report["oversold"] == sale["sold"] - 30 > 0
        assert sum(report["outcomes"].values()) == report["buyers"] == 200
