"""What django-helpdesk's starts cost: an attempt's CPU with and without `reuse`, and the wait beside a slow model.

python benchmarks/app_starts.py [-k 20] [--reply 5]

Set up examples/helpdesk-django first, as its README says. The CPU is that of stategrade, of all its processes and of
the PostgreSQL server, which must be on this machine and otherwise idle. It is counted over k attempts in the
middle of a run at -j 1. The model is a mock on loopback that plays the solution.
"""

import argparse
import asyncio
import itertools
import json
import os
import shutil
import tempfile
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median

import psutil
import psycopg

import stategrade
from stategrade.suites.sandboxes import Sandboxes

EXAMPLE = Path(__file__).parents[1] / "examples/helpdesk-django"
FOLLOW_UP = {"ticket": 1, "user": 1, "new_status": 3, "public": True, "comment": "The printer works again."}
CALLS = [("listTickets", {}), ("createFollowUp", FOLLOW_UP)]
WARM_UP = 2  # attempts that pay for imports and first copies


def read_cpu(*roots: psutil.Process) -> float:
    """Return the CPU seconds of these processes and their descendants, live or ended."""
    total = 0.0
    for process in (each for root in roots for each in (root, *root.children(recursive=True))):
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total


def run(agent, *, reuse: bool, **options) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(EXAMPLE, Path(scratch, "suite"), ignore=shutil.ignore_patterns(".venv", "open.yaml"))
        settings = [line for line in (folder / "suite.yaml").read_text().splitlines() if "reuse:" not in line]
        settings.insert(settings.index("app:") + 1, f"  reuse: {json.dumps(reuse)}")
        (folder / "suite.yaml").write_text("\n".join(settings))
        attempts = stategrade.run(folder, agent, out=Path(scratch, "a.run"), **options).attempts()
        assert {attempt.status for attempt in attempts} == {"passed"}, [attempt.error for attempt in attempts]


def measure_cpu(k: int, *, reuse: bool) -> float:
    with psycopg.connect(os.environ["HELPDESK_DATABASE_URL"]) as connection:
        postgres = psutil.Process(connection.info.backend_pid).parent()
    readings, numbers = [], itertools.count()

    async def agent(episode) -> None:
        if next(numbers) in (WARM_UP, WARM_UP + k):
            readings.append(read_cpu(psutil.Process(), postgres))
        for call in CALLS:
            await episode.call(*call)
        await episode.say("It is resolved.")

    run(agent, reuse=reuse, k=WARM_UP + k + 2, jobs=1)  # one more, so that k starts fall between the readings
    return (readings[-1] - readings[0]) / k


def measure_waits(k: int, jobs: int, reply_seconds: float) -> list[float]:
    """Return how long each attempt waited for its sandbox, in the order of their starts."""

    class Model(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            messages = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"]
            message = {"role": "assistant", "content": "It is resolved."}
            if (turn := sum(each["role"] == "tool" for each in messages)) < len(CALLS):
                function = {"name": CALLS[turn][0], "arguments": json.dumps(CALLS[turn][1])}
                message = {
                    "role": "assistant",
                    "tool_calls": [{"id": f"c{turn}", "type": "function", "function": function}],
                }
            time.sleep(reply_seconds)
            body = json.dumps({"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments) -> None:
            pass

    waits, take = [], Sandboxes._take_backend

    async def timed(*arguments, **options):
        started, position = asyncio.get_running_loop().time(), len(waits)
        waits.append(0.0)
        backend = await take(*arguments, **options)
        waits[position] = asyncio.get_running_loop().time() - started
        return backend

    Sandboxes._take_backend = timed
    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/v1"
        run("openai/mock", reuse=False, k=k, jobs=jobs, base_url=url, user="scripted")
        server.shutdown()
    return waits[-k:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("-k", type=int, default=20)
    parser.add_argument("-j", type=int, default=2, help="beside the model")
    parser.add_argument("--reply", type=float, default=5, help="the model's seconds for a reply")
    given = parser.parse_args()
    os.environ |= {"STATEGRADE_NO_CACHE": "1", "OPENAI_API_KEY": "none"}
    cold, reused = (measure_cpu(given.k, reuse=reuse) for reuse in (False, True))
    print(f"CPU for each attempt: {cold:.3f} s with a cold start, {reused:.3f} s with reuse, or {reused / cold:.1%}")
    waits = measure_waits(given.k, given.j, given.reply)
    first, later = waits[: given.j], waits[given.j :]
    print(
        f"Beside a model of {given.reply:g} s a reply, the first {given.j} attempts waited {median(first):.2f} s for "
        f"their sandbox. The other {len(later)} waited {median(later):.3f} s, and {max(later):.3f} s at most."
    )


if __name__ == "__main__":
    main()
