"""Decides whether attempts may be added to a run file, and stops a run whose agent is edited."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from stategrade.agents.inputs.record import OWN, Differences, compare, variables_in
from stategrade.agents.inputs.watching import Watch
from stategrade.core.errors import BadInput
from stategrade.core.masking import masked
from stategrade.core.phrases import some
from stategrade.core.protocols import Suite
from stategrade.runner.options import RunOptions
from stategrade.runner.start import can_be_graded
from stategrade.store.records import RunInfo
from stategrade.store.writer import RunWriter

_DIGEST = re.compile(r'"?[0-9a-f]{16}"?')
_MOST_LISTED = 10
_UNRECORDED = {"unknown an earlier release made some attempts, and did not record the agent's files": ""}


def checked_inputs(
    writer: RunWriter, now: RunInfo, suite: Suite, options: RunOptions, watch: Watch | None
) -> dict[str, str] | None:
    """Return the agent's inputs to store. Raises `BadInput` if the file holds another run, or may."""
    inputs, found, earlier = None, Differences(), writer.stored_info()
    now = masked(now)  # as the earlier one is
    if watch is not None:
        if options.ray is not None:
            watch.log.doubt("the agent runs on a cluster, whose files cannot be seen")
        watch.note_start()
        inputs = dict(watch.log.inputs)
    if earlier is not None and earlier.imported_from:
        raise BadInput(f"{writer.path} holds imported results, which cannot be resumed; choose another --out")
    if earlier is not None:
        # Errors are made again, so a file with nothing else has no attempt to pass off.
        if any(map(can_be_graded, writer.attempts(transcripts=False))):
            if watch is not None and earlier.agent == now.agent:
                if earlier.agent_inputs is None:
                    found, today = compare(_UNRECORDED, {}, "", {})
                else:
                    found, today = compare(earlier.agent_inputs, watch.log.inputs, watch.log.folder, watch.environment)
                watch.log.expect(today)
                inputs = watch.log.inputs | today
            found.doubts += _moved_models(earlier, now)
        if changes := [*_differences(writer, earlier, now, suite), *found.changes]:
            raise BadInput(
                f"{writer.path} holds another run, so it cannot be resumed; choose another --out.{_listed(changes)}"
            )
        if found.doubts and not options.resume:
            raise BadInput(
                f"{writer.path}: stategrade cannot tell that the same agent and models made its attempts. "
                f"If they did, add --resume; if not, choose another --out.{_listed(found.doubts)}"
            )
    return (
        inputs
        if watch is None or inputs is None
        else inputs | variables_in(inputs, watch.log.folder, watch.environment)
    )


class EditGuard:
    """Stores the inputs that attempts use, before their results."""

    def __init__(self, writer: RunWriter, watch: Watch | None) -> None:
        self._writer, self._watch = writer, watch
        self._stored: Mapping[str, str] = {}

    def before_save(self) -> None:
        """Raises `BadInput` once an attempt has used an edited file, so that it is not saved."""
        if self._watch is None:
            return
        self._watch.note_attempt()
        if edited := self._watch.log.edited:
            raise BadInput(
                f"the agent's file {some(sorted(set(edited)))} changed during the run, so it was stopped. The attempts "
                "from before are saved: undo the edit to resume, or choose another --out. If another program writes "
                "that file as data, keep it in a folder named cache or logs."
            )
        self._store(self._watch)

    def finish(self) -> None:
        if self._watch is not None:
            self._watch.note_end()
            with suppress(BadInput):  # on a full disk, the run's own error matters more
                self._store(self._watch)

    def _store(self, watch: Watch) -> None:
        if (inputs := watch.log.inputs) != self._stored:
            info = self._writer.info()
            known = info.agent_inputs or {}
            added = {key: value for key, value in inputs.items() if key not in known}
            own = {key: value for key, value in inputs.items() if value == OWN}
            own |= {
                key: f"{known[key].split()[0]} {inputs[key].split()[-1]}" for key in known if " " in inputs.get(key, "")
            }
            merged = variables_in(added, watch.log.folder, watch.environment) | known | added | own
            if merged != known:
                self._writer.describe(replace(info, agent_inputs=merged), [], {})
            self._stored = dict(inputs)


def _differences(writer: RunWriter, earlier: RunInfo, now: RunInfo, suite: Suite) -> Iterator[str]:
    if earlier.suite != now.suite and any(
        earlier.identity.get(k) != v for k, v in now.identity.items() if "suite" in k
    ):
        yield f"the suite was {earlier.suite}, and is now {now.suite}"
    for name in earlier.identity | now.identity:
        was, current = earlier.identity.get(name, "not set"), now.identity.get(name, "not set")
        if was != current:
            subject = name if "." in name or name.startswith("-") else f"the {name}"
            opaque = _DIGEST.fullmatch(was) or _DIGEST.fullmatch(current)
            yield f"{subject} changed" if opaque else f"{subject} was {was}, and is now {current}"
    tasks, ids = {task.id: task for task in suite.tasks}, {task for task, _ in writer.statuses()}
    attempted = [task for task in writer.tasks() if task.id in ids]
    if gone := [task.id for task in attempted if task.id not in tasks]:
        yield f"the suite no longer has {some(gone)}"
    if changed := [task.id for task in attempted if task.id in tasks and tasks[task.id].digest != task.digest]:
        yield f"the suite's task changed: {some(changed)}"


def _moved_models(earlier: RunInfo, now: RunInfo) -> Iterator[str]:
    for role, settings in now.settings.items():
        if role in earlier.settings and (url := earlier.settings[role].get("base_url")) != settings.get("base_url"):
            yield f"the {role}'s model was served at {url or 'its provider'} before"


def _listed(causes: list[str]) -> str:
    more = [f"and {len(causes) - _MOST_LISTED:,} more"] * (len(causes) > _MOST_LISTED)
    return "".join(f"\n  - {cause}" for cause in (*causes[:_MOST_LISTED], *more))
