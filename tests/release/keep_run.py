"""Makes this version's run file in runs/VERSION/, with what it prints. Run it once, for a release:

    .venv/bin/python tests/release/keep_run.py

A scripted mock plays the model, so that the run has passes, failures, an error, costs, faults and safeguards.
"""

import os
import shutil
import sqlite3
import sys
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

RUNS = Path(__file__).resolve().with_name("runs")
PRINTED = {"report.json": ["report", "kept.run", "--json"], "export.jsonl": ["export", "kept.run"]}


def main():
    from support.command import cli
    from support.provider import Provider, calls, error

    folder, done = RUNS / version("stategrade"), "That is all. <DONE>"
    if not folder.exists():
        shutil.copytree(RUNS / "0.1.0/suite", folder / "suite")
    os.chdir(folder)
    Path("kept.run").unlink(missing_ok=True)
    openings = iter(
        [
            *(calls("rent", locker=1, holder=holder) for holder in ("Ana", "Ana", "Anna", "Ana")),
            *("It is taken. <DONE>", calls("rent", locker=2, holder="Ana"), "It is taken. <DONE>", error(503)),
        ]
    )
    with Provider() as provider, TemporaryDirectory() as scratch:
        prices = Path(scratch, "prices.yaml")
        prices.write_text("openai/mock: {input: 2, output: 8}")
        provider.script("mock", lambda sent: next(openings) if len(sent.body["messages"]) <= 3 else done)
        model = ["--agent", "openai/mock", "--base-url", provider.url, "--set", "agent.retries=0", "--prices", prices]
        interventions = ["--fault", "lost-reply:0.9", "--safeguard", "retry", "--safeguard", "verify"]
        result = cli(
            "run", "suite", *model, *interventions, "--user", "scripted", "-k", 4, "-j", 1, "--out", "kept.run"
        )
    assert result.code == 3, result.err
    with closing(sqlite3.connect("kept.run", isolation_level=None)) as file:
        file.execute("update run set info = replace(info, ?, '')", [f"{folder}/"])
        file.execute("vacuum")
    for name, arguments in PRINTED.items():
        Path(name).write_text(cli(*arguments).out, encoding="utf-8")


if __name__ == "__main__":
    sys.path[0] = str(RUNS.parents[1])
    main()
