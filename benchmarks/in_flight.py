"""Many attempts in flight against a loopback model that takes a second over each request.

python benchmarks/in_flight.py [-j 1000] [--rounds 15] [--workers N]

The ideal is one request a second for each attempt in flight. The rate is the model's own count over the middle half of
the requests, which leaves out the start and the end of the run.
"""

import argparse
import asyncio
import json
import re
import resource
import sys
import tempfile
import time
from pathlib import Path

from stategrade.core.processes.environment import allow_many_open_files

LIBRARY = Path(__file__).parents[1] / "examples" / "library"
CALL = {"id": "c", "type": "function", "function": {"name": "renew_loan", "arguments": '{"loan_id": 7}'}}


def response(message: dict) -> bytes:
    usage = {"prompt_tokens": 900, "completion_tokens": 20}
    body = json.dumps({"choices": [{"message": {"role": "assistant", **message}}], "usage": usage}).encode()
    return b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%s" % (len(body), body)


async def measure(jobs: int, rounds: int, more: list[str], out: Path) -> None:
    arrivals, calling, done = [], response({"tool_calls": [CALL]}), response({"content": "It is renewed."})

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                body = await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
                arrivals.append(time.perf_counter())
                await asyncio.sleep(1)
                writer.write(done if b'"tool_call_id"' in body else calling)
        except (asyncio.IncompleteReadError, OSError):
            writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0, backlog=4096) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
        model = ["--agent", "openai/slow", "--base-url", url, "--user", "scripted", "--task", "first-renewal"]
        size = ["-j", str(jobs), "-k", str(jobs * rounds), "--out", str(out)]
        command = [sys.executable, "-m", "stategrade", "run", str(LIBRARY), *model, *size, *more]
        process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.DEVNULL)
        assert await process.wait() == 0
    assert len(arrivals) == 2 * jobs * rounds
    middle = arrivals[len(arrivals) // 4 : -len(arrivals) // 4]
    rate, used = len(middle) / (middle[-1] - middle[0]), resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = (used.ru_utime + used.ru_stime) / len(arrivals)
    print(f"{jobs:,} in flight: {rate:.0f} requests a second, {rate / jobs:.0%} of the ideal")
    print(f"stategrade's CPU, with start-up and grading: {cpu * 1e3:.2f} ms a request, {1 / cpu:.0f} a second a core")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("-j", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--workers")
    options = parser.parse_args()
    allow_many_open_files()
    with tempfile.TemporaryDirectory() as scratch:
        more = ["--workers", options.workers] if options.workers else []
        asyncio.run(measure(options.j, options.rounds, more, Path(scratch, "a.run")))


if __name__ == "__main__":
    main()
