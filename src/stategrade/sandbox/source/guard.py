"""Guard a suite's source database while users' code runs, and stop the run at the first write to it."""

from __future__ import annotations

import asyncio
import gc
import logging
import os
import re
import sqlite3
import threading
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import (
    AbstractContextManager,
    AsyncExitStack,
    ExitStack,
    asynccontextmanager,
    contextmanager,
    nullcontext,
    suppress,
)
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from stategrade.core.errors import BadInput, SourceWritten
from stategrade.core.io.config_files import (
    find_command_folders,
    find_config_files,
    is_dotenv,
    parse_assignments,
    read_config,
)
from stategrade.core.processes.supervisor import scratch_folder
from stategrade.core.protocols import DatabaseAddress
from stategrade.core.secrets import mask_url_password
from stategrade.sandbox.source import environment
from stategrade.sandbox.source.names import SourceNames
from stategrade.sandbox.source.ownership import RunProcesses, as_run_code, is_run_code
from stategrade.sandbox.source.shim import hooks

_COMMENT = re.compile(r"\s*(#|;|//)")


logger = logging.getLogger(__name__)

_POLL_INTERVAL = 0.05  # seconds


@dataclass
class SourceGuard:
    """This keeps a run from writing to the source, and raises `SourceWritten` if the run tries.

    It hides the source's address in the environment, makes the usual drivers' connections read-only, and watches for
    writes that get past both. Its blocks may nest, and the guard is active until the last one ends.
    """

    source: GuardedSource
    suite_folder: Path
    allowed: Collection[Path]  # the files that may name the source
    # Returns the folders of the processes that find the copy at the source's address. Their files may name it too.
    list_contained_folders: Callable[[SourceNames], Sequence[Path]] = lambda _: ()
    _open_blocks: int = 0
    _own_agents: int = 0
    _is_watching: bool = False
    _lock: threading.RLock = field(default_factory=threading.RLock)
    _stack: ExitStack = field(default_factory=ExitStack)
    _import_watch: ExitStack = field(default_factory=ExitStack)
    _saved: Path | None = None
    _target: hooks.Target = field(init=False)
    _processes: RunProcesses = field(init=False)
    _problem: BadInput | None = None
    _polled_tick: float = 0

    def loading(self) -> AbstractContextManager[None]:
        """Guard the source while the suite's own files are imported."""
        return self._activate([])

    @contextmanager
    def around_agent(self, words: Sequence[str] | None) -> Iterator[None]:
        """Guard the source, starting before the agent is imported.

        `words` are the command or the file of a user's own agent, or None for a built-in agent.
        """
        if words and any(self.source.names.replace(word, None) != word for word in words):
            raise BadInput(
                f"the agent's command names the source database, {self.source.names.shown}; write {{database_url}} or "
                "{database_path} in its place, for the attempt's copy"
            )
        with self._activate([] if words is None else [self.suite_folder, *find_command_folders(words, Path.cwd())]):
            self._own_agents += words is not None
            try:
                if words and self.source.may_watch_early and not self._is_watching:
                    self._import_watch.enter_context(self._watching())
                yield
            finally:
                self._import_watch.close()
                self._own_agents -= words is not None

    @contextmanager
    def around_suite(self, folders: Sequence[Path], is_sealed: bool) -> Iterator[None]:
        """Guard and watch the source. `folders` hold the suite's code, if that can reach a database by itself.

        `is_sealed` says that all of it runs in namespaces with no way out. A source that they redirect needs no watch.
        """
        is_exposed = folders and not (is_sealed and self.list_contained_folders(self.source.names))
        with self._activate(folders), ExitStack() as stack:
            if (is_exposed or self._own_agents) and not self._is_watching:
                stack.enter_context(self._watching())
                self._import_watch.close()  # its last poll must come while the verdicts can still be withdrawn
                self._is_watching = True
                stack.callback(setattr, self, "_is_watching", False)
            yield

    @contextmanager
    def redirect_to_copy(self, copy: DatabaseAddress | None) -> Iterator[None]:
        """Make the variables that named the source name an attempt's copy, in this context."""
        with as_run_code(), environment.redirect_to_copy(self.source.names, copy):
            yield

    @asynccontextmanager
    async def stop_on_write(self) -> AsyncIterator[None]:
        """Cancel the block as soon as the source is written to, and raise `SourceWritten` in place of any result."""
        loop = asyncio.get_running_loop()
        timer: asyncio.TimerHandle

        def check() -> None:
            nonlocal timer
            tick = loop.time() // _POLL_INTERVAL
            if tick != self._polled_tick:  # all open blocks wake together, and share one look
                self._polled_tick = tick
                self._find_problem()
            if self._problem:
                limit.reschedule(0)
            else:
                timer = loop.call_at((tick + 1.1) * _POLL_INTERVAL, check)

        with self._raise_problems():
            async with asyncio.timeout(None) as limit:
                timer = loop.call_later(_POLL_INTERVAL, check)
                try:
                    yield
                finally:
                    timer.cancel()

    @contextmanager
    def _activate(self, folders: Sequence[Path]) -> Iterator[None]:
        mentions = self._check_files(folders)
        with ExitStack() as stack:
            with self._lock:
                self._open_blocks += 1
                stack.callback(self._leave)
                if self._open_blocks == 1:
                    self._start()
            for mention in mentions:
                environment.preset_variables(mention.variables)
            with as_run_code(), self._raise_problems():
                try:
                    yield
                finally:
                    # Describe it again, because PostgreSQL counts a session's writes only when it ends.
                    self._problem = None

    @contextmanager
    def _watching(self) -> Iterator[None]:
        with ExitStack() as stack:
            try:
                stack.enter_context(self.source.watching(self._target, self._processes))
            except OSError as error:
                raise BadInput(f"{self.source.names.shown}: cannot be watched: {error}") from None
            yield

    def _start(self) -> None:
        try:
            folder = self._stack.enter_context(scratch_folder())
            (folder / hooks.TARGET).write_text(self.source.identify(), encoding="utf-8", errors="surrogateescape")
        except OSError as error:
            raise BadInput(f"{self.source.names.shown}: cannot be guarded: {error}") from None
        self._target, self._problem = hooks.Target(str(folder)), None
        self._stack.callback(self._warn_of_untraced_changes)
        self._processes = RunProcesses.from_now(str(folder))
        self._stack.enter_context(environment.hide_source(self.source.names, folder, self.source.client))
        hooks.is_run_code = is_run_code
        hooks.guard(self._target)
        self._stack.callback(hooks.release, self._target)
        if self._target.is_file and any(self._target.is_at(file.path) for file in psutil.Process().open_files()):
            for opened in gc.get_objects():  # the caller's open connections, which their agent function may use
                if issubclass(type(opened), sqlite3.Connection):
                    hooks.guard_sqlite(opened)

    def _leave(self) -> None:
        with self._lock:
            self._open_blocks -= 1
            if not self._open_blocks:
                self._stack.close()

    def _check_files(self, folders: Iterable[Path]) -> list[Mention]:
        """Return the configuration lines that name the source. Raise `BadInput` unless the suite allows their files."""
        mentions = list(find_mentions(self.source.names, folders))
        contained = find_config_files(self.list_contained_folders(self.source.names)) if mentions else ()
        allowed = {*self.allowed, *(file.resolve() for file in contained)}
        if refused := [mention for mention in mentions if mention.file.resolve() not in allowed]:
            places = ", ".join(f"{mention.file}:{mention.line}" for mention in refused)
            files = [*self.allowed, *(mention.file for mention in refused)]
            listed = ", ".join(os.path.relpath(file, self.suite_folder) for file in files)
            raise BadInput(
                f"{places}: this names the source database, so a server, a tool or an agent that reads it would write "
                "to your real records. Move the line out of the file, and export the variable instead. Or, if your "
                "code never reads the file, or lets the environment override it as dotenv libraries do by default, "
                f"add this to suite.yaml: `source_named_in: [{listed}]`"
            )
        return mentions

    @contextmanager
    def _raise_problems(self) -> Iterator[None]:
        """Raise the guard's error before or after the block. It replaces any error that a refused write caused."""
        if problem := self._find_problem():
            raise problem
        try:
            yield
        except Exception:
            if not self._find_problem():
                raise
        if problem := self._find_problem():
            raise problem

    def _find_problem(self) -> BadInput | None:
        """Return the error for what the hooks and the watcher have reported, or None if all is well."""
        if self._problem is None and (losses := self._read_reports(hooks.LOSSES)):
            self._problem = SourceWritten(
                f"the run was stopped and gives no verdicts, because the source database {self.source.names.shown} "
                f"was {losses[0]} while it ran. {self._describe_damage()}Look for a script of the server or the agent "
                "that sets up its database, and have it use {database_path} or STATEGRADE_DATABASE_PATH"
            )
        if self._problem is None and (writes := self._read_reports(hooks.WRITES)):
            landed = [write for write in writes if "which was refused" not in write]
            write = (landed or writes)[0]
            self._problem = SourceWritten(
                f"the run was stopped and gives no verdicts, because it used the source database "
                f"{self.source.names.shown} in place of an attempt's copy. {mask_url_password(write).rstrip('.;')}. "
                + (self._describe_damage() if landed else "")
                + "Have that code take its address from {database_url}, DATABASE_URL or episode.database_url"
            )
        if self._problem is None and (places := self._read_reports(hooks.MISSING_COPY)):
            variables = " or ".join(sorted(environment.get_source_variables())) or "a variable"
            self._problem = SourceWritten(
                f"the run was stopped and gives no verdicts, because {places[0]} connected to the database in "
                f"{variables}. That named the source, and could not be replaced with an attempt's copy. Use "
                "episode.database_url in an agent, and the `Database` argument in a Python tool. The variable leads to "
                "the copy only when it is read during the attempt, and not for a SQLite suite with Python tools alone"
            )
        return self._problem

    def _describe_damage(self) -> str:
        if not (self._saved and self._saved.exists()):
            self._saved = self.source.save_content()
        changes = ", ".join(self.source.list_changes())
        changed = f"Changed since the suite was loaded, by anyone: {changes}. " if changes else ""
        return changed + (f"Its content from before the run is saved in {self._saved}. " if self._saved else "")

    def _warn_of_untraced_changes(self) -> None:
        if self._read_reports(hooks.UNTRACED) and not self._problem and (changes := self.source.list_changes()):
            logger.warning(
                "the source database %s changed during the run, and the writer was not seen: %s. Unless that was "
                "somebody else, a program of the run has the source's address built in",
                self.source.names.shown,
                ", ".join(changes),
            )

    def _read_reports(self, name: str) -> list[str]:
        path = os.path.join(self._target.folder, name)
        if os.access(path, os.F_OK):  # far cheaper than an `open` that fails
            with suppress(OSError), open(path, encoding="utf-8") as notes:
                return [line.strip() for line in notes]
        return []


@dataclass(frozen=True)
class SourceGuards:
    """This guards each of a suite's sources, by its database's name. One such as a SQL script needs no guard."""

    by_name: Mapping[str, SourceGuard]

    def loading(self) -> AbstractContextManager[None]:
        return _enter_all(guard.loading() for guard in self.by_name.values())

    def around_agent(self, words: Sequence[str] | None) -> AbstractContextManager[None]:
        return _enter_all(guard.around_agent(words) for guard in self.by_name.values())

    def around_suite(self, folders: Sequence[Path], is_sealed: bool) -> AbstractContextManager[None]:
        return _enter_all(guard.around_suite(folders, is_sealed) for guard in self.by_name.values())

    def redirect_to_copy(self, address: DatabaseAddress | None) -> AbstractContextManager[None]:
        copies = address.by_name if address else {}
        return _enter_all(guard.redirect_to_copy(copies.get(name)) for name, guard in self.by_name.items())

    @asynccontextmanager
    async def stop_on_write(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            for guard in self.by_name.values():
                await stack.enter_async_context(guard.stop_on_write())
            yield


@contextmanager
def _enter_all(contexts: Iterable[AbstractContextManager[None]]) -> Iterator[None]:
    with ExitStack() as stack:
        for context in contexts:
            stack.enter_context(context)
        yield


@dataclass(frozen=True)
class GuardedSource:
    """This tells the guard how to recognize and watch a source that an application may also use."""

    names: SourceNames
    # Returns what `hooks.Target` reads. The default names nothing, so no driver is made read-only.
    identify: Callable[[], str] = lambda: " "
    # Watches the source during a block, and passes each write of the run's processes to `Target.report_write`.
    watching: Callable[[hooks.Target, RunProcesses], AbstractContextManager[None]] = lambda *_: nullcontext()
    list_changes: Callable[[], list[str]] = list  # describes each table that changed since the suite was loaded
    # Saves a backup of the content that the suite loaded, if the run still has it.
    save_content: Callable[[], Path | None] = lambda: None
    client: str | None = None  # the command-line client that shim/client.sh wraps
    may_watch_early: bool = False  # false if watching could keep the source from being copied


@dataclass(frozen=True)
class Mention:
    """This is a line of a configuration file that names the source."""

    file: Path
    line: int
    variables: dict[str, str]  # all variables that the file sets, if it is a dotenv file


def find_mentions(names: SourceNames, folders: Iterable[Path]) -> Iterator[Mention]:
    """Search the folders' configuration files, and yield the first line of each that names the source."""
    for file in find_config_files(folders):
        text = read_config(file)
        lines = ["" if _COMMENT.match(line) else line for line in text.split("\n")]
        if found := names.find_lines(lines, file.parent):
            yield Mention(file, found[0] + 1, dict(parse_assignments(text)) if is_dotenv(file) else {})
