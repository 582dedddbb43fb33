"""What the checks have seen a server do, kept among that server's own data.

So it is replicated, saved and forgotten along with the library's keys, and shows exactly what a
server that has gone back in time, or has been promoted, can still know. No script reads it.
"""

KEY = b"journal"


def read(server, name):
    """The facts about a name, oldest first. Later writes do not change the dict."""
    return server.keyspace.data.get(KEY, ({}, None))[0].get(name, {})


def write(server, name, fact, value):
    names = server.keyspace.data.get(KEY, ({}, None))[0]
    server.keyspace.data[KEY] = (names | {name: names.get(name, {}) | {fact: value}}, None)
