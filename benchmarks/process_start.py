"""Measure what supervision adds to the start and end of a process, in CPU time."""

import asyncio
import resource
import subprocess

from stategrade.core.processes.supervisor import run_supervised

STARTS = 200


def cpu_seconds() -> float:
    used = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in used)


async def main() -> None:
    start = cpu_seconds()
    for _ in range(STARTS):
        subprocess.run(["true"], check=True)
    bare = cpu_seconds()
    for _ in range(STARTS):
        async with run_supervised(["true"]) as process:
            await process.wait()
    for label, seconds in (("alone", bare - start), ("under a reaper", cpu_seconds() - bare)):
        print(f"`true` {label}: {1000 * seconds / STARTS:.1f} ms of CPU")


if __name__ == "__main__":
    asyncio.run(main())
