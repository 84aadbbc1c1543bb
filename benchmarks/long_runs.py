"""The time, memory and file size of a run ten times as long, and how soon `--help` answers.

python benchmarks/long_runs.py [--attempts 10000]
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import stategrade

COMMAND = [sys.executable, "-m", "stategrade"]
_BYTES_IN_RSS = 1 if sys.platform == "darwin" else 1024


def measured(*command: object) -> tuple[float, float]:
    """Its CPU seconds, which other work on the machine disturbs less than its time, and its peak MiB."""
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == 0, command
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * _BYTES_IN_RSS / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--attempts", type=int, default=10_000, help="of the shorter run")
    attempts, tasks = parser.parse_args().attempts, len(stategrade.load("retail").tasks)
    figures = []
    print("sloppy:0.2 (scripted) on retail, in one process, with its scorecard at the end")
    with tempfile.TemporaryDirectory() as scratch:
        for k in (-(-attempts // tasks), -(-attempts // tasks) * 10):
            run = Path(scratch, f"{k}.run")
            agent = ("--agent", "sloppy:0.2", "--state-only", "--workers", 1)
            seconds, memory = measured(*COMMAND, "run", "retail", *agent, "-k", k, "--out", run)
            figures.append((seconds, memory))
            size = run.stat().st_size / (k * tasks) / 1e3
            print(f"{k * tasks:>8,} attempts: {seconds:6.1f} CPU s, peak {memory:.0f} MiB, {size:.1f} KB an attempt")
    print(
        "ten times the attempts: {:.1f} times the time, {:.2f} times the memory".format(
            *(b / a for a, b in zip(*figures, strict=True))
        )
    )
    bare, helped = (
        median(measured(*c)[0] for _ in range(9)) for c in ([sys.executable, "-c", ""], [*COMMAND, "--help"])
    )
    print(f"--help: {helped:.2f} s, where Python alone starts in {bare:.2f} s")


if __name__ == "__main__":
    main()
