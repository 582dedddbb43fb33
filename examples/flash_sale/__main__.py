"""python -m examples.flash_sale [--url URL] [--port N]"""

import argparse
import asyncio
import contextlib
import os
import socket
import sys

import uvicorn

from .app import create_app
from .connect import CannotStart, open_shop

HOST = "127.0.0.1"  # Anybody who reaches the shop can set its stock.


def main() -> None:
    parser = argparse.ArgumentParser("python -m examples.flash_sale", description="A flash sale.")
    parser.add_argument("--url", help="a Redis URL (default: the embedded server)")
    parser.add_argument("--port", default="8000", help="0 picks a free one (default: 8000)")
    options, unknown = parser.parse_known_args()
    try:
        if unknown:  # argparse would repeat them, and one may be a URL with a password.
            raise CannotStart("the only arguments are --url URL and --port N")
        with listen(options.port) as listener, contextlib.suppress(KeyboardInterrupt):
            asyncio.run(serve(options.url, listener))
    except CannotStart as error:
        sys.exit(f"flash sale: {error}")


def listen(port: str) -> socket.socket:
    try:
        number = int(port)
    except ValueError:
        number = -1
    if not 0 <= number <= 65535:
        raise CannotStart("--port must be a number from 0 to 65535")
    try:
        listener = socket.create_server((HOST, number))
    except OSError as error:
        reason = os.strerror(error.errno or 0).lower()
        raise CannotStart(f"cannot listen on port {number} ({reason}): pick another") from None
    # Connections inherit this. Without it, a reply's body waits for its headers' delayed ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


async def serve(url: str | None, listener: socket.socket) -> None:
    async with open_shop(url) as shop:
        server = uvicorn.Server(uvicorn.Config(create_app(shop), log_level="warning", ws="none"))
        address = f"http://{HOST}:{listener.getsockname()[1]}"
        where = "the embedded server" if url is None else "Redis"
        print(f"The shop is open at {address} on {where}. Ctrl-C closes it.", flush=True)
        await server.serve([listener])


if __name__ == "__main__":
    main()
