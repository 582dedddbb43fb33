"""An adoption that the server carries out, and whose caller never hears of it."""

import pytest

from redlock_py import Unavailable
from tests.support.stage import marker


def fail_to_adopt(client, proxy, transfer):
    """`client` reaches the server through `proxy`, which works again afterwards."""
    client.start()
    trap = proxy.trap("hold_reply", marker("ADOPT"))
    adopting = client.adopt(transfer).soon.acquire(False)
    trap.wait()
    proxy.go_down()
    with pytest.raises(Unavailable):
        adopting.result(15)
    proxy.heal()
