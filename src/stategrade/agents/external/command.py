"""`command:COMMAND`: a process for each attempt, which reads and writes a line of JSON for each message."""

import asyncio
import json
import os
import re
import shlex
import signal
import subprocess
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from stategrade.agents.external.outages import TEMPORARY_FAILURE, declared_outage, outage_in_output
from stategrade.agents.external.replies import Reply, deliver, quoted, read_reply
from stategrade.agents.external.supervisor import AgentFailure, ExternalAgentAdapter, OwnSettings, Silence, Supervisor
from stategrade.agents.inputs.commands import keeping_hooks
from stategrade.agents.inputs.watching import variables_for_command
from stategrade.core.errors import BadInput, InfrastructureError
from stategrade.core.io.config_files import folders_of, remember_config_secrets
from stategrade.core.io.temporary import temporary_folder
from stategrade.core.io.text import digest, read_bytes
from stategrade.core.limits import LONGEST_REPLY, in_mib
from stategrade.core.processes import supervisor
from stategrade.core.processes.environment import loopback_without_proxy
from stategrade.core.secrets import public_name, remember_command, without_labelled_secrets
from stategrade.sandbox.tools.mcp.config import usual_variables

# MERGED: An agent's shell command, with its three pipes.
_LARGEST_PIPE = 2**20  # bytes
_TAIL = 2**17  # bytes; far more than is kept, so that a secret is never cut in two before it is hidden
_PIPES = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)


class Tail(asyncio.Protocol):
    """The end of what came through a pipe."""

    def __init__(self) -> None:
        self.data, self.closed = bytearray(), asyncio.Event()

    def data_received(self, data: bytes) -> None:
        self.data += data
        del self.data[:-_TAIL]

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()

    @property
    def text(self) -> str:
        return self.data.decode(errors="replace")


class Process:
    def __init__(
        self, stdin: asyncio.WriteTransport, stdout: asyncio.StreamReader, status: asyncio.Future[int | None]
    ) -> None:
        self.stdin, self.stdout, self._status = stdin, stdout, status

    async def wait(self) -> int:
        """Return the exit status, which is negative for a signal. The command's children may still be running."""
        if (status := await asyncio.shield(self._status)) is None:
            raise InfrastructureError("sandbox", "the process that watches over the agent was killed")
        return status


@asynccontextmanager
async def started(command: str, environment: Mapping[str, str], folder: Path, errors: Tail) -> AsyncIterator[Process]:
    """Start the command. Its processes and `folder` go when the block ends, or when this process is killed."""
    loop, stdout = asyncio.get_running_loop(), asyncio.StreamReader(LONGEST_REPLY)
    async with AsyncExitStack() as stack:
        try:
            shell = ["/bin/sh", "-c", command]
            process = await stack.enter_async_context(
                supervisor.supervised(shell, env=environment, folder=folder, **_PIPES)
            )
        except OSError as error:
            raise InfrastructureError("sandbox", f"no process can be started for the agent: {error}") from None
        stdin, _ = await loop.connect_write_pipe(asyncio.Protocol, process.stdin)
        stack.callback(lambda: stdin.abort() if stdin.get_write_buffer_size() else stdin.close())
        output, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(stdout), process.stdout)
        stack.callback(output.close)
        stack.callback((await loop.connect_read_pipe(lambda: errors, process.stderr))[0].close)
        status = asyncio.create_task(_exit_status(process, output, stdout))
        try:
            yield Process(stdin, stdout, status)
        finally:
            status.cancel()
            await asyncio.wait([status])
            await process.stop()  # while the pipes are open, so that its last words are kept
            with suppress(TimeoutError):  # a process that could not be ended may hold the pipe
                await asyncio.wait_for(errors.closed.wait(), 1)


async def _exit_status(
    process: supervisor.Process, pipe: asyncio.ReadTransport, stdout: asyncio.StreamReader
) -> int | None:
    """Wait for the command to exit, and end its output then, although a child that lives on may hold the pipe."""
    status = await process.wait()
    if not pipe.is_closing():
        with suppress(BlockingIOError):
            stdout.feed_data(os.read(pipe.get_extra_info("pipe").fileno(), _LARGEST_PIPE))
        stdout.feed_eof()
        pipe.set_protocol(asyncio.Protocol())  # a child that prints must neither block nor die of it
        pipe.resume_reading()
    return status


SECONDS_TO_EXIT = 5.0  # of silence, once the conversation is over
_CANNOT_RUN = (126, 127)  # the shell's exit statuses
_PLACEHOLDERS = {"{database_url}": "STATEGRADE_DATABASE_URL", "{database_path}": "STATEGRADE_DATABASE_PATH"}
_SCRIPT = re.compile(r"[^-$`*?{~=][^$`*?{=]*\.(py|[cm]?[jt]s|sh|rb|php|pl|jar)")
_INTERPRETER = re.compile(r"(python|node|tsx|bun|(ba|z|da)?sh|ruby|php|perl)[\d.]*")


class CommandAgent(ExternalAgentAdapter):
    starts_processes = True

    def __init__(self, command: str, settings: OwnSettings) -> None:
        super().__init__(settings)
        self.name = f"command:{public_name(command)}"
        remember_command(command)
        remember_config_secrets(*folders_of(_words(command), Path()))
        if os.name != "posix":
            raise BadInput("command: agents need Linux or macOS; on Windows, use WSL, or the python: or http:// form")
        self._command, self._has_started = keeping_hooks(_with_variables(command)), False
        self._needs = [placeholder for placeholder in _PLACEHOLDERS if placeholder in command]
        self._check_syntax()
        self.fingerprint = digest([without_labelled_secrets(command), self._script_digest(command)])

    async def converse(self, supervisor: Supervisor) -> None:
        environment, errors = self._environment(supervisor), Tail()
        async with AsyncExitStack() as stack:
            folder = stack.enter_context(temporary_folder())
            policy = folder / "agent" / "policy.md"
            policy.parent.mkdir()
            policy.write_text(supervisor.episode.policy, encoding="utf-8", errors="replace")
            environment["STATEGRADE_POLICY"] = str(policy)
            stack.callback(lambda: supervisor.keep_output(errors.text))
            process = await stack.enter_async_context(started(self._command, environment, folder, errors))
            if not (status := await self._talk(process, supervisor)):
                supervisor.state.agent_processes.push_async_exit(stack.pop_all())
        last_words = quoted(_last_words(errors.data), supervisor)
        if status in _CANNOT_RUN and not (self._has_started or supervisor.steps_taken):
            raise BadInput(f"{self.name} cannot be started: {last_words}{self._bare_script_hint()}")
        self._has_started = True
        if status == TEMPORARY_FAILURE:
            raise declared_outage(last_words)
        if status > 0 and (outage := outage_in_output(errors.text)):
            raise outage
        if status:
            raise AgentFailure(f"crashed: {_exit_text(status)}" + (f": {last_words}" if last_words else "."))

    async def _talk(self, process: Process, supervisor: Supervisor) -> int:
        """The exit status, if the command ended before the conversation did."""
        content: str | None = supervisor.episode.request
        while content is not None:
            if not process.stdin.is_closing():
                process.stdin.write(json.dumps({"content": content}).encode() + b"\n")
            if (reply := await supervisor.wait_for(_next_reply(process, supervisor))) is None:
                process.stdin.close()
                return await supervisor.wait_for(process.wait())
            self._has_started = True
            content = await deliver(reply, supervisor)
        await _see_off(process, supervisor)
        return 0

    def _environment(self, supervisor: Supervisor) -> dict[str, str]:
        episode, url = supervisor.episode, supervisor.mcp_url
        environment = {name: value for name, value in os.environ.items() if name not in _PLACEHOLDERS.values()}
        environment["STATEGRADE_MCP_URL"] = url
        environment |= variables_for_command(environment)
        environment.setdefault("PYTHONUNBUFFERED", "1")  # a reply that waits in a buffer looks like a hang
        if any(name.lower() in ("http_proxy", "all_proxy") for name in environment):
            environment |= loopback_without_proxy()
        handed = (episode.database_url, episode.database_path)
        for (placeholder, variable), value in zip(_PLACEHOLDERS.items(), handed, strict=True):
            if value is not None:
                environment[variable] = value
            elif placeholder in self._needs:
                cause = "its database is not a file" if episode.database_url else "it has tools or a server of its own"
                raise BadInput(f"{self.name}: this suite hands an agent no {placeholder}, because {cause}")
        return environment | (usual_variables(episode.database_url) if episode.database_url else {})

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
            problem = public_name(check.stderr.decode(errors="replace").strip())
            raise BadInput(f"{self.name} cannot be started: {problem}")

    def _script_digest(self, command: str) -> str | None:
        """Of the first script that the command names, so that a run is not resumed with an agent that was edited."""
        words = _words(command)
        script = next((word for word in words if _SCRIPT.fullmatch(word)), None)
        if script is not None and os.path.isfile(script):
            return digest(read_bytes(Path(script)))
        if script is not None and words[1:2] == [script] and _INTERPRETER.fullmatch(Path(words[0]).name):
            raise BadInput(f"{self.name} cannot be started: there is no file {script} in {Path.cwd()}")
        return None


async def _next_reply(process: Process, supervisor: Supervisor) -> Reply | None:
    """None at the end of the output."""
    while True:
        try:
            line = await process.stdout.readline()
        except ValueError:
            raise AgentFailure(f"wrote a line of more than {in_mib(LONGEST_REPLY)}.") from None
        if not line:
            return None
        try:
            if line.strip() and (reply := read_reply(line, supervisor)):
                return reply
        except ValueError:
            raise AgentFailure(
                'wrote stray output. Standard output is for lines of {"content": "..."} alone; '
                f"send the rest to standard error. It wrote: {quoted(line, supervisor)}"
            ) from None


async def _see_off(process: Process, supervisor: Supervisor) -> None:
    """The conversation is over, so how the command leaves is noted and fails nothing."""
    process.stdin.close()
    try:
        while reply := await supervisor.wait_for(_next_reply(process, supervisor), at_most=SECONDS_TO_EXIT):
            await deliver(reply, supervisor)
        if status := await supervisor.wait_for(process.wait(), at_most=SECONDS_TO_EXIT):
            supervisor.warn(f"After the conversation, the agent ended badly: {_exit_text(status)}.")
    except Silence:
        supervisor.warn("The agent did not exit when its input was closed, so it was stopped.")
    except AgentFailure as failure:
        supervisor.warn(f"After the conversation, the agent {failure}")


def _with_variables(command: str) -> str:
    """Each placeholder becomes its variable, quoted to suit its place, so the shell never reads a value as code."""
    quote = ""

    def rewrite(match: re.Match[str]) -> str:
        nonlocal quote
        token = match[0]
        if variable := _PLACEHOLDERS.get(token):
            return {"": '"${%s}"', '"': "${%s}", "'": "'\"${%s}\"'"}[quote] % variable
        if token == "\\'" and quote == "'":  # where a backslash escapes nothing
            quote = ""
        elif token in ("'", '"') and quote in ("", token):
            quote = "" if quote else token
        return token

    return re.sub(r"""\\[\\'"]|['"]|\{database_(?:url|path)\}""", rewrite, command)


def _words(command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError:  # the shell reads more than shlex does
        return []


def _last_words(errors: bytearray) -> bytes:
    """Python's last line names the error. Node's names its own version."""
    lines = bytes(errors).strip().splitlines()[-30:] or [b""]
    return next((line for line in reversed(lines) if re.match(rb"[\w.]*(Error|Exception)\b", line)), lines[-1])


def _exit_text(status: int) -> str:
    if status < 0:
        return f"it was ended by signal {-status} ({signal.strsignal(-status)})"
    return f"it exited with status {status}"
