"""Makes a real server pass for a hosted one, by rewriting its replies."""

import contextlib
import io

from tests.simulation.model.protocol import parse
from tests.support.proxy import Proxy, shut


def bulk(text):
    return b"$%d\r\n%b\r\n" % (len(text), text)


def _read_value(stream):
    line = stream.readline()
    if not line:
        raise ConnectionError
    size = int(line[1:]) if line[:1] in b"$*" else -1
    if line[:1] == b"$" and size >= 0:
        return line + stream.read(size + 2)
    return line + b"".join(_read_value(stream) for _ in range(size))


class Disguise(Proxy):
    """`answer(words, forward)` gives each command's raw reply. `forward()` asks the server."""

    def __init__(self, port, answer):
        self._answer = answer
        super().__init__(port)

    def _upstream(self, client, server, pending):
        with contextlib.suppress(OSError), client.makefile("rb") as commands:
            with server.makefile("rb") as replies:
                while b"SUBSCRIBE\r\n" not in (command := _read_value(commands)):

                    def forward(command=command):
                        server.sendall(command)
                        return _read_value(replies)

                    client.sendall(self._answer(parse(command)[0], forward))
            self._spawn(super()._downstream, client, server, [])  # Messages come unasked.
            while command:
                server.sendall(command)
                command = commands.read1(io.DEFAULT_BUFFER_SIZE)
        shut(client, server)

    def _downstream(self, client, server, pending):
        """`_upstream` reads the replies."""


def editing_info(edit):
    def answer(words, forward):
        reply = forward()
        return bulk(edit(reply.partition(b"\r\n")[2][:-2])) if words[0] == b"INFO" else reply

    return answer
