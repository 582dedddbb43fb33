"""Fenced writes, as the server's log shows them. A reading is the time, and the log's entries."""

from tests.torture.history import ACCEPTED, PERMIT, REFUSED, conflicting


def survival(grants, readings, rollbacks):
    """A confirmed write is in every later reading, unless a server went back to before it."""
    owed = [(hold, each) for hold in grants for each in hold.writes if each.outcome == ACCEPTED]
    for read_at, entries in readings:
        present, still_owed = set(entries), []
        for hold, write in owed:
            if write.answered > read_at or write.entry in present:
                still_owed.append((hold, write))
            elif not any(
                each.kept < write.answered
                and write.sent < each.crashed < read_at
                and each.touches(hold)
                for each in rollbacks
            ):
                yield f"dropped write: {write.entry.decode()} of {hold}"
        owed = still_owed


def log_order(grants, readings):
    """No write is applied twice, after it was refused, or after one that superseded it."""
    known = {each.entry: (hold, each) for hold in grants for each in hold.writes}
    complaints = {}  # By entry, as many readings show the same one.
    for _, entries in readings:
        seen, newest = set(), {}  # The latter by name and kind.
        for entry in entries:
            hold, write = known[entry]
            kinds = newest.setdefault(hold.name, {})
            if write.outcome == REFUSED:
                complaints[entry] = f"refused write: {entry.decode()} was applied"
            elif entry in seen or hold.entry("second") in seen:
                complaints[entry] = f"late write: {entry.decode()} came after its successor: {hold}"
            elif hold.kind != PERMIT and any(
                each.token > hold.token and conflicting([hold, each]) for each in kinds.values()
            ):
                complaints[entry] = f"stale write: {entry.decode()} came after a later holder's"
            seen.add(entry)
            kinds[hold.kind] = max(hold, kinds.get(hold.kind, hold), key=lambda each: each.token)
    return complaints.values()
