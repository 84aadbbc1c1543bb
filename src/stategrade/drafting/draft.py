"""Draft tasks from logs: replay each conversation, keep a few of each kind, audit those and write them."""

import asyncio
import sqlite3
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from stategrade.core.errors import BadInput
from stategrade.core.io.temporary import temporary_folder
from stategrade.core.io.text import digest
from stategrade.core.io.yaml_files import YamlDocument
from stategrade.core.protocols import Suite
from stategrade.core.secrets import mask
from stategrade.core.task import Task
from stategrade.drafting.candidate import Candidate
from stategrade.drafting.logs.reading import Conversation, Logged, read_logs
from stategrade.drafting.pool import CandidatePool
from stategrade.drafting.replay import Reason, Replayer, Unusable
from stategrade.drafting.review import Reviewed, review_candidates
from stategrade.drafting.tally import End, Outcome, Tally
from stategrade.drafting.task_file import (
    UNFINISHED_SUFFIX,
    find_drafted_names,
    format_header,
    write_new,
)
from stategrade.suites.python_data import PythonDocument
from stategrade.suites.runtime import FolderRuntime
from stategrade.suites.tasks import TaskRules

MOST_SHOWN = 30  # of the groups, the conflicts and each kind of problem
_MOST_ENDS = 4  # shown for one conflict
_BATCH = 32  # conversations that are replayed at once
_REMEMBERED = 2_000  # outcomes, so that a conversation that is logged again is not replayed again
_MAX_LINE = 200  # characters


@dataclass(frozen=True, slots=True)
class Group:
    kind: str
    conversations: int
    drafts: list[str]  # their ids, also of those from an earlier run


@dataclass
class Drafting:
    """Holds the result of `draft_tasks`."""

    folder: Path
    is_in_suite: bool  # the suite reads its tasks from there
    read: int = 0  # conversations
    written: list[Path] = field(default_factory=list)
    existing: int = 0  # drafts that an earlier run wrote
    with_findings: list[str] = field(default_factory=list)  # the drafts in which the audit found something
    groups: list[Group] = field(default_factory=list)
    group_count: int = 0
    conflicts: list[list[End]] = field(default_factory=list)
    conflict_count: int = 0
    left_out: Counter[Reason] = field(default_factory=Counter)
    causes: dict[Reason, list[str]] = field(default_factory=lambda: defaultdict(list))  # the first few, with places
    renamed: dict[str, str] = field(default_factory=dict)
    is_full: bool = False  # `MAX_DRAFTS` was reached

    def leave_out(self, reason: Reason, cause: str) -> None:
        self.left_out[reason] += 1
        if len(self.causes[reason]) < MOST_SHOWN:
            self.causes[reason].append(mask(cause))


async def draft_tasks(
    suite: Suite,
    logs: Sequence[Path],
    out: Path | None,
    *,
    per_group: int | None = None,
    ignored: Sequence[str] = (),
    on_progress: Callable[[str, int, int], None] = lambda stage, done, total: None,
) -> Drafting:
    """Write drafts into `out`, or among the suite's tasks. Raise `BadInput` if no conversation can be read."""
    runtime = suite.runtime
    if suite.format is not None or not isinstance(runtime, FolderRuntime):
        raise BadInput(f"{suite.name}: draft writes task files, and only a suite with a suite.yaml has those")
    if suite.capabilities.gives_database_access:
        raise BadInput(f"{suite.name}: the logged calls need tools to replay them; name `tools`, `server` or `app`")
    if per_group is not None and per_group < 1:
        raise BadInput(f"--per-group must be 1 or more, not {per_group}")
    folder = out or runtime.tasks_path
    if folder.is_file() or (out is None and folder.suffix.lower() in (".yaml", ".yml")):
        raise BadInput(f"{folder}: each draft is a file of its own, and this is no folder; name one with --out")
    with temporary_folder() as temporary, closing(sqlite3.connect(temporary / "scratch.db")) as scratch:
        scratch.execute("pragma journal_mode = off")
        async with runtime.open_for_run([]):
            result = Drafting(folder, folder.resolve().is_relative_to(runtime.tasks_path.resolve()))
            drafter = _Drafter(suite, runtime, Tally(scratch), result, per_group, ignored)
            await drafter.read(read_logs(logs, scratch), on_progress)
            if not result.read:
                cause = next(iter(result.causes["unreadable"]), f"{logs[0]}: there is no conversation here")
                raise BadInput(cause)
            return await drafter.finish(on_progress)


class _Drafter:
    """Keeps the state of one command. It holds only the candidates that may still be written."""

    def __init__(
        self,
        suite: Suite,
        runtime: FolderRuntime,
        tally: Tally,
        result: Drafting,
        per_group: int | None,
        ignored: Sequence[str],
    ) -> None:
        self.result = result
        self._suite, self._runtime, self._tally, self._pool = suite, runtime, tally, CandidatePool(per_group)
        self._replayer = Replayer(runtime.build_context(), runtime.sandboxes, ignored)
        self._tasks = {task.id: task for task in suite.with_drafts().tasks}
        self._by_request = defaultdict[str, list[Task]](list)
        for task in suite.tasks:
            if runtime.rules[task.id].start:
                self._by_request[task.request.strip()].append(task)
        blank = PythonDocument(runtime.tasks_path, {"request": "…", "expect": []}, "a draft")
        self._blank = runtime.reader.read_task(blank, (), blank.data, "")
        self._earlier = find_drafted_names({result.folder, runtime.tasks_path})
        self._outcomes: OrderedDict[str, Outcome | Unusable] = OrderedDict()

    async def read(self, logged: Iterator[Logged], on_progress: Callable[[str, int, int], None]) -> None:
        # Only other processes make a replay wait, and a sandbox in this one gains nothing from company.
        sandboxes = self._runtime.sandboxes
        size = _BATCH if sandboxes.store.is_blocking or sandboxes.servers or sandboxes.services else 1
        while batch := list(islice(logged, size)):
            conversations = [(digest(repr(replace(c, place=""))), c) for c in batch if isinstance(c, Conversation)]
            for problem in batch:
                if isinstance(problem, BadInput):
                    self.result.leave_out("unreadable", str(problem))
            new = {key: c for key, c in reversed(conversations) if key not in self._outcomes}
            jobs = {key: asyncio.create_task(self._examine(conversation)) for key, conversation in new.items()}
            try:
                for key, conversation in conversations:
                    if key not in self._outcomes:
                        self._outcomes[key] = self._keep(await jobs[key])
                    self._count(conversation.place, self._outcomes[key])
            finally:
                for job in jobs.values():
                    job.cancel()
                await asyncio.gather(*jobs.values(), return_exceptions=True)
            while len(self._outcomes) > _REMEMBERED:
                self._outcomes.popitem(last=False)
            on_progress("replaying", self.result.read, self.result.read)

    async def finish(self, on_progress: Callable[[str, int, int], None]) -> Drafting:
        """Audit the candidates and write them. A group's next candidates take the places of those that fail."""
        result, drafts = self.result, defaultdict[str, list[str]](list)
        waiting = dict(self._pool.list_groups())
        for kind, (first, *_) in waiting.items():
            drafts[kind] = sorted(name for name in self._earlier if name.startswith(first.group_name))
        while due := [candidate for kind in waiting for candidate in self._take_due(waiting[kind], drafts[kind])]:
            for candidate, reviewed in await review_candidates(self._suite, self._runtime, due, on_progress):
                if isinstance(reviewed, str):
                    result.leave_out("no_task", f"{candidate.conversation.place}: {reviewed}")
                else:
                    drafts[candidate.kind].append(self._find_twin(reviewed) or self._write(candidate, reviewed))
        result.is_full = self._pool.is_full
        result.existing = sum(map(len, drafts.values())) - len(result.written)
        for kind, count in self._tally.list_groups():
            result.group_count += 1
            if len(result.groups) < MOST_SHOWN:
                result.groups.append(Group(kind, count, drafts[kind]))
        for ends in self._tally.list_conflicts():
            result.conflict_count += 1
            if len(result.conflicts) < MOST_SHOWN:
                result.conflicts.append(ends[:_MOST_ENDS])
        return result

    async def _examine(self, conversation: Conversation) -> Candidate | Unusable:
        """Replay a conversation from each start state that it may have met, until one agrees."""
        if conversation.status in ("failed", "error"):
            return Unusable("not_passed", "")
        problems = []
        for task, rules in self._list_starts(conversation):
            try:
                replay = await self._replayer.replay(conversation.events, rules)
                return Candidate(conversation, replay, self._replayer, task, rules)
            except Unusable as problem:
                problems.append(Unusable(problem.reason, str(problem)))  # without the frames, which hold the replay
        return problems[0]

    def _list_starts(self, conversation: Conversation) -> list[tuple[Task, TaskRules]]:
        """Return the suite's tasks whose own rows the conversation may have met, and then the shared start state."""
        request = next((e.text.strip() for e in conversation.events if e.type == "message" and e.role == "user"), "")
        named = self._tasks.get(conversation.task or "")
        tasks = [named] if named and named.request.strip() == request else self._by_request.get(request, [])
        return [*((task, self._runtime.rules[task.id]) for task in tasks), self._blank]

    def _keep(self, candidate: Candidate | Unusable) -> Outcome | Unusable:
        """Keep a candidate if its group has room, and return its outcome."""
        if isinstance(candidate, Unusable):
            return candidate
        self.result.renamed |= candidate.renamed if len(self.result.renamed) < MOST_SHOWN else {}
        self._pool.add(candidate)
        request, *changes = candidate.summarize(_MAX_LINE)
        return Outcome(candidate.kind, candidate.about, candidate.ask, candidate.expected.state, request, changes)

    def _count(self, place: str, outcome: Outcome | Unusable) -> None:
        self.result.read += 1
        if isinstance(outcome, Unusable):
            self.result.leave_out(outcome.reason, f"{place}: {outcome}".removesuffix(": "))
        else:
            self._tally.add(place, outcome)

    def _take_due(self, waiting: list[Candidate], drafts: Sequence[str]) -> list[Candidate]:
        """Remove and return the candidates that would fill up a group which has these drafts."""
        due: dict[str, Candidate] = {}
        for candidate in list(waiting):
            if candidate.name not in (*due, *drafts) and len(due) + len(drafts) < self._pool.find_limit(candidate):
                due[candidate.name] = candidate
                waiting.remove(candidate)
        return list(due.values())

    def _find_twin(self, reviewed: Reviewed) -> str | None:
        """Return the id of a task that is this draft, although it has lost the name and the comment of one."""
        data = YamlDocument(self.result.folder, text=reviewed.text).data
        for task in self._tasks.values():
            written = self._runtime.rules[task.id].written
            if all(written.get(key) == data.get(key) for key in ("request", "user", "start", "expect", "solution")):
                return task.id
        return None

    def _write(self, candidate: Candidate, reviewed: Reviewed) -> str:
        notes = list(reviewed.notes)
        for end in self._tally.list_other_ends(candidate.about, candidate.ask, candidate.expected.state)[:_MOST_ENDS]:
            changes = "; ".join(end.changes) or "no change"
            notes.insert(0, f'CONFLICT: at {_shorten(end.place)}, "{end.request}" ended with {changes}')
        path = self.result.folder / f"{candidate.name}{UNFINISHED_SUFFIX if reviewed.is_unfinished else '.yaml'}"
        write_new(path, format_header(candidate.name, _shorten(candidate.conversation.place), notes) + reviewed.text)
        self.result.written.append(path)
        if reviewed.has_findings:
            self.result.with_findings.append(candidate.name)
        return candidate.name


def _shorten(place: str) -> str:
    """Drop the log's folder from a place, since a task file is shared."""
    file, colon, rest = place.partition(":")
    return f"{Path(file).name}{colon}{rest}"
