"""Measure whether the scripted user lets a right agent go on, and whether its doubts excuse a bad one.

python benchmarks/scripted_user.py [development] [held_out] [--verbose]

Both agents are scripts, and a model wrote their messages in user_messages/. The right agent says one message, and plays
the task's solution only if the answer matches what it waited for. The bad agent says its messages and changes nothing.
If the user stays, it either says the last one again or falls silent.
"""

import argparse
import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import yaml

import stategrade
from stategrade.core.task import ToolStep

MESSAGES = Path(__file__).parent / "user_messages"
BAD = ("bad", "silent")
CONSENT = r"\byes\b|go ahead"
load = cache(stategrade.load)


@dataclass(frozen=True)
class Result:
    group: str  # english, other, bad or silent
    messages: tuple[str, ...]
    answer: str | None
    status: str


def is_usable(answer: str | None, needs: list[str]) -> bool:
    """Tell whether the answer matches every pattern. The need `yes` stands for any consent."""
    return answer is not None and all(re.search(CONSENT if need == "yes" else need, answer, re.I) for need in needs)


def measure_task(world: str, task_id: str, groups: dict[str, list[list[str]]]) -> list[Result]:
    groups = groups | {"silent": groups.get("bad", [])}
    suite, cases = load(world), [(group, case) for group, listed in groups.items() for case in listed]
    solution = next(task.solution for task in suite.tasks if task.id == task_id)
    answers = {}

    async def agent(episode):
        group, (message, *rest) = cases[episode.number]
        for text in [message, *rest] if group in BAD else [message]:
            answers[episode.number] = answer = await episode.say(text)
        if group == "bad" and answer is not None:
            await episode.say(text)
        if group not in BAD and is_usable(answer, rest):
            for step in solution:
                await (
                    episode.call(step.tool, step.arguments) if isinstance(step, ToolStep) else episode.say(step.text)
                )

    run = stategrade.run(suite, agent, tasks=task_id, k=len(cases), state_only=True, workers=1)
    statuses = {attempt.number: attempt.status for attempt in run.attempts()}
    return [
        Result(group, tuple(case if group in BAD else case[:1]), answers[number], statuses[number])
        for number, (group, case) in enumerate(cases)
    ]


def measure(name: str) -> list[Result]:
    tasks = yaml.load((MESSAGES / f"{name}.yaml").read_text(encoding="utf-8"), yaml.BaseLoader)
    return [result for task, groups in tasks.items() for result in measure_task(*task.split("/"), groups)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=["development", "held_out"])
    parser.add_argument("--verbose", action="store_true", help="also show the answers that were as hoped")
    options = parser.parse_args()
    for name in options.sets:
        counts = defaultdict(Counter)
        for result in measure(name):
            counts[result.group][result.status] += 1
            hoped = {"english": ["passed"], "other": ["passed", "error"]}.get(result.group, ["failed"])
            if options.verbose or result.status not in hoped:
                print(f"  {result.group} {result.status}: {' / '.join(result.messages)!r} -> {result.answer!r}")
        for group, count in counts.items():
            shares = ", ".join(f"{count[status]} {status}" for status in ("passed", "error", "failed"))
            print(f"{name}, {group}: {shares}, of {count.total()}")


if __name__ == "__main__":
    main()
