"""How a dataset is run."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Literal

Clock = datetime | Literal["real"] | None  # None is the time that each scenario states


@dataclass(frozen=True)
class DatasetOptions:
    server_python: str | None = None
    clock: Clock = None
    typesense: str = "embedded"
    servers_file: Path | None = None  # in place of the one beside the dataset
    judge_type: Literal["legacy", "motivation"] = "legacy"
    debug_test: bool = False  # what a test prints goes to standard output
    always_json_output: bool = False  # a tool's result that is not JSON is wrapped in an object
    geteffects_proxy_info: bool = False  # the effects also list every call
    call_seconds: float | None = None  # the limit on a call, in place of its server's own
    needs_verdicts: bool = False  # so a test case with no test is refused
