"""What both wires ask of addresses and sockets."""

import contextlib
import ipaddress
import socket
from typing import NoReturn

PEEK_BYTES, READ_BYTES = 256, 1 << 16


def is_ip_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def hung_up() -> NoReturn:
    raise ConnectionError("Connection closed by server.")


def peek(descriptor: int) -> bytes:
    """The first bytes that the kernel has for a socket. They stay there for its reader."""
    with contextlib.suppress(OSError):
        # Not `socket.socket`, which may be gevent's.
        with contextlib.closing(socket.SocketType(fileno=socket.dup(descriptor))) as copy:
            copy.setblocking(False)  # As both wires' sockets are, to the kernel.
            return copy.recv(PEEK_BYTES, socket.MSG_PEEK)
    return b""
