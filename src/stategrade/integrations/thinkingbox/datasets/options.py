"""Define the options for running a dataset."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from stategrade.suites.formats import Clock, FormatOption

FORMAT_NAME = "thinkingbox"  # as in pyproject.toml
# Both say where a program is on this machine. A run records the kind of search among its conditions.
SERVER_PYTHON = FormatOption("server_python", is_path=True, is_recorded=False, is_ignored_elsewhere=True)
TYPESENSE = FormatOption("typesense", "auto", "STATEGRADE_TYPESENSE", is_recorded=False, is_ignored_elsewhere=True)


@dataclass(frozen=True)
class DatasetOptions:
    server_python: str | None = None
    clock: Clock = None
    typesense: str = "embedded"
    servers_file: Path | None = None  # replaces the dataset's own servers/servers.yaml
    judge_type: Literal["legacy", "motivation"] = "legacy"
    debug_test: bool = False  # send what a test prints to standard output
    always_json_output: bool = False  # wrap a tool result that is not JSON in an object
    geteffects_proxy_info: bool = False  # add a list of all calls to the effects
    call_seconds: float | None = None  # the timeout of a tool call; None keeps the server's own
    needs_verdicts: bool = False  # refuse a test case that has no test function


def choose_typesense(given: str | None) -> str:
    """Return the value of `--typesense`, or its default."""
    return str(TYPESENSE.resolve(given))
