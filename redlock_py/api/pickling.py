"""A client travels to another process as its arguments, as when a Dask or Ray task refers to it."""

import os
import uuid
import weakref
from collections import deque
from collections.abc import Mapping
from typing import Any

from redlock_py.api import embedded

_copies = weakref.WeakValueDictionary[uuid.UUID, Any]()
_latest: deque[Any] = deque(maxlen=16)  # Kept between tasks, or each would have to connect again.


class Origin:
    """How a client was made. All its copies have the same `id`."""

    def __init__(self, server: object, keywords: Mapping[str, object]) -> None:
        self.server = server
        self.keywords = keywords
        self.id = uuid.uuid4()

    def reduce(self, kind: type, listener: object) -> Any:
        """The listener is set afterwards, as it may be a method of what the client belongs to."""
        if not kind.__init__.__module__.startswith("redlock_py."):  # type: ignore[misc]
            raise TypeError(f"{kind.__name__} has its own __init__, so give it a __reduce__ too")
        servers = self.server if isinstance(self.server, list) else [self.server]
        if not all(isinstance(each, str) for each in servers):
            raise TypeError("only a client that was made from a URL can be pickled: pass the URL")
        home = os.getpid() if any(map(embedded.is_url, servers)) else None
        return _copy, (kind, self, home), listener


def _copy(kind: type, origin: Origin, home: int | None) -> Any:
    """Copies that arrive in one process are one client, so that nested code re-enters."""
    if home not in (None, os.getpid()):
        raise TypeError("an embedded server is private to one process: use a redis:// URL")
    if (client := _copies.get(origin.id)) is not None and client._closed:
        _copies.pop(origin.id, None)
    elif client is not None:
        return client
    new = kind(origin.server, **origin.keywords)
    new._origin = origin
    _latest.append(client := _copies.setdefault(origin.id, new))
    return client
