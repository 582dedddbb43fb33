"""Sorts what redis-py raises into what may pass, what will not, and redirections."""

import re
import ssl

import redis

from redlock_py.errors import LockError, Outage, Stalled, Unavailable, UnexpectedReply, UnsafeServer
from redlock_py.transport import compat
from redlock_py.transport.settings import Address, HostPort


class TimedOut(Stalled):
    """The server did not answer in time."""


class Deposed(Outage):
    """The server is no longer the primary, though it may not know that yet."""


class WrongCertificate(Outage):
    """The server's certificate is trusted, but is for other names."""


class MissingScript(Outage):
    """The server has forgotten a script, so the request did not run."""


class SlotMigrating(Outage):
    """A request has several keys, and their slot is on its way to another node."""


class CrossSlot(Outage):
    """A script's keys are in several slots, so the server is sharded. Later ones keep to one."""


class JustRestarted(Unavailable):
    """A request that may grant a lock was not sent, and will not be before `until`."""

    until: float


class Redirect(Outage):
    """A cluster node points to another: for good (MOVED), or for one request (ASK)."""

    place: HostPort
    permanent: bool


_PASSING = r"\b(BUSY|CLUSTERDOWN|MASTERDOWN|MISCONF|NOREPLICAS|OOM|TRYAGAIN|UNBLOCKED)\b"
_DENIED = r"\bNOPERM\b|ACL failure|no permissions|can't (run this command|access|publish)"
_LACKING = r"(?i)unknown (redis |sub)?command|unsupported|not (allowed|supported)|is disabled"
_NAME_MISMATCHES = (62, 64)  # OpenSSL's codes, for a host name and an IP address.


def _text(error: BaseException) -> str:
    # An "unknown command" reply quotes the arguments, and those of AUTH are secret.
    return re.split(r", with args| script: (?:[0-9a-f]{40}|on @)", str(error))[0].strip()


def from_failure(error: Exception, address: Address) -> LockError:
    """What a connection's failure means."""
    if isinstance(error, TimeoutError | redis.TimeoutError):
        return TimedOut(f"{address} did not answer in time")
    if isinstance(error, redis.AuthenticationError):
        return Unavailable(f"{address} refused the user name or password: {_text(error)}")
    if isinstance(error, redis.ResponseError):
        reply = from_reply(error, address)
        if isinstance(reply, Outage):
            return reply
        return Unavailable(f"{address} refused the connection: {_text(error)}")
    kind = Stalled if isinstance(error, redis.BusyLoadingError) else Outage
    cause = error.__context__
    if isinstance(cause, ssl.SSLCertVerificationError) and cause.verify_code in _NAME_MISMATCHES:
        kind = WrongCertificate
    return kind(f"cannot reach {address}: {_text(error) or type(error).__name__}")


def from_reply(error: Exception, address: Address) -> LockError:
    """What an error reply means."""
    text = f"{compat.error_code(error)} {_text(error)}".strip()
    if text.startswith("NOSCRIPT"):
        return MissingScript(f"{address} keeps forgetting its scripts")
    if moved := re.fullmatch(r"(MOVED|ASK) \d+ (.*):(\d+)", text):
        redirect = Redirect(f"{address} is handing this name to another node")
        redirect.place = (moved[2].strip("?") or address.place[0], int(moved[3]))
        redirect.permanent = moved[1] == "MOVED"
        return redirect
    if re.search(r"\bREADONLY\b|WAIT cannot be used with (replica|slave)", text):
        return Deposed(f"{address} is now a read-only replica")
    if re.search(r"\bCROSSSLOT\b", text):
        return CrossSlot(f"{address} is sharded, and a script's keys are not in one slot")
    if re.search(r"\bWRONGTYPE\b", text):
        return LockError("its key holds another type of value, left intact: use another name")
    if unknown := re.search(r"\bLOCKFORMAT (.*)", text):
        return LockError(unknown[1])
    if re.search(_PASSING, text):
        kind = SlotMigrating if "TRYAGAIN" in text else Stalled
        return kind(f"{address} cannot serve requests just now: {text}")
    if re.search(_DENIED, text):
        return UnsafeServer(f"{address} refused a command that locks need; check the ACL: {text}")
    if re.search(_LACKING, text):
        return UnsafeServer(f"{address} lacks a command that locks need: {text}")
    if re.search(r"user_script|Error running script", text):
        advice = "if its key was edited, force_release mends it"
        return UnexpectedReply(f"a script failed at {address} ({advice}): {text}")
    return UnexpectedReply(f"{address} answered with an error: {text}")
