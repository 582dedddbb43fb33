"""Finds the `Owner` of the calling code."""

from redlock_py.core.identity import current_context, current_runner, forget_pool
from redlock_py.core.state import Owner
from redlock_py.runtime import forks

_owners: dict[tuple[int, int], Owner] = {}


def current_owner(acting: bool = True) -> Owner:
    """With `acting=False`, the calling code's own identity, whoever it may be acting as."""
    forks.notice()
    context, runner = current_context(), current_runner()
    owner = _owners.get((id(context), id(runner))) or _new_owner(context, runner)
    return (acting and owner.acting_as) or owner


def _new_owner(context: object, runner: object) -> Owner:
    key, owners = (id(context), id(runner)), _owners

    def forget(_: object) -> None:
        if (owner := owners.pop(key, None)) and owner.thread_alive:
            owner.transient = True

    owner = owners[key] = Owner(context, runner, forget)
    return owner


def forget_all() -> None:
    """In a forked child, everybody is somebody new."""
    _owners.clear()
    forget_pool()
