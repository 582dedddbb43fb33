"""The HTTP interface, and the page."""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from redis import RedisError

from redlock_py import LockError, LockLost, LockTimeout

from . import answers
from .answers import Answer, Refusal
from .bodies import PurchaseBody, RushBody, StockBody, explain
from .purchase import serve_buyer
from .rush import Report, last_reports, running_rush, rush
from .shop import PRODUCT, RUSH_LOCK, STOCK_LOCK, Shop

STATIC = Path(__file__).parent / "static"


def create_app(shop: Shop) -> FastAPI:
    # FastAPI's documentation pages would load scripts from the internet.
    app = FastAPI(title="Flash sale", docs_url=None, redoc_url=None)
    app.include_router(product_routes(shop))
    app.mount("/static", StaticFiles(directory=STATIC))
    for kind in (Refusal, RequestValidationError, LockError, RedisError):
        app.add_exception_handler(kind, refuse)

    @app.get("/", include_in_schema=False)
    async def page() -> FileResponse:
        return FileResponse(STATIC / "index.html")

    return app


def product_routes(shop: Shop) -> APIRouter:
    routes = APIRouter(prefix="/api/products/{product}", dependencies=[Depends(known_product)])

    @routes.get("")
    async def state() -> dict[str, Any]:
        return {
            # In this order, so that a rush that is over comes with its report and final figures.
            "rushing": await running_rush(shop),
            "rushes": await last_reports(shop),
            "sale": await shop.sale(),
            "lock": await shop.locks.inspect(STOCK_LOCK),
            "results": await shop.results(),
        }

    @routes.post("/purchases")
    async def buy(body: PurchaseBody) -> JSONResponse:
        return respond(await serve_buyer(shop, body.user, body.order))

    @routes.put("/sale")
    async def start_sale(body: StockBody) -> JSONResponse:
        async with between_rushes(shop):
            await shop.start_sale(body.stock)
        return respond(answers.started(body.stock))

    @routes.delete("/sale")
    async def reset() -> JSONResponse:
        async with between_rushes(shop):
            await shop.reset()
        return respond(Answer(200, "reset", "The shop is back to before the sale."))

    @routes.post("/rushes")
    async def start_rush(body: RushBody) -> Report:
        return await rush(shop, body.stock, locked=body.lock)

    return routes


async def known_product(product: str) -> None:
    if product != PRODUCT:
        raise Refusal(answers.UNKNOWN_PRODUCT)


@contextlib.asynccontextmanager
async def between_rushes(shop: Shop) -> AsyncIterator[None]:
    """A change of stock would spoil a rush's count, and a rush holds this lock for writing."""
    async with shop.locks.rw_lock(RUSH_LOCK).read.attempt() as hold:
        if hold is None:
            raise Refusal(answers.RUSH_RUNNING)
        yield


async def refuse(request: Request, error: Exception) -> JSONResponse:
    match error:
        case Refusal():
            return respond(error.answer)
        case RequestValidationError():
            return respond(explain(error))
        case LockTimeout():
            return respond(answers.BUSY)
        case LockLost():
            return respond(answers.LOCK_LOST)
        case _:
            return respond(answers.UNAVAILABLE)


def respond(answer: Answer) -> JSONResponse:
    headers = {"Retry-After": "1"} if answer == answers.BUSY else None
    return JSONResponse(asdict(answer), answer.status, headers)
