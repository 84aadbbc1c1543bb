"""Start the process that runs a checkout's code, and send it requests."""

import asyncio
import json
import subprocess
import tempfile
import threading
import weakref
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from stategrade.core.errors import InfrastructureError, Party
from stategrade.core.processes.environment import get_environment_without_secrets, read_last_output

MAX_REQUEST_SECONDS = 30  # for one call or one verdict; `calculate` accepts 9**9**9
_BOOTSTRAP = "import sys; sys.path.append(sys.argv.pop()); from host.main import main; main()"


class HostError(Exception):
    """The checkout's code refused a request, crashed or died."""


class Host:
    """One process holds all of a suite's open environments. It starts on demand, and ends with this object."""

    def __init__(self, python: str, root: Path, selection: Mapping[str, str]) -> None:
        # -B keeps __pycache__ out of the checkout, and -P keeps the working directory out of its imports.
        self._command = [python, "-B", "-P", "-X", "utf8", "-c", _BOOTSTRAP]
        self._command += [str(root), str(MAX_REQUEST_SECONDS), str(Path(__file__).parent)]
        self._selection = selection
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._resources = ExitStack()
        weakref.finalize(self, self._resources.close)

    def request(self, method: str, **arguments: object) -> Any:
        """Return the answer of a method of `host.harness.Harness`, or raise `HostError`."""
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self._start()
            return self._exchange(method, arguments)

    async def ask(self, party: Party, method: str, **arguments: object) -> Any:
        """Make a request during an attempt, and blame `party` if it fails."""
        try:
            return await asyncio.to_thread(self.request, method, **arguments)
        except HostError as error:
            raise InfrastructureError(party, f"τ²-bench's environment failed in {method}: {error}") from None

    def _start(self) -> None:
        self._resources.close()
        self._errors = self._resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._resources.enter_context(suppress(BrokenPipeError))  # from closing the input of a dead process
        try:
            process = subprocess.Popen(
                self._command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._errors,
                env=get_environment_without_secrets() | {"PYTHONHASHSEED": "0"},
                start_new_session=True,  # Ctrl-C is ours to handle. The process ends when its input closes.
            )
        except OSError as error:
            raise HostError(f"{self._command[0]} cannot be run: {error.strerror}") from None
        self._process = self._resources.enter_context(process)
        self._resources.callback(process.kill)
        try:
            self._exchange("start", self._selection)
        except BaseException:
            self._resources.close()
            raise

    def _exchange(self, method: str, arguments: Mapping[str, object]) -> Any:
        assert self._process is not None
        requests, replies = self._process.stdin, self._process.stdout
        assert requests is not None
        assert replies is not None
        with suppress(BrokenPipeError):
            requests.write(json.dumps([method, arguments]).encode() + b"\n")
            requests.flush()
        if not (line := replies.readline()).endswith(b"\n"):
            output = read_last_output(self._errors, 3)
            raise HostError(f"{self._command[0]} ended with the status {self._process.wait()}. {output}".strip())
        reply = json.loads(line, parse_constant=str)  # a run file cannot hold NaN
        if "error" in reply:
            raise HostError(reply["error"])
        return reply["result"]
