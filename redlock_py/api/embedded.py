"""The in-process server, which runs the same Lua on fakeredis."""

from types import ModuleType
from typing import Any

import redis

SCHEME = "embedded://"

_named: dict[str, Any] = {}


def is_url(server: object) -> bool:
    return isinstance(server, str) and server.strip().lower().startswith(SCHEME)


def resolve(server: object, library: ModuleType) -> object:
    """For an `embedded://NAME` URL, a client of the server that the process has under that name."""
    return client(library, str(server).strip()[len(SCHEME) :]) if is_url(server) else server


def client(library: ModuleType, name: str | None = None) -> Any:
    """With no name, its server is private."""
    try:
        import fakeredis
        import lupa  # type: ignore[import-untyped]  # noqa: F401  It runs the Lua.
    except ImportError as error:
        raise ImportError(
            "the embedded server needs the 'embedded' extra of redlock-toolkit: "
            "pip install 'fakeredis[lua]'"
        ) from error
    server = fakeredis.FakeServer()
    if name is not None:
        server = _named.setdefault(name, server)
    return (fakeredis.FakeRedis if library is redis else fakeredis.FakeAsyncRedis)(server=server)
