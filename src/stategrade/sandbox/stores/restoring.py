"""Define what a copy must offer so that one process can use it for attempt after attempt."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Protocol, runtime_checkable

from stategrade.core.changes import Row
from stategrade.sandbox.stores.base import DatabaseInstance, StartRows

Restore = Callable[[], DatabaseInstance]

OPEN_TRANSACTION = "it had a transaction open after an attempt"


class CannotRestore(Exception):
    """A copy cannot be put back exactly as it was. The message says why, and calls its process "it"."""


@runtime_checkable
class Restorable(Protocol):
    """This is a copy that can be put back in place, so that its address and all connections to it stay valid."""

    def save_state(self, stack: ExitStack) -> Restore:
        """Return a function that restores today's rows and counters, and returns the instance to use from then on.

        It works until `stack` closes. Both raise `CannotRestore`, after which the copy must be dropped. A restore
        must do so if another connection could still commit an earlier write, or reads an earlier snapshot.
        """

    def insert_start_rows(self, start: StartRows) -> list[tuple[str, Row]]:
        """Insert a task's start rows. Return them as they were stored, each with its table."""


def require_restorable(database: DatabaseInstance) -> Restorable:
    if not isinstance(database, Restorable):
        raise CannotRestore("its kind of database cannot be restored in place")
    return database
