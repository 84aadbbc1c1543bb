"""Decide whether a run file may be resumed, and stop a run whose agent or suite is edited while it runs.

The *inputs* of an agent or a suite are the files and environment variables that it uses. They are stored as digests.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from stategrade.agents.inputs.agent_tracker import AgentInputTracker
from stategrade.agents.inputs.digests import WRITTEN_BY_RUN, Differences, compare_inputs, digest_used_variables
from stategrade.agents.inputs.log import InputLog
from stategrade.agents.inputs.suite_tracker import SuiteInputTracker
from stategrade.core.errors import BadInput
from stategrade.core.formatting import format_names
from stategrade.core.masking import mask_value
from stategrade.core.protocols import Suite
from stategrade.results.store.records import RunInfo
from stategrade.results.store.writer import RunWriter, open_writer
from stategrade.runner.options import RunOptions
from stategrade.runner.outcome import can_be_graded

_DIGEST = re.compile(r'"?[0-9a-f]{16}"?')
_MAX_LISTED = 10
_UNRECORDED_INPUTS = {"unknown an earlier release made some attempts, and did not record the agent's files": ""}


def check_resumable(
    writer: RunWriter,
    info: RunInfo,
    suite: Suite,
    options: RunOptions,
    agent_watch: AgentInputTracker | None,
    suite_watch: SuiteInputTracker | None,
) -> RunInfo:
    """Raise `BadInput` unless the file is new or holds the same run. Return `info` with the inputs added.

    A certain difference is always refused. If the two runs only may differ, `--resume` lets the user confirm that they
    do not.
    """
    earlier = writer.stored_info()
    inputs = _read_current_inputs(options, agent_watch, suite_watch)
    if earlier is not None:
        if earlier.imported_from:
            raise BadInput(f"{writer.path} holds imported results, which cannot be resumed; choose another --out")
        current = mask_value(info)  # The stored description is masked too.
        found = Differences()
        # Interrupted attempts are made again. If the file holds only those, changed inputs affect no result.
        if any(map(can_be_graded, writer.attempts(transcripts=False))):
            if agent_watch is not None and earlier.unlabelled_agent == current.unlabelled_agent:
                found, inputs = _compare_agent_inputs(earlier, agent_watch)
            found.doubts += _find_moved_models(earlier, current)
            if suite_watch is not None:
                for part in suite_watch.compare_with(earlier.suite_inputs or {}).values():
                    found.changes += part.changes
                    found.doubts += part.doubts
        if changes := [*_find_differences(writer, earlier, current, suite), *found.changes]:
            raise BadInput(
                f"{writer.path} holds another run, so it cannot be resumed; choose another --out."
                + _format_list(changes)
            )
        if found.doubts and not options.resume:
            raise BadInput(
                f"{writer.path}: stategrade cannot tell that the same agent, models and suite made its attempts. "
                f"If they did, add --resume; if not, choose another --out.{_format_list(found.doubts)}"
            )
    if agent_watch is not None and inputs is not None:
        inputs |= digest_used_variables(inputs, agent_watch.log.folder, agent_watch.environment)
    return replace(info, agent_inputs=inputs, suite_inputs=suite_watch.inputs if suite_watch else None)


def _read_current_inputs(
    options: RunOptions, agent_watch: AgentInputTracker | None, suite_watch: SuiteInputTracker | None
) -> dict[str, str] | None:
    """Bring both watchers up to date. Return the agent's inputs so far, or None if the agent is not watched."""
    if suite_watch is not None:
        if agent_watch is not None:
            # Link the logs, so that a file which the agent writes is not taken for an edit of the suite, or vice versa.
            logs = _collect_logs(agent_watch, suite_watch)
            for log in logs:
                log.peers = [other for other in logs if other is not log]
        suite_watch.update()
    if agent_watch is None:
        return None
    if options.ray is not None:
        agent_watch.log.add_doubt("the agent runs on a cluster, whose files cannot be seen")
    agent_watch.note_start()
    return dict(agent_watch.log.inputs)


def _compare_agent_inputs(earlier: RunInfo, agent_watch: AgentInputTracker) -> tuple[Differences, dict[str, str]]:
    """Return how the agent's inputs differ from the stored ones, and the inputs to store from now on."""
    if earlier.agent_inputs is None:
        found, current = compare_inputs(_UNRECORDED_INPUTS, {}, "", {})
    else:
        loaded = agent_watch.current_inputs(earlier.agent_inputs)
        found, current = compare_inputs(earlier.agent_inputs, loaded, agent_watch.log.folder, agent_watch.environment)
    agent_watch.log.expect(current)
    return found, agent_watch.log.inputs | current


class EditGuard:
    """This stores the inputs that attempts use before their results are saved, and stops the run after an edit."""

    def __init__(
        self, writer: RunWriter, agent_watch: AgentInputTracker | None, suite_watch: SuiteInputTracker | None
    ) -> None:
        self._writer = writer
        self._agent_watch = agent_watch
        self._suite_watch = suite_watch
        self._stored_agent_inputs: Mapping[str, str] = {}
        self._stored_suite_inputs = suite_watch.inputs if suite_watch else {}

    def before_save(self) -> None:
        """Raise `BadInput` if an attempt has used an edited file, so that the attempt is not saved."""
        if self._suite_watch is not None:
            self._suite_watch.update()
        if self._agent_watch is not None:
            self._agent_watch.note_attempt()
        for log in _collect_logs(self._agent_watch, self._suite_watch):
            if log.edited:
                raise BadInput(
                    f"{log.owner}'s file {format_names(sorted(set(log.edited)))} changed during the run, "
                    f"so it was stopped. "
                    "The attempts from before are saved: undo the edit to resume, or choose another --out. If another "
                    "program writes that file as data, keep it in a folder named cache or logs."
                )
        self._store_inputs()

    def finish(self) -> None:
        """Store the inputs as the run leaves them."""
        if self._suite_watch is not None:
            self._suite_watch.note_end()
        if self._agent_watch is not None:
            self._agent_watch.note_end()
        with suppress(BadInput):  # If the disk is full, the run's own error matters more.
            self._store_inputs()
            if self._agent_watch is not None:
                _update_earlier_runs(self._agent_watch)
                self._agent_watch.runs.append(self._writer.path)

    def _store_inputs(self) -> None:
        if self._agent_watch is not None:
            self._store_agent_inputs(self._agent_watch)
        if self._suite_watch is not None and (inputs := self._suite_watch.inputs) != self._stored_suite_inputs:
            self._writer.save_description(replace(self._writer.info(), suite_inputs=inputs), [], {})
            self._stored_suite_inputs = inputs

    def _store_agent_inputs(self, agent_watch: AgentInputTracker) -> None:
        inputs = agent_watch.log.inputs
        if inputs == self._stored_agent_inputs:
            return
        info = self._writer.info()
        known = info.agent_inputs or {}
        added = {key: value for key, value in inputs.items() if key not in known}
        # An input keeps its first digest, unless the agent itself changes it.
        updated = {
            key: value for key, value in inputs.items() if value == WRITTEN_BY_RUN or key.startswith("rewritten ")
        }
        for key in known:
            if " " in inputs.get(key, ""):  # A pair of digests: keep the first, and take the latest.
                updated[key] = f"{known[key].split()[0]} {inputs[key].split()[-1]}"
        merged = digest_used_variables(added, agent_watch.log.folder, agent_watch.environment) | known | added | updated
        if merged != known:
            self._writer.save_description(replace(info, agent_inputs=merged), [], {})
        self._stored_agent_inputs = dict(inputs)


def _collect_logs(agent_watch: AgentInputTracker | None, suite_watch: SuiteInputTracker | None) -> list[InputLog]:
    return [*([agent_watch.log] if agent_watch else ()), *(suite_watch.logs.values() if suite_watch else ())]


def _update_earlier_runs(agent_watch: AgentInputTracker) -> None:
    """Store the latest digests of the files that the agent rewrites in an experiment's earlier runs."""
    if rewritten := {key: value for key, value in agent_watch.log.inputs.items() if key.startswith("rewritten ")}:
        for path in agent_watch.runs:
            with open_writer(path) as writer:
                info = writer.info()
                writer.save_description(replace(info, agent_inputs=(info.agent_inputs or {}) | rewritten), [], {})


def _find_differences(writer: RunWriter, earlier: RunInfo, now: RunInfo, suite: Suite) -> Iterator[str]:
    """Describe each difference between the stored run and the current one, other than their inputs."""
    suite_differs = any(earlier.identity.get(name) != value for name, value in now.identity.items() if "suite" in name)
    if earlier.suite != now.suite and suite_differs:
        yield f"the suite was {earlier.suite}, and is now {now.suite}"
    if earlier.agent_spec and now.agent_spec and earlier.agent != now.agent:
        yield f"--label was {earlier.agent}, and is now {now.agent}"
    for name in earlier.identity | now.identity:
        was, current = earlier.identity.get(name, "not set"), now.identity.get(name, "not set")
        if was != current:
            label = name if "." in name or name.startswith("-") else f"the {name}"
            is_digest = _DIGEST.fullmatch(was) or _DIGEST.fullmatch(current)
            yield f"{label} changed" if is_digest else f"{label} was {was}, and is now {current}"
    tasks = {task.id: task for task in suite.tasks}
    attempted_ids = {task for task, _ in writer.statuses()}
    attempted = [task for task in writer.tasks() if task.id in attempted_ids]
    drafts = {task.id for task in suite.drafts}
    if left_out := [task.id for task in attempted if task.id in drafts]:
        yield f"--drafts was given, for {format_names(left_out)}"
    if gone := [task.id for task in attempted if task.id not in tasks and task.id not in drafts]:
        yield f"the suite no longer has {format_names(gone)}"
    if changed := [task.id for task in attempted if task.id in tasks and tasks[task.id].digest != task.digest]:
        yield f"the suite's task changed: {format_names(changed)}"


def _find_moved_models(earlier: RunInfo, now: RunInfo) -> Iterator[str]:
    """Describe each model whose URL has changed. The same name at another URL may be another model."""
    for role, settings in now.settings.items():
        if role in earlier.settings and (url := earlier.settings[role].get("base_url")) != settings.get("base_url"):
            yield f"the {role}'s model was served at {url or 'its provider'} before"


def _format_list(causes: list[str]) -> str:
    causes = list(dict.fromkeys(causes))
    if len(causes) > _MAX_LISTED:
        causes = [*causes[:_MAX_LISTED], f"and {len(causes) - _MAX_LISTED:,} more"]
    return "".join(f"\n  - {cause}" for cause in causes)
