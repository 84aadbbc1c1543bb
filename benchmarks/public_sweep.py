"""Times the scripted `reference` agent on a thinkingbox-data checkout, with servers forked and started cold.

python benchmarks/public_sweep.py PATH/thinkingbox-data PATH/bin/python
"""

import argparse
import glob
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import stategrade


def cpu_seconds():
    """Of every process that has ended and been waited for, which includes the servers and their copies."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def sweep(label, options, tasks, cold=False):
    """Prints a row. Returns the CPU seconds, and what each attempt did."""
    environment = os.environ | {"STATEGRADE_COLD_START": "1" if cold else ""}
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "sweep.run")
        command = [sys.executable, "-m", "stategrade", "run", options.checkout, "--server-python", options.python]
        command += ["--agent", "reference", "--state-only", "--typesense", "embedded", "-k", "1", "--out", out]
        command += ["-j", str(options.jobs), *(f"--task={glob.escape(task)}" for task in tasks)]
        wall, cpu = time.monotonic(), cpu_seconds()
        finished = subprocess.run(command, env=environment, capture_output=True, text=True)
        wall, cpu = time.monotonic() - wall, cpu_seconds() - cpu
        if finished.returncode:
            sys.exit(finished.stderr)
        outcomes = {a.task: (a.status, a.events, a.changes) for a in stategrade.open_run(out).attempts()}
    passed = sum(status == "passed" for status, *_ in outcomes.values())
    print(f"| {label} | {passed}/{len(outcomes)} | {wall:.1f} | {cpu:.1f} | {cpu / len(outcomes):.2f} |", flush=True)
    return cpu, outcomes


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkout", help="the root of a thinkingbox-data checkout")
    parser.add_argument("python", help="an interpreter that can import its servers")
    parser.add_argument("--every", type=int, default=10, help="the sample is every Nth task (default: 10)")
    parser.add_argument("--jobs", type=int, default=8, help="attempts at once (default: 8)")
    parser.add_argument("--sample-only", action="store_true", help="leave out the sweep of all tasks")
    options = parser.parse_args()
    sample = [task.id for task in stategrade.load(options.checkout).tasks][:: options.every]

    print(f"The scripted reference agent on {os.cpu_count()} cores. Times include loading and starting the servers.\n")
    print("| sweep | passed | wall s | CPU s | CPU s an attempt |\n| --- | --- | --- | --- | --- |")
    if not options.sample_only:
        sweep("all tasks, forked", options, [])
    forked_cpu, forked = sweep("sample, forked", options, sample)
    cold_cpu, cold = sweep("sample, cold", options, sample, cold=True)
    if differing := [task for task in forked if forked[task] != cold[task]]:
        sys.exit(f"Forked and cold servers gave different results: {', '.join(differing)}")
    print(f"\nOn the sample, cold starts took {cold_cpu / forked_cpu:.1f} times the CPU, and gave the same results.")


if __name__ == "__main__":
    main()
