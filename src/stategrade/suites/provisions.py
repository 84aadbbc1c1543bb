"""What a suite.yaml gives faults and safeguards to work with."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from stategrade.core.errors import Fault
from stategrade.core.events import Event
from stategrade.core.protocols import Sandbox
from stategrade.sandbox.attempt import AttemptSandbox
from stategrade.sandbox.database import Database
from stategrade.suites.checks import evidence_of, run_check


@dataclass(frozen=True)
class SuiteInvariants:
    """The checks of every task. A task's own say what is expected of it, so they are not among them."""

    names: Sequence[str]

    async def broken(self, task: str, sandbox: Sandbox, events: Sequence[Event]) -> dict[str, str]:
        assert isinstance(sandbox, AttemptSandbox)
        changes = await sandbox.changes()

        async def run_checks(db: Database) -> dict[str, str]:
            evidence = evidence_of(task, db, changes, events)
            found = {}
            for name in self.names:
                with suppress(Fault):  # one that trips over half-done work is left to the verdict
                    if not (check := await run_check(name, sandbox.checks[name], evidence)).passed:
                        found[name] = check.detail
            return found

        return await sandbox.read(run_checks)
