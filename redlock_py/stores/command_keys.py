"""Which words of a Redis command are keys. The server could tell, but only for a round trip."""

import itertools
from collections.abc import Sequence

_ALL, _TWO, _NONE = slice(1, None), slice(1, 3), slice(0)
_SLICES = {
    _name.encode(): _keys
    for _keys, _names in (
        (_ALL, "DEL UNLINK EXISTS TOUCH MGET PFCOUNT PFMERGE SDIFF SINTER SUNION"),
        (_ALL, "SDIFFSTORE SINTERSTORE SUNIONSTORE"),
        (_TWO, "RENAME RENAMENX COPY LCS SMOVE LMOVE BLMOVE RPOPLPUSH BRPOPLPUSH"),
        (_TWO, "ZRANGESTORE GEOSEARCHSTORE"),
        (slice(1, None, 2), "MSET MSETNX"),
        (slice(1, None, 3), "JSON.MSET"),
        (slice(1, -1), "BLPOP BRPOP BZPOPMIN BZPOPMAX JSON.MGET"),
        (slice(2, None), "BITOP"),
        (slice(2, 3), "OBJECT MEMORY XGROUP XINFO"),
        (_NONE, "PUBLISH PUBSUB PING ECHO TIME"),
    )
    for _name in _names.split()
}
# These have a word that counts the keys which follow it. Some have a destination before it.
_COUNT_AT = {
    _name.encode(): _at
    for _at, _names in (
        (1, "ZDIFF ZINTER ZUNION ZINTERCARD SINTERCARD LMPOP ZMPOP"),
        (2, "ZDIFFSTORE ZINTERSTORE ZUNIONSTORE BLMPOP BZMPOP"),
    )
    for _name in _names.split()
}
_KEY_FOLLOWS = {b"SORT": 2, b"GEORADIUS": 6, b"GEORADIUSBYMEMBER": 5}  # Where options begin.


def keys_in(words: Sequence[bytes]) -> Sequence[bytes] | None:
    """`None` if the command is about the whole database, of which a shard has only a part."""
    name = words[0]
    if name in _SLICES:
        return words[_SLICES[name]]
    if len(words) < 2 or name in (b"KEYS", b"SCAN", b"FLUSHDB", b"FLUSHALL"):
        return None
    if (at := _COUNT_AT.get(name)) and words[at:] and words[at].isdigit():
        destination = words[1:2] if name.endswith(b"STORE") else ()
        return [*destination, *words[at + 1 : at + 1 + int(words[at])]]
    if name == b"MSETEX" and words[1].isdigit():
        return words[2 : 2 + 2 * int(words[1]) : 2]
    if name in (b"XREAD", b"XREADGROUP") and b"STREAMS" in (upper := [*map(bytes.upper, words)]):
        streams = words[upper.index(b"STREAMS") + 1 :]
        return streams[: len(streams) // 2]
    options = words[_KEY_FOLLOWS.get(name, len(words)) :]
    pairs = itertools.pairwise(options)
    return [words[1], *(key for option, key in pairs if option.upper().startswith(b"STORE"))]
