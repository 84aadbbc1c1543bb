"""Checks that tasks drafted from a run of a world give its own tasks' verdicts, on the attempts of a sloppy agent.

python benchmarks/draft_verdicts.py [WORLD ...] [-k 3] [--sample N]
"""

import argparse
import asyncio
import json
import shutil
import tempfile
from collections import Counter
from pathlib import Path

import stategrade
from stategrade.api import WORLDS, world_names
from stategrade.drafting.draft import draft_tasks


def compare(name: str, folder: Path, k: int, sample: int | None) -> None:
    world = Path(shutil.copytree(WORLDS / name, folder / name))
    suite, options = stategrade.load(world), {"sample": sample, "state_only": True, "workers": 1}
    right = stategrade.run(suite, "reference", k=1, out=folder / f"{name}-right.run", **options)
    sloppy = stategrade.run(suite, "sloppy:0.8", k=k, out=folder / f"{name}-sloppy.run", **options)
    result = asyncio.run(draft_tasks(suite, [right.path], None))
    # A draft's first line ends in the attempt that it is from: "…: TASK #0".
    drafts = {path.read_text().partition("\n")[0].split()[-2]: path.stem for path in result.written}
    attempts = [attempt for attempt in sloppy.attempts() if attempt.task in drafts]
    with (replays := folder / f"{name}.jsonl").open("w") as file:
        for attempt in attempts:
            steps = [
                {"tool": event.tool, "arguments": event.arguments} if event.type == "call" else {"say": event.text}
                for event in attempt.events
                if event.type == "call" or (event.type == "message" and event.role == "agent")
            ]
            print(json.dumps({"task": drafts[attempt.task], "steps": steps}), file=file)
    options |= {"sample": None, "drafts": True}
    again = stategrade.run(world, f"replay:{replays}", out=folder / f"{name}-again.run", **options)
    statuses = {(attempt.task, attempt.number): attempt.status for attempt in again.attempts()}
    pairs = [(attempt, statuses[drafts[attempt.task], attempt.number]) for attempt in attempts]
    counts = Counter(f"{attempt.status} -> {status}" for attempt, status in pairs)
    print(f"{name}: {len(drafts)} drafts of {result.read}, {len(result.with_findings)} with findings; {dict(counts)}")
    for cause in (cause for causes in result.causes.values() for cause in causes):
        print(f"  no draft: {cause}")
    for attempt, status in pairs:
        if attempt.status != status:
            print(f"  {attempt.task} #{attempt.number} is {status}: {attempt.findings or attempt.checks}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("worlds", nargs="*", default=world_names())
    parser.add_argument("-k", type=int, default=3)
    parser.add_argument("--sample", type=int)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in given.worlds:
            compare(name, Path(folder), given.k, given.sample)


if __name__ == "__main__":
    main()
