"""Watches an own agent for as long as a run or an experiment lasts, in this process and in those that it starts."""

import os
import sys
import threading
import traceback
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from operator import attrgetter
from pathlib import Path
from types import FrameType, ModuleType

import stategrade.agents
from stategrade.agents.external.importing import loaded_module
from stategrade.agents.inputs.commands import uses_in, variables_expanded_by
from stategrade.agents.inputs.digests import VAGUE, expansion_digests, state_digest
from stategrade.agents.inputs.functions import Dependencies, files_of, home_of, values_in
from stategrade.agents.inputs.log import InputLog, new_logs
from stategrade.core.concurrency import setting
from stategrade.core.file_hooks import python_hook
from stategrade.core.file_hooks.variables import hook_variables
from stategrade.core.io.text import digest

_MATCHES = "matches of wildcards"
_AGENTS = Path(stategrade.agents.__file__).parent
_PACKAGE = f"{_AGENTS.parent}{os.sep}"
_RUN_THE_AGENT = {str(_AGENTS / "external" / "threads.py"), str(_AGENTS / "external" / "importing.py")}
_LOADS_SAFEGUARDS = str(_AGENTS.parent / "runner" / "interventions" / "flags.py")

current_log = ContextVar[Path | None]("current_log", default=None)
_current_watch = ContextVar["Watch | None"]("current_watch", default=None)
# Modules and their caches outlast a run, so a second one in this process would not see these happen.
_read_earlier: dict[tuple[str, str], set[tuple[str, str]]] = {}  # by working folder and agent
_set_by_agents: dict[str, tuple[str | None, str]] = {}  # each variable's value before and after


class Watch:
    def __init__(self, agent: object, log: InputLog) -> None:
        self.log, self.environment = log, _users_environment()
        self.agent, self._is_command = agent, _form(agent) == "command"
        self._function: object = agent if callable(agent) else None
        if isinstance(agent, str) and _form(agent) == "python" and (module := loaded_module(_target(agent))):
            with suppress(AttributeError):  # the import says what is wrong
                self._function = attrgetter(agent.rpartition(":")[2])(module)
        self._values: Mapping[str, str] = {}
        self._loaded_before = set(sys.modules)
        self.until_start = ExitStack()
        self.runs: list[Path] = []  # the files that it has filled so far
        self._before_start: dict[str, str] = {}  # digests of the files that the agent's import may write, by path
        if self._is_command:
            log.add(uses_in(_target(agent)))
            log.inputs |= expansion_digests(variables_expanded_by(_target(agent)), self.environment)
            log.inputs[_MATCHES] = self._matches()
        elif _form(agent) != "python":
            log.has_unseen_writers = True
            log.doubt("the agent is a web service, whose files cannot be seen")

    def note_write(self, action: str, path: str) -> None:
        """Digest a file that the agent is about to write as it is imported, before any run has been compared."""
        if action in ("wrote", "database") and _callers(sys._getframe(1))[0]:
            path = os.path.abspath(path)
            self._before_start[path] = self._before_start.get(path) or state_digest(path)

    def loaded(self, stored: Mapping[str, str]) -> dict[str, str]:
        """Return today's inputs, with the files that the agent rewrites as they were before this sitting."""
        loaded = {key: value for key, value in self.log.inputs.items() if not key.startswith("rewritten ")}
        for key in (key for key in stored if key.startswith("rewritten ")):
            path = os.path.abspath(self.log.path_of(key))
            before = self._before_start.get(path)
            loaded[key] = before or (stored[key] if self.log.is_new(path) else state_digest(path))
        return loaded

    def note_start(self) -> None:
        """Take in what the agent has loaded before its first attempt."""
        self.until_start.close()
        if _form(self.agent) == "python":
            self.log.add_program(os.path.join(os.path.dirname(sys.executable), "python"))
            for use in (*self._loaded_files(), *(("site", folder) for folder in python_hook.library_folders())):
                python_hook.append(str(self.log.path), *use)
        self.log.catch_up()

    def note_attempt(self) -> None:
        self.log.catch_up()
        if self._is_command and not self.log.has_seen_a_hook and not any(map(_is_doubt, self.log.inputs)):
            self.log.doubt("the command's interpreter did not report its files")
        if self._is_command and self._matches() != self.log.inputs[_MATCHES]:
            self.log.doubt("a wildcard in the agent's command came to match other files during the run")

    def note_end(self) -> None:
        """Note what the attempts have made of the function's values, which the next run in this process starts from."""
        self.log.catch_up()
        self.log.note_end()
        now = Dependencies(self._function).digests if self._values else {}
        self.log.inputs |= {key: f"{was} {now[key]}" for key, was in self._values.items() if now.get(key, was) != was}

    def _matches(self) -> str:
        return digest([self.log.name_of(path) for action, path in uses_in(_target(self.agent)) if action == "matched"])

    def _note_values(self, found: Dependencies, mark: str = "") -> None:
        self.log.inputs |= {key: mark + value for key, value in found.digests.items()}
        if not found.is_whole:
            self.log.doubt("the agent's function holds too many values to compare")
        for name in sorted(found.unreadable_caches):
            self.log.doubt(f"the cache of {name} was filled before the run, from files that cannot be seen")

    def _loaded_files(self) -> Iterator[tuple[str, str]]:
        modules, script = [], None
        if self._function is not None and not self._values:
            found = Dependencies(self._function)
            self._values, modules = found.digests, list(found.modules.values())
            self._note_values(found)
        home = (
            loaded_module(_target(self.agent))
            if isinstance(self.agent, str)
            else sys.modules.get(home_of(self.agent) or "")
        )
        if home is not None:
            # The run has imported the agent itself, but no hook saw what these modules read.
            if self._function is None and (earlier := values_in(home, self._loaded_before)):
                self._note_values(Dependencies(earlier), VAGUE)
                self._loaded_before.clear()
            # The script that starts the run also holds its options, so only what the function reaches there counts.
            script = vars(home).get("__file__") if callable(self.agent) and _is_running(home) else None
            if script is None or any(VAGUE in value for value in self._values.values()):
                modules.append(home)
                yield from [("script", script)] if script else []
        files = (file for file in files_of(modules) if file != script)
        yield from filter(None, (python_hook.classified("read", file) for file in files))
        yield from _read_earlier.get(_identity(self.agent), ())


@contextmanager
def watching(agent: object) -> Iterator[Watch | None]:
    """Watch an own agent from before its import. Inside another such block, go on with that one."""
    is_own = _form(agent) in ("python", "command", "http", "https")
    if not is_own or ((outer := _current_watch.get()) is not None and outer.agent is agent):
        yield outer if is_own else None
        return
    with ExitStack() as stack:
        path = new_logs(stack, "files") / "files"
        watch = Watch(agent, InputLog(path, has_hooks=_form(agent) == "command"))
        stack.enter_context(watch.until_start).enter_context(python_hook.listening(watch.note_write))
        with setting(_current_watch, watch), logging_to(path, agent):
            yield watch


@contextmanager
def logging_to(log: Path | None, agent: object) -> Iterator[None]:
    """Log what the agent uses in this process, and the files that the suite's code writes."""
    if log is None:
        yield
        return
    bystanders = {t.ident for t in threading.enumerate() if not t.name.startswith("ThreadPoolExecutor")}
    is_here, told = _form(agent) == "python", set[tuple[str, ...]]()
    remembered = _read_earlier.setdefault(_identity(agent), set()) if is_here else set()

    def listener(action: str, path: str) -> None:
        if not (is_here or action == "wrote") or (use := python_hook.classified(action, path)) is None:
            return
        is_agents, is_ours = _callers(sys._getframe(1))
        is_agents = is_here and (is_agents or not (is_ours or threading.get_ident() in bystanders))
        version = (*use, python_hook.stamp(use[1]) if action == "read" else "")
        if version in told or not (is_agents or (is_ours and action == "wrote")):
            return
        if action == "set":
            name, _, value = path.partition("=")
            _set_by_agents[name] = (_users_environment().get(name), value)
            return
        told.add(version)
        python_hook.append(str(log), use[0] if is_agents else "output", use[1])
        if action == "wrote":
            remembered.discard(("read", use[1]))
        elif action == "read" and ("wrote", use[1], "") not in told:
            remembered.add(use)

    with python_hook.listening(listener), setting(current_log, log):
        yield


def variables_for_command(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables under which a command's Python and Node log their files."""
    return {} if (log := current_log.get()) is None else hook_variables(log, environment)


def _callers(frame: FrameType | None) -> tuple[bool, bool]:
    """Return whether the stack is that of the agent's code, and whether stategrade is in it at all."""
    files = set()
    while frame is not None:
        files.add(frame.f_code.co_filename)
        frame = frame.f_back
    files.discard(python_hook.__file__)
    return bool(files & _RUN_THE_AGENT) and _LOADS_SAFEGUARDS not in files, any(f.startswith(_PACKAGE) for f in files)


def _is_running(module: ModuleType) -> bool:
    return module.__name__ == "__main__" or any(
        frame.f_globals is vars(module) for frame, _ in traceback.walk_stack(None)
    )


def _users_environment() -> dict[str, str]:
    """Return the environment without what agents have put there, as `load_dotenv` does."""
    undone = {name: before for name, (before, after) in _set_by_agents.items() if os.environ.get(name) == after}
    return {name: value for name, value in {**os.environ, **undone}.items() if value is not None}


def _form(agent: object) -> str:
    return agent.partition(":")[0].lower() if isinstance(agent, str) else "python" if callable(agent) else ""


def _target(agent: object) -> str:
    return str(agent).partition(":")[2]


def _identity(agent: object) -> tuple[str, str]:
    return os.getcwd(), agent if isinstance(agent, str) else getattr(agent, "__qualname__", type(agent).__qualname__)


def _is_doubt(key: str) -> bool:
    return key.startswith("unknown ")
