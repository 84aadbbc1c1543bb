"""Builds two large runs of made-up attempts, and times their report, their comparison and both pages in Chromium.

python benchmarks/report_speed.py [--tasks 507] [-k 20] [--words 400] [--repeats 3] [--keep DIR]

An attempt has 15 calls with results of 1 to 2 KB. The lookups give the same at every attempt at a task; the writes
and all that is said differ. Chromium is STATEGRADE_TEST_CHROMIUM, or the one on PATH.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import accumulate
from pathlib import Path
from statistics import median

from playwright.sync_api import Page, sync_playwright

from stategrade.core.attempt import Attempt, Finding, SuccessSigns, Tokens, Usage
from stategrade.core.changes import Change
from stategrade.core.events import Call, Message
from stategrade.results.store.records import RunInfo, TaskInfo
from stategrade.results.store.writer import open_writer

LOOKUPS, WRITES, TURNS = 12, 3, 5
DOMAINS = ("retail", "travel", "insurance", "bank", "consulting")


class Author:
    """Words by Zipf's law, in no order, so they compress no better than prose."""

    def __init__(self, seed: int) -> None:
        self.chance = random.Random(seed)
        letters = "eeeetttaaaooiinnsshhrrdlcumwfgypb"
        self.words = ["".join(self.chance.choices(letters, k=self.chance.randint(2, 8))) for _ in range(3000)]
        self.weights = list(accumulate(1 / rank for rank in range(1, len(self.words) + 1)))

    def text(self, words: int) -> str:
        return " ".join(self.chance.choices(self.words, cum_weights=self.weights, k=words))

    def record(self) -> dict:
        items = [
            {"id": f"IT-{self.chance.randrange(10**6)}", "name": self.text(3), "status": "open", "note": self.text(9)}
            for _ in range(self.chance.randint(7, 13))
        ]
        return {"id": self.chance.randrange(10**5), "items": items}


def attempt_at(task: str, number: int, records: list[dict], passes: bool, words: int, author: Author) -> Attempt:
    chance = author.chance
    calls = [Call(f"get_{n}", {"id": r["id"]}, json.dumps(r), changes=[]) for n, r in enumerate(records[:LOOKUPS])]
    swapped = chance.randrange(LOOKUPS - 1)
    calls[swapped], calls[swapped + 1] = calls[swapped + 1], calls[swapped]
    wrong = None if passes else chance.choice(["solved", "pending", "closed"])
    table = f"table_{records[0]['id'] % 12}"
    for position, record in enumerate(records[LOOKUPS:]):
        row = {"id": record["id"], "status": wrong if wrong and not position else "hold", "summary": author.text(12)}
        change = Change(table, {"id": row["id"]}, row | {"status": "open", "summary": ""}, row)
        calls.append(Call(f"update_{position}", row, json.dumps(record | row), changes=[change]))
    events = []
    for turn in range(TURNS):
        share = len(calls) // TURNS
        events += [Message("user", author.text(words // TURNS // 4)), *calls[turn * share : (turn + 1) * share]]
        events.append(Message("agent", author.text(words // TURNS * 3 // 4)))
    tokens = Tokens(input=900, cached=7000, output=chance.randint(60, 200))
    usage = [Usage("agent", tokens, tokens.output * 3e-5, chance.uniform(1, 4)) for _ in range(len(calls) + TURNS)]
    usage += [Usage("user", Tokens(input=600, output=30), 2e-4, 1.0)] * TURNS
    failure = wrong and {
        "findings": [Finding("wrong", table, "status", "hold", wrong, {"id": records[LOOKUPS]["id"]})],
        "blame": LOOKUPS,
        "blamed_tool": "update_0",
        "signature": "wrong_state_update",
    }
    return Attempt(
        task,
        number,
        "passed" if passes else "failed",
        appearance=SuccessSigns(True, True, True),
        ending="user_done",
        events=events,
        changes=[change for call in calls for change in call.changes],
        usage=usage,
        seconds=sum(request.seconds for request in usage),
        **failure or {},
    )


def build(path: Path, tasks: int, k: int, words: int, seed: int) -> None:
    author = Author(seed)
    infos = [TaskInfo(f"{DOMAINS[n % 5]}_cases.py:test_{n:03}", k, DOMAINS[n % 5]) for n in range(tasks)]
    with open_writer(path) as run, run.transaction():
        run.save_description(RunInfo("a made-up suite", "made-up", scripted=True), infos, {})
        for info in infos:
            records = [author.record() for _ in range(LOOKUPS + WRITES)]
            rate = author.chance.betavariate(0.55, 0.29)  # 65% of attempts pass, and most tasks are flaky
            for number in range(k):
                run.save(attempt_at(info.id, number, records, author.chance.random() < rate, words, author))


def time_command(name: str, repeats: int, *arguments: object) -> None:
    times = []
    for _ in range(repeats):
        start, before = time.perf_counter(), os.times()
        subprocess.run([sys.executable, "-m", "stategrade", *map(str, arguments)], check=True, capture_output=True)
        after = os.times()
        cpu = after.children_user + after.children_system - before.children_user - before.children_system
        times.append((time.perf_counter() - start, cpu))
    wall, cpu = map(median, zip(*times, strict=True))
    print(f"{name:<28}{wall:6.2f} s ({cpu:.2f} s of CPU)")


PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"
OPENED = """async () => {
    document.querySelector("#grid .cell.failed, .changes a").click();
    while (!document.querySelector("#viewer .step")) await new Promise(requestAnimationFrame);
    document.getElementById("close").click();
}"""
SEARCHED = """async (words) => {
    const box = document.querySelector("[type=search]");
    box.value = words;
    box.dispatchEvent(new Event("input", {bubbles: true}));
    do await new Promise(done => setTimeout(done, 20));
    while (document.querySelector("#grid:not([aria-busy=false])"));
}"""


def time_page(file: Path, chromium: str, repeats: int) -> None:
    """Usable means read to its end, laid out and painted, with its scripts running."""
    whole = "this file leaves out" not in file.read_text(encoding="utf-8")
    print(f"{'the file':<28}{file.stat().st_size / 1e6:6.2f} MB, {'all' if whole else 'some'} conversations")
    times = defaultdict(list)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--host-resolver-rules=MAP * ~NOTFOUND"])
        for _ in range(repeats):
            page = browser.new_page()
            for name, wall, cpu in time_steps(page, file):
                times[name].append((wall, cpu))
            page.close()
    for name, measured in times.items():
        wall, cpu = map(median, zip(*measured, strict=True))
        print(f"{name:<28}{wall:6.2f} s ({cpu:.2f} s of the page's CPU)")


def time_steps(page: Page, file: Path) -> Iterator[tuple[str, float, float]]:
    tools = page.context.new_cdp_session(page)
    tools.send("Performance.enable")

    def measure(name: str, action: Callable[[], object]) -> tuple[str, float, float]:
        start, before = time.perf_counter(), read_cpu()
        action()
        page.evaluate(PAINTED)
        return name, time.perf_counter() - start, read_cpu() - before

    def read_cpu() -> float:
        metrics = tools.send("Performance.getMetrics")["metrics"]
        return next(metric["value"] for metric in metrics if metric["name"] == "ProcessTime")

    yield measure("the page is usable after", lambda: page.goto(file.resolve().as_uri(), timeout=0))
    yield measure("a conversation opens in", lambda: page.evaluate(OPENED))
    if page.locator("#grid").count():
        yield measure("the first search takes", lambda: page.evaluate(SEARCHED, "solved"))
        yield measure("a later search takes", lambda: page.evaluate(SEARCHED, "IT-4242"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tasks", type=int, default=507)
    parser.add_argument("-k", type=int, default=20)
    parser.add_argument("--words", type=int, default=400, help="that the user and the agent say in an attempt")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave the runs and their pages here")
    options = parser.parse_args()
    if not (chromium := os.environ.get("STATEGRADE_TEST_CHROMIUM") or shutil.which("chromium")):
        parser.error("no Chromium was found; .ci/install-chromium installs one")
    with tempfile.TemporaryDirectory() as scratch:
        folder, repeats = options.keep or Path(scratch), options.repeats
        runs = [folder / "large.run", folder / "other.run"]
        for seed, run in enumerate(runs):
            run.unlink(missing_ok=True)
            build(run, options.tasks, options.k, options.words, seed)
        print(f"{options.tasks * options.k:,} attempts, {runs[0].stat().st_size / 1e6:.0f} MB; medians of {repeats}")
        time_command("start-up alone", repeats, "--version")
        time_command("report", repeats, "report", runs[0])
        for command, *arguments in (("report", runs[0]), ("compare", *runs)):
            page = folder / f"{command}.html"
            time_command(f"{command} --html", repeats, command, *arguments, "--html", page)
            time_page(page, chromium, repeats)


if __name__ == "__main__":
    main()
