"""The real `tb infer` through its own proxy and through `stategrade tb mcp-start`: its verdicts, and its time.

python benchmarks/proxy_gain.py PATH/thinkingbox-data SERVERS/bin/python THINKINGBOX/bin/tb

A scripted model answers at once with each task's solution, and in every third task leaves out the last call. For Linux.
`tb` needs 127.0.0.1:8108 for its search, so stop any Typesense there, or run this in a network namespace.
"""

import argparse
import ctypes
import json
import os
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from public_throughput import SET_CHILD_SUBREAPER, Theirs, cpu_of_ended, cpu_so_far, serve_search, spread, start_mock

import stategrade


@dataclass
class Side:
    results: dict
    wall: float
    cpu: float
    proxy_cpu: float


def both_proxies(options, port, folder):
    flags = ["--dump", "tools"]
    own = Theirs(options, port, folder, infer_flags=flags)
    (folder / "ours").mkdir()
    proxy = [sys.executable, "-m", "stategrade", "tb", "mcp-start", "--typesense", "embedded"]
    ours = Theirs(options, port, folder / "ours", [*proxy, "--server-python", options.python], flags)
    (ours.folder / "servers.yaml").write_text((ours.checkout / "servers" / "servers.yaml").read_text())
    return {"tb mcp-start": own, "stategrade tb mcp-start": ours}


def measure(harness, tasks, k, jobs):
    """From the proxy's start, so the warming of our servers counts."""
    cpu, began = cpu_of_ended(), time.monotonic()
    with harness.start(tasks, k, jobs) as (run, proxy):
        run.wait()
        wall, proxy_cpu = time.monotonic() - began, cpu_so_far(proxy)
    lines = map(json.loads, harness.out.read_text().splitlines())
    results = {(result["uid"], result["metadata"]["repetition"]): result for result in lines}
    return Side(results, wall, cpu_of_ended() - cpu, proxy_cpu)


def verdict(result):
    test = result["test_result"]
    return "error" if not test or test["is_system_error"] else "passed" if test["result"] else "failed"


def tool_answers(result):
    return [message["content"] for message in result["messages"] if message["T"] == "ToolResponse"]


def compare(own, ours):
    """Whether the verdicts are the same, and none is an error."""
    differing = {}
    for label, part in (("verdict", verdict), ("tools", lambda result: result["tools"]), ("answers", tool_answers)):
        differing[label] = [key for key, result in own.results.items() if part(result) != part(ours.results[key])]
        print(f"The same {label}: {len(own.results) - len(differing[label])} of {len(own.results)}")
        for uid in sorted({uid for uid, _ in differing[label]}):
            print(f"  not in {uid}")
    return not differing["verdict"] and "error" not in map(verdict, own.results.values())


def show(sides):
    def counts(side):
        verdicts = [verdict(result) for result in side.results.values()]
        return ", ".join(str(verdicts.count(kind)) for kind in ("passed", "failed", "error"))

    own, ours = sides.values()
    print(f"| | {' | '.join(sides)} | ratio |\n|{' --- |' * 4}")
    print(f"| passed, failed, error (scripted) | {counts(own)} | {counts(ours)} | |")
    rows = {"wall s": "wall", "CPU s, with tb infer's own": "cpu", "CPU s of the proxy and its servers": "proxy_cpu"}
    for label, name in rows.items():
        before, after = getattr(own, name), getattr(ours, name)
        print(f"| {label} | {before:.1f} | {after:.1f} | {before / after:.1f} |")
    print()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkout", help="the root of a thinkingbox-data checkout")
    parser.add_argument("python", help="an interpreter that can import its servers")
    parser.add_argument("tb", help="the `tb` program of an installed ThinkingBox")
    parser.add_argument("--tasks", type=int, default=15, help="a sample of this many, evenly spread (default: 15)")
    parser.add_argument("-k", type=int, default=3, help="attempts at each task (default: 3)")
    parser.add_argument("--jobs", type=int, default=8, help="attempts at once (default: 8)")
    options = parser.parse_args()
    ctypes.CDLL(None).prctl(SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    sample = spread([task for task in stategrade.load(options.checkout).tasks if not task.needs_judge], options.tasks)
    tasks = [replace(task, solution=task.solution[:-1]) if n % 3 == 2 else task for n, task in enumerate(sample)]
    cores, load = len(os.sched_getaffinity(0)), os.getloadavg()[0]
    print(f"{len(tasks)} tasks x {options.k}; cores: {cores}; load: {load:.1f}.\n", flush=True)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        harnesses = both_proxies(options, start_mock(tasks, folder, stack), folder)
        serve_search(stack)
        sides = {name: measure(harness, tasks, options.k, options.jobs) for name, harness in harnesses.items()}
    show(sides)
    if not compare(*sides.values()):
        sys.exit("The verdicts differ, or an attempt ended in an error.")


if __name__ == "__main__":
    main()
