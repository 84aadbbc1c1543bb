"""Decides whether attempts may be added to a run file, and stops a run whose agent or suite is edited."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from stategrade.agents.inputs.digests import OWN, Differences, compare, variables_in
from stategrade.agents.inputs.log import InputLog
from stategrade.agents.inputs.suite_watch import SuiteWatch
from stategrade.agents.inputs.watching import Watch
from stategrade.core.errors import BadInput
from stategrade.core.masking import masked
from stategrade.core.phrases import some
from stategrade.core.protocols import Suite
from stategrade.results.store.records import RunInfo
from stategrade.results.store.writer import RunWriter, writing
from stategrade.runner.options import RunOptions
from stategrade.runner.start import can_be_graded

_DIGEST = re.compile(r'"?[0-9a-f]{16}"?')
_MOST_LISTED = 10
_UNRECORDED = {"unknown an earlier release made some attempts, and did not record the agent's files": ""}


def checked_run(
    writer: RunWriter,
    info: RunInfo,
    suite: Suite,
    options: RunOptions,
    watch: Watch | None,
    suite_watch: SuiteWatch | None,
) -> RunInfo:
    """Return the run with its agent's and suite's inputs. Raises `BadInput` if the file holds another run, or may."""
    inputs, found, earlier = None, Differences(), writer.stored_info()
    now = masked(info)  # as the earlier one is
    if suite_watch is not None:
        if watch is not None:
            watch.log.peers = list(suite_watch.logs.values())
            for log in watch.log.peers:
                log.peers = [other for other in _logs_of(watch, suite_watch) if other is not log]
        suite_watch.catch_up()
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
                    loaded = watch.loaded(earlier.agent_inputs)
                    found, today = compare(earlier.agent_inputs, loaded, watch.log.folder, watch.environment)
                watch.log.expect(today)
                inputs = watch.log.inputs | today
            found.doubts += _moved_models(earlier, now)
            for of_part in suite_watch.differences(earlier.suite_inputs or {}).values() if suite_watch else ():
                found.changes += of_part.changes
                found.doubts += of_part.doubts
        if changes := [*_differences(writer, earlier, now, suite), *found.changes]:
            raise BadInput(
                f"{writer.path} holds another run, so it cannot be resumed; choose another --out.{_listed(changes)}"
            )
        if found.doubts and not options.resume:
            raise BadInput(
                f"{writer.path}: stategrade cannot tell that the same agent, models and suite made its attempts. "
                f"If they did, add --resume; if not, choose another --out.{_listed(found.doubts)}"
            )
    if watch is not None and inputs is not None:
        inputs |= variables_in(inputs, watch.log.folder, watch.environment)
    return replace(info, agent_inputs=inputs, suite_inputs=suite_watch.inputs if suite_watch else None)


class EditGuard:
    """Stores the inputs that attempts use, before their results."""

    def __init__(self, writer: RunWriter, watch: Watch | None, suite_watch: SuiteWatch | None) -> None:
        self._writer, self._watch, self._suite_watch = writer, watch, suite_watch
        self._stored: Mapping[str, str] = {}
        self._stored_of_suite = suite_watch.inputs if suite_watch else {}

    def before_save(self) -> None:
        """Raises `BadInput` once an attempt has used an edited file, so that it is not saved."""
        if self._suite_watch is not None:
            self._suite_watch.catch_up()
        if self._watch is not None:
            self._watch.note_attempt()
        for log in _logs_of(self._watch, self._suite_watch):
            if log.edited:
                raise BadInput(
                    f"{log.owner}'s file {some(sorted(set(log.edited)))} changed during the run, so it was stopped. "
                    "The attempts from before are saved: undo the edit to resume, or choose another --out. If another "
                    "program writes that file as data, keep it in a folder named cache or logs."
                )
        self._store()

    def finish(self) -> None:
        if self._suite_watch is not None:
            self._suite_watch.note_end()
        if self._watch is not None:
            self._watch.note_end()
        with suppress(BadInput):  # on a full disk, the run's own error matters more
            self._store()
            if self._watch is not None:
                _update_earlier_runs(self._watch)
                self._watch.runs.append(self._writer.path)

    def _store(self) -> None:
        if self._watch is not None:
            self._store_agent(self._watch)
        if self._suite_watch is not None and (inputs := self._suite_watch.inputs) != self._stored_of_suite:
            self._writer.describe(replace(self._writer.info(), suite_inputs=inputs), [], {})
            self._stored_of_suite = inputs

    def _store_agent(self, watch: Watch) -> None:
        if (inputs := watch.log.inputs) != self._stored:
            info = self._writer.info()
            known = info.agent_inputs or {}
            added = {key: value for key, value in inputs.items() if key not in known}
            own = {key: value for key, value in inputs.items() if value == OWN or key.startswith("rewritten ")}
            own |= {
                key: f"{known[key].split()[0]} {inputs[key].split()[-1]}" for key in known if " " in inputs.get(key, "")
            }
            merged = variables_in(added, watch.log.folder, watch.environment) | known | added | own
            if merged != known:
                self._writer.describe(replace(info, agent_inputs=merged), [], {})
            self._stored = dict(inputs)


def _logs_of(watch: Watch | None, suite_watch: SuiteWatch | None) -> list[InputLog]:
    return [*([watch.log] if watch else ()), *(suite_watch.logs.values() if suite_watch else ())]


def _update_earlier_runs(watch: Watch) -> None:
    """Tell an experiment's earlier runs how the later ones have left the files that the agent rewrites."""
    if rewritten := {key: value for key, value in watch.log.inputs.items() if key.startswith("rewritten ")}:
        for path in watch.runs:
            with writing(path) as writer:
                info = writer.info()
                writer.describe(replace(info, agent_inputs=(info.agent_inputs or {}) | rewritten), [], {})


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
    causes = list(dict.fromkeys(causes))
    more = [f"and {len(causes) - _MOST_LISTED:,} more"] * (len(causes) > _MOST_LISTED)
    return "".join(f"\n  - {cause}" for cause in (*causes[:_MOST_LISTED], *more))
