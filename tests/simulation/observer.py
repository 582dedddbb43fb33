"""Turns each script that a server runs into steps for the history and the checks."""

import redis

from redlock_py.stores import scripts
from tests.simulation import records
from tests.simulation.batches import applied_steps
from tests.simulation.calls import DETACHED, FOREIGN, RAN, key_for
from tests.simulation.checks.base import Step
from tests.simulation.server_faults import GRACES
from tests.simulation.truth import DATA

# These take the same arguments, and the same promises hold for them.
COUNTS_AS = dict.fromkeys(("adopt", "once", "pool", "rejoin"), "acquire") | {"keep": "release"}
TAKING_NOTHING = ("watch", "latch_wait", "count_down")


class Observer:
    """Sees a server's data before and after each script."""

    def __init__(self, world, truth, history, checks):
        self._truth = truth
        self._grace = GRACES["sentinel" if world.sentinels else "endpoint"]
        self._history = history
        self._checks = checks
        self.after_script = lambda server: None
        self._names = {key_for(name): name for name in truth.names}
        self._scripts = {
            script.sha: path.split("/")[-1].split()[0] for path, script in scripts.ALL.items()
        }
        for server in world.servers:
            server.on_script = self._on_script

    def describe(self, packet):
        """The lock that a packet is about, if any, and its first command or script."""
        words = packet.commands[0]
        if words[0] != b"EVALSHA":
            return None, words[0]
        return self._names.get(words[3]), self._scripts.get(words[1], "seal")

    def _on_script(self, server, packet, words, reply):
        truth, script, first = self._truth, self._scripts.get(words[1], "seal"), 3 + int(words[2])
        names = [self._names[key] for key in dict.fromkeys(words[3:first]) if key in self._names]
        arguments = words[first:]
        truth.met(server, packet.process)
        if script == "first_seen" and arguments[0] and isinstance(reply, list):
            # It waits for what is left of the grace of a replica that has gone.
            now, left = server.scheduler.now, self._grace - reply[1] / 1e6
            if left > 0:
                packet.process.outages.add(now, now + left)
        if type(reply) is redis.ResponseError:  # Nobody else would hear of it from a late copy.
            name = names[0] if names else None
            self._history.violation("error", name, f"the {script} script failed: {reply}")
        steps = [(script, arguments, name) for name in names]
        if script == "apply" and isinstance(reply, bytes | list):
            steps = []
            self._on_batch(server, packet, names, arguments, reply)
        if script == "acquire_many" and isinstance(reply, list):
            terms, ttl, *ids = arguments
            tried = zip(ids, names[: len(reply)], strict=False)
            steps = [("acquire", [id, terms, ttl, b"1", b"0", b"-"], name) for id, name in tried]
        for script, arguments, name in steps:
            kind = COUNTS_AS.get(script, script)
            if kind == "acquire" or kind in TAKING_NOTHING:
                self._attribute(packet, name, arguments)
            changes = _changes(server.keyspace, name)
            self._history.note(
                name,
                *(server, script, packet.process, arguments[0] if arguments else ""),
                *("->", _tag(reply), *map(_summary, changes.items())),
            )
            for id, (_, new) in changes.items():
                if new and new.status == records.HOLDER:
                    truth.wrote(server, id)
            self._checks.script_ran(Step(server, packet, kind, arguments, name, changes, reply))
        for id in server.keyspace.fields.get(DATA, ()):
            truth.wrote(server, id)
            self._checks.write_applied(server, id)
        self.after_script(server)

    def _attribute(self, packet, name, arguments):
        """Find the call behind a claim. Its owner is named after its task."""
        who = self._truth.owners[arguments[0]] if name in FOREIGN else arguments[1]
        label = who.partition(b"#")[0].rpartition(b" ")[2].decode()
        call = self._truth.calls[label]
        for suffix in (b"", RAN, DETACHED):
            self._truth.call_of[arguments[0] + suffix] = call
        if packet.sent >= call.asked_at:
            call.asked_at = packet.sent
            call.claims[arguments[0]] = name
            call.waiting_for = call.waiting_for and name

    def _on_batch(self, server, packet, names, arguments, reply):
        """A copy that is answered from its receipt, or turned away, writes nothing else."""
        if b"state" not in server.keyspace.fields.get(key_for(names[0]), ()):
            self._history.note(names[0], server, "batch", packet.process, arguments[1], "is a copy")
            return
        senders = self._truth.batches[arguments[0], arguments[1]]
        for step in applied_steps(server, names, arguments, reply, senders):
            for part in step.parts:
                asked = (step.verb, step.call or packet.process, part.amount, "per", part.per)
                told = ("->", ("no", "granted", "placed")[step.status], part.delay)
                self._history.note(part.name, server, "batch", arguments[1], *asked, *told)
            self._checks.rate_step(step)


def _changes(keyspace, name):
    key = key_for(name)
    if key not in keyspace.before:
        return {}
    before, (after, expiry) = keyspace.before[key], keyspace.data.get(key, (None, None))
    if name in FOREIGN:
        old, new = records.in_value(name, before, expiry), records.in_value(name, after, expiry)
        return {id: (old.get(id), new.get(id)) for id in old | new}
    changes, before, after = {}, before or {}, after or {}
    for field in keyspace.fields.get(key, ()):
        if records.is_claim(field):
            old, new = records.decode(before.get(field)), records.decode(after.get(field))
            if old != new:
                changes[field] = (old, new)
    return changes


def _tag(reply):
    if isinstance(reply, Exception):
        return type(reply).__name__
    return reply[0] if reply and isinstance(reply[0], bytes) else ""


def _summary(change):
    id, (old, new) = change
    return f"[{id.decode()} {old.status if old else '-'}>{new.status if new else '-'}]"
