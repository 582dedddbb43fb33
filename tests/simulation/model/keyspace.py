"""Strings and hashes that expire. A method in capitals is the command of that name."""

import fnmatch
import zlib

from tests.simulation.model.protocol import OK, Refusal

NO_FIELDS = {}


class Keyspace:
    """`data` maps a key to its value and its expiry, in milliseconds or `None`.

    A command copies a hash before it changes it, so a shallow copy of `data` is a snapshot.
    """

    def __init__(self):
        self.data = {}
        self.read_only = False
        self.begin(0)

    def begin(self, micros):
        """Start a command or a script. Time stands still until the next."""
        self.micros, self._now = micros, micros // 1000
        self.before = {}  # For each key that it has written, the value until then.
        self.fields = {}  # For each hash, the fields that it has written.

    def entry(self, key, now):
        """The value and expiry of a key that is alive at `now`, in milliseconds."""
        entry = self.data.get(key)
        return entry if entry and (entry[1] is None or entry[1] >= now) else (None, None)

    def keys(self, now):
        return [key for key in self.data if self.entry(key, now)[0] is not None]

    def _read(self, key, kind, default=None):
        value = self.entry(key, self._now)[0]
        if value is None:
            return default
        if type(value) is not kind:
            raise Refusal("WRONGTYPE Operation against a key holding the wrong kind of value")
        return value

    def _check_writable(self):
        if self.read_only:
            raise Refusal("READONLY You can't write against a read only replica.")

    def _store(self, key, value, expiry):
        self.before.setdefault(key, self.entry(key, self._now)[0])
        if value is None:
            self.data.pop(key, None)
        else:
            self.data[key] = (value, expiry)

    def _edit(self, key, fields):
        """The hash, to be changed in place."""
        value = self._read(key, dict, NO_FIELDS)
        if key not in self.fields or value is NO_FIELDS:
            value = dict(value)
            self._store(key, value, self.entry(key, self._now)[1])
        self.fields.setdefault(key, []).extend(fields)
        return value

    def TIME(self):
        return [b"%d" % each for each in divmod(self.micros, 1_000_000)]

    def GET(self, key):
        return self._read(key, bytes)

    def SET(self, key, value, *options):
        self._check_writable()
        expiry = None
        for unit, factor in ((b"EX", 1000), (b"PX", 1)):
            if unit in options:
                expiry = self._now + factor * int(options[options.index(unit) + 1])
        if b"NX" in options and self.EXISTS(key):
            return None
        self._store(key, value, expiry)
        return OK

    def EXISTS(self, key):
        return int(self.entry(key, self._now)[0] is not None)

    def DEL(self, key):
        self._check_writable()
        if found := self.EXISTS(key):
            self._store(key, None, None)
        return found

    def PTTL(self, key):
        value, expiry = self.entry(key, self._now)
        return -2 if value is None else -1 if expiry is None else expiry - self._now

    def PEXPIRE(self, key, milliseconds):
        self._check_writable()
        value, life = self.entry(key, self._now)[0], int(milliseconds)
        if value is not None:
            self._store(key, value if life > 0 else None, self._now + life)
        return int(value is not None)

    def PERSIST(self, key):
        self._check_writable()
        value, expiry = self.entry(key, self._now)
        if expiry is not None:
            self._store(key, value, None)
        return int(expiry is not None)

    def SCAN(self, cursor, _match, pattern, _count, count, _type, kind):
        """One step reaches the end, but misses the keys that come before its cursor."""
        ahead = (key for key in self.keys(self._now) if zlib.crc32(key) >> 1 >= int(cursor))
        hashes = (key for key in ahead if type(self.data[key][0]) is dict)
        return [b"0", [key for key in hashes if fnmatch.fnmatchcase(key, pattern)]]

    def HGET(self, key, field):
        return self._read(key, dict, NO_FIELDS).get(field)

    def HMGET(self, key, *fields):
        return list(map(self._read(key, dict, NO_FIELDS).get, fields))

    def HGETALL(self, key):
        return [word for pair in self._read(key, dict, NO_FIELDS).items() for word in pair]

    def HSCAN(self, key, cursor, _count, count):
        """A hash that fits in one page comes whole and in order. A cursor is a field's CRC."""
        fields, count = self._read(key, dict, NO_FIELDS), int(count)
        if cursor == b"0" and len(fields) <= count:
            return [b"0", self.HGETALL(key)]
        ahead = sorted(
            (zlib.crc32(each), each) for each in fields if zlib.crc32(each) >= int(cursor)
        )
        page = [word for _, each in ahead[:count] for word in (each, fields[each])]
        return [b"%d" % (ahead[count][0] if ahead[count:] else 0), page]

    def HLEN(self, key):
        return len(self._read(key, dict, NO_FIELDS))

    def HEXISTS(self, key, field):
        return int(field in self._read(key, dict, NO_FIELDS))

    def HSET(self, key, *words):
        self._check_writable()
        value = self._edit(key, words[::2])
        size = len(value)
        value.update(zip(words[::2], words[1::2], strict=True))
        return len(value) - size

    def HDEL(self, key, *fields):
        self._check_writable()
        value = self._read(key, dict, NO_FIELDS)
        found = [field for field in dict.fromkeys(fields) if field in value]
        if found:
            value = self._edit(key, found)
            for field in found:
                del value[field]
            if not value:
                del self.data[key]
        return len(found)
