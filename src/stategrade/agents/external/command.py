"""Run a `command:COMMAND` agent: one process for each attempt, which reads and writes one JSON line per message."""

import asyncio
import json
import os
import re
import shlex
import signal
import subprocess
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from stategrade.agents.external.outages import TEMPORARY_FAILURE, find_outage_in_output, outage_error
from stategrade.agents.external.replies import Reply, deliver, quote_output, read_reply
from stategrade.agents.external.stderr import OutputTail
from stategrade.agents.external.supervisor import (
    AgentFailure,
    AgentTimeout,
    ExternalAgentAdapter,
    ExternalAgentSettings,
    Supervisor,
)
from stategrade.agents.inputs.agent_tracker import get_hook_variables
from stategrade.agents.inputs.commands import preserve_hooks
from stategrade.core.errors import BadInput, InfrastructureError
from stategrade.core.io.config_files import find_command_folders, remember_config_secrets
from stategrade.core.io.temporary import temporary_folder
from stategrade.core.io.text import digest, read_bytes
from stategrade.core.limits import MAX_REPLY_SIZE, format_mib
from stategrade.core.processes.environment import make_no_proxy_variables
from stategrade.core.processes.supervisor import Process, run_supervised
from stategrade.core.secrets import mask_for_display, mask_labelled_secrets, remember_command

_MAX_PIPE_SIZE = 2**20  # bytes
_PIPES = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)

SECONDS_TO_EXIT = 5.0  # of silence, after the conversation is over
_CANNOT_RUN = (126, 127)  # the shell's exit statuses
_PLACEHOLDERS = {"{database_url}": "STATEGRADE_DATABASE_URL", "{database_path}": "STATEGRADE_DATABASE_PATH"}
_SCRIPT = re.compile(r"[^-$`*?{~=][^$`*?{=]*\.(py|[cm]?[jt]s|sh|rb|php|pl|jar)")
_INTERPRETER = re.compile(r"(python|node|tsx|bun|(ba|z|da)?sh|ruby|php|perl)[\d.]*")


class _AgentProcess:
    def __init__(
        self, stdin: asyncio.WriteTransport, stdout: asyncio.StreamReader, status: asyncio.Future[int | None]
    ) -> None:
        self.stdin, self.stdout, self._status = stdin, stdout, status

    async def wait(self) -> int:
        """Return the exit status, which is negative for a signal. The command's children may still be running."""
        if (status := await asyncio.shield(self._status)) is None:
            raise InfrastructureError("sandbox", "the process that supervises the agent was killed")
        return status


class CommandAgent(ExternalAgentAdapter):
    starts_processes = True

    def __init__(self, command: str, settings: ExternalAgentSettings) -> None:
        super().__init__(settings)
        self.name = f"command:{mask_for_display(command)}"
        remember_command(command)
        remember_config_secrets(*find_command_folders(_split_command(command), Path()))
        if os.name != "posix":
            raise BadInput("command: agents need Linux or macOS; on Windows, use WSL, or the python: or http:// form")
        self._given = command
        self._command = self._fill_command(())
        self._has_started = False
        self._used_placeholders = [placeholder for placeholder in _PLACEHOLDERS if placeholder in command]
        self._check_syntax()
        self.fingerprint = digest([mask_labelled_secrets(command), self._digest_script(command)])

    async def converse(self, supervisor: Supervisor) -> None:
        environment, errors = self._build_environment(supervisor), OutputTail()
        async with AsyncExitStack() as stack:
            folder = stack.enter_context(temporary_folder())
            policy = folder / "agent" / "policy.md"
            policy.parent.mkdir()
            policy.write_text(supervisor.episode.policy, encoding="utf-8", errors="replace")
            environment["STATEGRADE_POLICY"] = str(policy)
            stack.callback(lambda: supervisor.record_output(errors.text))
            command = self._fill_command(supervisor.episode.database_variables)
            process = await stack.enter_async_context(_start_process(command, environment, folder, errors))
            status = await self._talk(process, supervisor)
            if not status:  # its children may still be writing, so they are ended later
                supervisor.state.agent_processes.push_async_exit(stack.pop_all())
        error_line = quote_output(_find_error_line(errors.data), supervisor)
        if status in _CANNOT_RUN and not (self._has_started or supervisor.steps_taken):
            raise BadInput(f"{self.name} cannot be started: {error_line}{self._bare_script_hint()}")
        self._has_started = True
        if status == TEMPORARY_FAILURE:
            raise outage_error(error_line)
        if status > 0 and (outage := find_outage_in_output(errors.text)):
            raise outage
        if status:
            raise AgentFailure(f"crashed: {_describe_exit(status)}" + (f": {error_line}" if error_line else "."))

    async def _talk(self, process: _AgentProcess, supervisor: Supervisor) -> int:
        """Relay messages. Return the command's exit status if it exits before the conversation ends, or else 0."""
        content: str | None = supervisor.episode.request
        while content is not None:
            if not process.stdin.is_closing():
                process.stdin.write(json.dumps({"content": content}).encode() + b"\n")
            if (reply := await supervisor.wait_for(_read_next_reply(process, supervisor))) is None:
                process.stdin.close()
                return await supervisor.wait_for(process.wait())
            self._has_started = True
            content = await deliver(reply, supervisor)
        await _let_exit(process, supervisor)
        return 0

    def _build_environment(self, supervisor: Supervisor) -> dict[str, str]:
        episode, url = supervisor.episode, supervisor.mcp_url
        environment = {name: value for name, value in os.environ.items() if name not in _PLACEHOLDERS.values()}
        environment["STATEGRADE_MCP_URL"] = url
        environment.pop("STATEGRADE_APP_URL", None)
        if app_url := supervisor.app_url:
            environment["STATEGRADE_APP_URL"] = app_url
        environment |= get_hook_variables(environment)
        environment.setdefault("PYTHONUNBUFFERED", "1")  # a reply that waits in a buffer looks like a hang
        if any(name.lower() in ("http_proxy", "all_proxy") for name in environment):
            environment |= make_no_proxy_variables()
        values = (episode.database_url, episode.database_path)
        for (placeholder, variable), value in zip(_PLACEHOLDERS.items(), values, strict=True):
            if value is not None:
                environment[variable] = value
            elif placeholder in self._used_placeholders:
                cause = "its database is not a file" if episode.database_url else "it has tools or a server of its own"
                raise BadInput(f"{self.name}: this suite has no {placeholder} to give the agent, because {cause}")
        return environment | episode.database_variables

    def _fill_command(self, variables: Collection[str]) -> str:
        """Return the command for the shell. `variables` are those of the attempt's databases."""
        return preserve_hooks(_replace_placeholders(self._given, [*_PLACEHOLDERS.values(), *variables]))

    def _bare_script_hint(self) -> str:
        first = self._command.split()[0]
        if _SCRIPT.fullmatch(first) and "/" not in first and os.path.isfile(first):
            return "; put the program that runs it before the file, as in 'command:python agent.py'"
        return ""

    def _check_syntax(self) -> None:
        if not self._command.strip() or "\0" in self._command:
            raise BadInput("command: needs a command, as in --agent 'command:python agent.py'")
        check = subprocess.run(["/bin/sh", "-n", "-c", self._command], capture_output=True, check=False)
        if check.returncode:
            problem = mask_for_display(check.stderr.decode(errors="replace").strip())
            raise BadInput(f"{self.name} cannot be started: {problem}")

    def _digest_script(self, command: str) -> str | None:
        """Digest the first script that the command names, so that a run is not resumed with an edited agent."""
        words = _split_command(command)
        script = next((word for word in words if _SCRIPT.fullmatch(word)), None)
        if script is not None and os.path.isfile(script):
            return digest(read_bytes(Path(script)))
        if script is not None and words[1:2] == [script] and _INTERPRETER.fullmatch(Path(words[0]).name):
            raise BadInput(f"{self.name} cannot be started: there is no file {script} in {Path.cwd()}")
        return None


@asynccontextmanager
async def _start_process(
    command: str, environment: Mapping[str, str], folder: Path, errors: OutputTail
) -> AsyncIterator[_AgentProcess]:
    """Start the command. Its processes are ended and `folder` is removed when the block ends or this process dies."""
    loop, stdout = asyncio.get_running_loop(), asyncio.StreamReader(MAX_REPLY_SIZE)
    async with AsyncExitStack() as stack:
        try:
            shell = ["/bin/sh", "-c", command]
            process = await stack.enter_async_context(run_supervised(shell, env=environment, folder=folder, **_PIPES))
        except OSError as error:
            raise InfrastructureError("sandbox", f"no process can be started for the agent: {error}") from None
        stdin, _ = await loop.connect_write_pipe(asyncio.Protocol, process.stdin)
        stack.callback(lambda: stdin.abort() if stdin.get_write_buffer_size() else stdin.close())
        output, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(stdout), process.stdout)
        stack.callback(output.close)
        stderr, _ = await loop.connect_read_pipe(lambda: errors, process.stderr)
        stack.callback(stderr.close)
        status = asyncio.create_task(_wait_for_exit(process, output, stdout))
        try:
            yield _AgentProcess(stdin, stdout, status)
        finally:
            status.cancel()
            await asyncio.wait([status])
            await process.stop()  # while the pipes are open, so that its last output is kept
            with suppress(TimeoutError):  # a process that could not be ended may hold the pipe
                await asyncio.wait_for(errors.closed.wait(), 1)


async def _wait_for_exit(process: Process, pipe: asyncio.ReadTransport, stdout: asyncio.StreamReader) -> int | None:
    """Wait for the command to exit, then end its output, even if a surviving child still holds the pipe."""
    status = await process.wait()
    if not pipe.is_closing():
        with suppress(BlockingIOError):
            stdout.feed_data(os.read(pipe.get_extra_info("pipe").fileno(), _MAX_PIPE_SIZE))
        stdout.feed_eof()
        pipe.set_protocol(asyncio.Protocol())  # a child that prints must not block or get SIGPIPE
        pipe.resume_reading()
    return status


async def _read_next_reply(process: _AgentProcess, supervisor: Supervisor) -> Reply | None:
    """Return the command's next reply, or None at the end of its output."""
    while True:
        try:
            line = await process.stdout.readline()
        except ValueError:
            raise AgentFailure(f"wrote a line of more than {format_mib(MAX_REPLY_SIZE)}.") from None
        if not line:
            return None
        try:
            if line.strip() and (reply := read_reply(line, supervisor)):
                return reply
        except ValueError:
            raise AgentFailure(
                'wrote stray output. Standard output is for lines of {"content": "..."} alone; '
                f"send the rest to standard error. It wrote: {quote_output(line, supervisor)}"
            ) from None


async def _let_exit(process: _AgentProcess, supervisor: Supervisor) -> None:
    """Let the command exit after the conversation. Any problem now is a warning, and does not fail the attempt."""
    process.stdin.close()
    try:
        while reply := await supervisor.wait_for(_read_next_reply(process, supervisor), at_most=SECONDS_TO_EXIT):
            await deliver(reply, supervisor)
        if status := await supervisor.wait_for(process.wait(), at_most=SECONDS_TO_EXIT):
            supervisor.warn(f"After the conversation, the agent crashed: {_describe_exit(status)}.")
    except AgentTimeout:
        supervisor.warn("The agent did not exit when its input was closed, so it was stopped.")
    except AgentFailure as failure:
        supervisor.warn(f"After the conversation, the agent {failure}")


def _replace_placeholders(command: str, variables: Collection[str]) -> str:
    """Replace each placeholder that has one of the variables with it, so that the shell never reads a value as code."""
    quote = ""

    def rewrite(match: re.Match[str]) -> str:
        nonlocal quote
        token = match[0]
        if match[1] and (variable := f"STATEGRADE_{match[1].upper()}") in variables:
            return {"": '"${%s}"', '"': "${%s}", "'": "'\"${%s}\"'"}[quote] % variable
        if token == "\\'" and quote == "'":  # where a backslash escapes nothing
            quote = ""
        elif token in ("'", '"') and quote in ("", token):
            quote = "" if quote else token
        return token

    return re.sub(r"""\\[\\'"]|['"]|\{(\w+)\}""", rewrite, command)


def _split_command(command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError:  # the shell accepts more than shlex does
        return []


def _find_error_line(errors: bytearray) -> bytes:
    """Return the last line that names an error, or else the last line. Node ends with its version, not the error."""
    lines = bytes(errors).strip().splitlines()[-30:] or [b""]
    return next((line for line in reversed(lines) if re.match(rb"[\w.]*(Error|Exception)\b", line)), lines[-1])


def _describe_exit(status: int) -> str:
    if status < 0:
        return f"it was ended by signal {-status} ({signal.strsignal(-status)})"
    return f"it exited with status {status}"
