"""Changes what the server has stored, for states that would take too long to reach."""

from tests.support.servers import RedisServer


def key_of(name: str) -> str:
    return f"redlock:{{{name}}}:rate"


def grow_old(server: RedisServer, name: str, seconds: float) -> None:
    """Moves the name's own clock on, by moving its origin back."""
    words = server.redis.hget(key_of(name), "state").split()
    words[2] = b"%d" % (int(words[2]) - seconds * 1e6)
    server.redis.hset(key_of(name), "state", b" ".join(words))


def spend_in_format_1(server: RedisServer, name: str, grants: int, per: int) -> None:
    """As release 0.2.0 leaves a name whose limit has been spent, in the first half of `per`."""
    since = (server.redis.time()[0] - per // 2) * 10**6
    times = [since + number * per * 10**6 // (2 * grants) for number in range(grants)]
    last, ends = times[-1], times[-1] + per * 10**6
    fields = {
        "state": f"1 0 {last} {ends} 0 1 {grants} {ends} spent:0",
        "spent:0": f"h {ends} 0 {last} {since} 1 t {grants} {grants} 1 host owner",
    }
    for number, at in enumerate(times):
        fields[f"+{since}.{number}"] = f"x {at + per * 10**6} 1 client:{number}"
        fields[f"client:{number}"] = f"x {at + per * 10**6} spent"
    server.redis.hset(key_of(name), mapping=fields)
