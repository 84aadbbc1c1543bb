"""Attempts per second of stategrade and of `tb infer` on the public tasks, with a model that answers at once.

python benchmarks/public_throughput.py PATH/thinkingbox-data SERVERS/bin/python --tb THINKINGBOX/bin/tb

Both start the checkout's servers with the same interpreter. Without --tb, stategrade is measured alone. For Linux. `tb`
needs 127.0.0.1:8108 for its search, so stop any Typesense there, or run this in a network namespace.
"""

import argparse
import ctypes
import glob
import http.client
import json
import os
import resource
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import astuple, dataclass
from pathlib import Path

import yaml

import stategrade
from stategrade.integrations.thinkingbox.servers.search import DEFAULT_ADDRESS, EmbeddedTypesense

MIB = 2**20
SET_CHILD_SUBREAPER = 36
SECONDS_BETWEEN_ROUNDS = 120
ENVIRONMENT = {name: os.environ[name] for name in ("PATH", "HOME", "PYTHONPATH", "TMPDIR") if name in os.environ} | {
    "OPENAI_API_KEY": "made-up",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
}


@dataclass
class Measured:
    attempts: int
    wall: float
    cpu: float
    start_wall: float
    start_cpu: float
    mock_cpu: float
    stored: int
    peak: int

    @classmethod
    def of_all(cls, rounds):
        *summed, peaks = zip(*map(astuple, rounds), strict=True)
        return cls(*map(sum, summed), max(peaks))

    def rate(self, *, with_start):
        return self.attempts / (self.wall - (0 if with_start else self.start_wall))

    @property
    def cpu_each(self):
        return (self.cpu - self.start_cpu) / self.attempts


def tree(pid):
    children = []
    for listing in glob.glob(f"/proc/{pid}/task/*/children"):
        with suppress(OSError):
            children += Path(listing).read_text().split()
    return [pid, *(below for child in children for below in tree(int(child)))]


def over_trees(processes, name, read):
    total = 0
    for pid in (pid for process in processes for pid in tree(process.pid)):
        with suppress(OSError, IndexError):
            total += read(Path(f"/proc/{pid}/{name}").read_text())
    return total


def pss(*processes):
    """Memory in bytes, with each shared page divided among those who share it."""
    return over_trees(processes, "smaps_rollup", lambda text: int(text.split("\nPss:")[1].split()[0]) * 1024)


def cpu_so_far(*processes):
    ticks = over_trees(processes, "stat", lambda text: sum(map(int, text.rpartition(")")[2].split()[11:15])))
    return ticks / os.sysconf("SC_CLK_TCK")


def cpu_of_ended():
    """Of every descendant that has ended. Orphans come to this process, so they count too."""
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def get(port, path):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request("GET", path)
        return json.load(connection.getresponse())


@contextmanager
def running(command, **variables):
    """Its output is shown only if it fails."""
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(list(map(str, command)), env=ENVIRONMENT | variables, stdout=log, stderr=log)
        try:
            yield process
        finally:
            failed = process.poll()
            process.terminate()
            process.wait()
            if failed:
                log.seek(0)
                sys.exit(f"{command[0]} failed:\n{log.read()[-3000:]}")


def held_memory(port, process, attempts, *others):
    """With that many attempts in flight, each at its last request to the model."""
    while get(port, "/status")["held"] < attempts:
        if process.poll() is not None:
            sys.exit(f"The run ended before {attempts} attempts were in flight.")
        time.sleep(0.2)
    memory = pss(process, *others)
    get(port, "/release")
    process.wait()
    return memory


class Ours:
    def __init__(self, options, port, folder):
        self.options, self.port, self.out = options, port, folder / "ours.run"

    def start(self, tasks, k, jobs):
        self.out.unlink(missing_ok=True)
        command = [sys.executable, "-m", "stategrade", "run", self.options.checkout, "--out", self.out, "-k", k]
        command += ["--server-python", self.options.python, "--typesense", "embedded", "--state-only", "-j", jobs]
        command += ["--agent", "openai/gpt-5.4", "--base-url", f"http://127.0.0.1:{self.port}/v1"]
        return running(command + [f"--task={glob.escape(task.id)}" for task in tasks])

    def measure(self, tasks, interlude=None):
        """`interlude` is called now and then, while all attempts wait for the model. It does not count."""
        mock_cpu, cpu, began = get(self.port, "/release")["cpu"], cpu_of_ended(), time.monotonic()
        with self.start(tasks, self.options.k, self.options.jobs) as run:
            while (first := get(self.port, "/status")["first"]) is None and run.poll() is None:
                time.sleep(0.05)
            start_cpu, peak, resumed, start_wall = cpu_so_far(run), 0, time.monotonic(), (first or began) - began
            while run.poll() is None:
                peak = max(peak, pss(run))
                if interlude and time.monotonic() - resumed > SECONDS_BETWEEN_ROUNDS:
                    its_wall, its_cpu = self._wait_for(interlude)
                    began, cpu, resumed = began + its_wall, cpu + its_cpu, time.monotonic()
                with suppress(subprocess.TimeoutExpired):
                    run.wait(timeout=5)  # reading the memory is not cheap
        wall, cpu = time.monotonic() - began, cpu_of_ended() - cpu
        mock_cpu = get(self.port, "/status")["cpu"] - mock_cpu
        passes, ends = [], set()
        for attempt in stategrade.open_run(self.out).attempts():
            passes.append(attempt.status == "passed")
            ends.add(hash((attempt.task, repr(attempt.changes))))
        print(f"Our {len(passes):,} attempts left {len(ends):,} different sets of records.\n", flush=True)
        require_passes("stategrade", passes, len(tasks) * self.options.k)
        return Measured(len(passes), wall, cpu, start_wall, start_cpu, mock_cpu, self.out.stat().st_size, peak)

    def _wait_for(self, interlude):
        """Returns its time and CPU. Near the run's end too few attempts are left to hold, and it is left out."""
        get(self.port, "/hold")
        deadline, spent = time.monotonic() + 3, (0, 0)
        while (held := get(self.port, "/status")["held"]) < self.options.jobs and time.monotonic() < deadline:
            time.sleep(0.02)
        if held >= self.options.jobs:
            began, cpu = time.monotonic(), cpu_of_ended()
            interlude()
            spent = time.monotonic() - began, cpu_of_ended() - cpu
        get(self.port, "/release")
        return spent

    def memory(self, tasks, k):
        get(self.port, "/hold")
        with self.start(tasks, k, len(tasks) * k) as run:
            return held_memory(self.port, run, len(tasks) * k)


class Theirs:
    def __init__(self, options, port, folder, proxy=None, infer_flags=()):
        self.proxy, self.infer_flags = proxy or [options.tb, "mcp-start"], infer_flags
        self.options, self.port, self.folder, self.out = options, port, folder, folder / "theirs.jsonl"
        self.checkout = Path(options.checkout).resolve()
        servers = (self.checkout / "servers" / "servers.yaml").read_text()
        (folder / "servers.yaml").write_text(servers.replace("{python}", os.path.abspath(options.python)))

    @contextmanager
    def start(self, tasks, k, jobs):
        with socket.create_server(("127.0.0.1", 0)) as free:
            proxy_port = free.getsockname()[1]
        model = {"type": "aoai", "deployment": "mock", "credential": {"type": "api-key", "api_key": "made-up"}}
        model["endpoint_url"] = f"http://127.0.0.1:{self.port}/v1/chat/completions"
        config = {"orchestrator": {"type": "thinkingbox", "agent_model": model}, "judge_model": model}
        config |= {"user_model": model, "mcp_proxy": {"endpoint_url": f"http://127.0.0.1:{proxy_port}", "timeout": 900}}
        (self.folder / "config.yaml").write_text(yaml.safe_dump(config))
        (self.folder / "tests.yaml").write_text(yaml.safe_dump([task.id for task in tasks]))
        self.out.unlink(missing_ok=True)
        serve = [*self.proxy, "--port", proxy_port, "--servers", self.folder / "servers.yaml"]
        infer = [self.options.tb, "infer", "-c", self.folder / "config.yaml", "--dataset", self.checkout / "dataset"]
        infer += ["--agent", "think", "--test-list", self.folder / "tests.yaml", "-r", k, "-b", jobs, "-o", self.out]
        with running(serve, THINKINGBOX_DATA=str(self.checkout)) as proxy:
            while proxy.poll() is None and not is_listening(proxy_port):
                time.sleep(0.05)
            with running([*infer, *self.infer_flags]) as run:
                yield run, proxy

    def timed(self, tasks, k):
        cpu, began = cpu_of_ended(), time.monotonic()
        with self.start(tasks, k, self.options.jobs) as (run, proxy):
            peak = 0
            while run.poll() is None:
                peak = max(peak, pss(run, proxy))
                with suppress(subprocess.TimeoutExpired):
                    run.wait(timeout=5)
            wall = time.monotonic() - began
        return wall, cpu_of_ended() - cpu, peak

    def measure(self, tasks, k):
        start_wall, start_cpu, _ = self.timed(tasks, 0)  # everything but the attempts
        mock_cpu = get(self.port, "/release")["cpu"]
        wall, cpu, peak = self.timed(tasks, k)
        mock_cpu = get(self.port, "/status")["cpu"] - mock_cpu
        passes = [(json.loads(line)["test_result"] or {}).get("result") for line in self.out.open()]
        require_passes("tb infer", passes, len(tasks) * k)
        return Measured(len(passes), wall, cpu, start_wall, start_cpu, mock_cpu, self.out.stat().st_size, peak)

    def memory(self, tasks, k):
        get(self.port, "/hold")
        with self.start(tasks, k, len(tasks) * k) as (run, proxy):
            return held_memory(self.port, run, len(tasks) * k, proxy)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def require_passes(harness, passes, expected):
    if (passed := sum(map(bool, passes))) != expected or len(passes) != expected:
        sys.exit(f"{harness} passed {passed} of {len(passes)} attempts, where all of {expected} should pass.")


def spread(tasks, count):
    return [tasks[n * len(tasks) // count] for n in range(count)] if count < len(tasks) else tasks


def start_mock(tasks, folder, stack):
    def calls(task):
        return [(step.tool, step.arguments) for step in task.solution]

    listed = [{"request": task.request, "background": task.user.background, "calls": calls(task)} for task in tasks]
    (folder / "tasks.json").write_text(json.dumps(listed))
    command = [sys.executable, Path(__file__).with_name("public_mock.py"), folder / "tasks.json"]
    return int(stack.enter_context(subprocess.Popen(command, stdin=-1, stdout=-1)).stdout.readline())


def serve_search(stack):
    """For `tb`, from this process, so that its CPU does not count against it. Ours counts."""
    try:
        search = stack.enter_context(EmbeddedTypesense(DEFAULT_ADDRESS[1]))
    except OSError as error:
        sys.exit(f"The search for tb cannot be served at 127.0.0.1:{DEFAULT_ADDRESS[1]}: {error.strerror}")
    threading.Thread(target=search.serve_forever, daemon=True).start()
    stack.callback(search.shutdown)


def show(sides):
    rows = {
        "attempts, all passed": lambda m: f"{m.attempts:,}",
        "wall s, of which start-up": lambda m: f"{m.wall:.1f}, {m.start_wall:.1f}",
        "CPU s, of which start-up": lambda m: f"{m.cpu:.1f}, {m.start_cpu:.1f}",
        "attempts a second, with start-up": lambda m: f"{m.rate(with_start=True):.2f}",
        "attempts a second, without": lambda m: f"{m.rate(with_start=False):.2f}",
        "CPU ms an attempt, without start-up": lambda m: f"{m.cpu_each * 1000:,.1f}",
        "the mock's CPU ms an attempt": lambda m: f"{m.mock_cpu / m.attempts * 1000:.1f}",
        "peak PSS, MiB, read every 5 s": lambda m: f"{m.peak / MIB:,.0f}",
        "MB stored": lambda m: f"{m.stored / 1e6:.1f}",
        "bytes stored an attempt": lambda m: f"{m.stored / m.attempts:,.0f}",
    }
    print(f"| | {' | '.join(sides)} |\n|{' --- |' * (len(sides) + 1)}")
    for label, cell in rows.items():
        print(f"| {label} | {' | '.join(map(cell, sides.values()))} |")
    if len(sides) > 1:
        ours, theirs = sides.values()
        ratios = [ours.rate(with_start=counted) / theirs.rate(with_start=False) for counted in (True, False)]
        print(f"\nRatio: {ratios[0]:.1f} with our start-up and without theirs; {ratios[1]:.1f} without either.")
        print(
            f"By CPU an attempt, which other work on the machine disturbs less: {theirs.cpu_each / ours.cpu_each:.1f}."
        )
    print(flush=True)


def show_speed(ours, theirs, tasks, their_tasks):
    """A shared machine's speed drifts by tens of percent, so `tb` has rounds before, during and after our run."""
    rounds = []

    def their_round():
        rounds.append(theirs.measure(their_tasks, 1))

    theirs.timed(their_tasks[:1], 1)  # compiles whatever it had not
    their_round()
    measured = ours.measure(tasks, their_round)
    their_round()
    show({"stategrade": measured, "tb infer": Measured.of_all(rounds)})
    print("Attempts a second in tb's rounds:", ", ".join(f"{m.rate(with_start=False):.2f}" for m in rounds), "\n")


def show_memory(label, harness, few, *larger):
    """What each further attempt adds, so the warm parents and the loaded dataset do not count."""
    base = harness.memory(few, 1)
    for tasks, k in larger:
        each = (harness.memory(tasks, k) - base) / (len(tasks) * k - len(few)) / MIB
        setting = f"{len(tasks)} tasks x {k} against {len(few)} x 1, which take {base / MIB:,.0f} MiB in all"
        print(f"{label}: {each:.1f} MiB of PSS for each further attempt in flight ({setting})", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkout", help="the root of a thinkingbox-data checkout")
    parser.add_argument("python", help="an interpreter that can import its servers")
    parser.add_argument("--tb", help="the `tb` program of an installed ThinkingBox")
    parser.add_argument("--tasks", type=int, help="a sample of this many, evenly spread (default: all)")
    parser.add_argument("--tb-tasks", type=int, default=20, help="of those, for each round of tb (default: 20)")
    parser.add_argument("-k", type=int, default=20, help="our attempts at each task (default: 20)")
    parser.add_argument("--jobs", type=int, default=8, help="attempts at once, on both sides (default: 8)")
    parser.add_argument("--only", choices=["speed", "memory"], help="leave out the other measurement")
    options = parser.parse_args()
    ctypes.CDLL(None).prctl(SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    everything = stategrade.load(options.checkout).tasks
    tasks = spread(everything, options.tasks or len(everything))
    unjudged = [task for task in tasks if not task.needs_judge]  # tb cannot leave rubrics out
    few = list({task.domain: task for task in unjudged}.values())
    print(f"{len(tasks)} tasks on {os.cpu_count()} cores, at a load of {os.getloadavg()[0]:.1f}.\n", flush=True)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        ours = Ours(options, start_mock(tasks, folder, stack), folder)
        theirs = options.tb and Theirs(options, start_mock(tasks, folder, stack), folder)
        if theirs:
            serve_search(stack)
        if options.only != "memory" and theirs:
            show_speed(ours, theirs, tasks, spread(unjudged, options.tb_tasks))
        elif options.only != "memory":
            show({"stategrade": ours.measure(tasks)})
        if options.only != "speed":
            show_memory("stategrade", ours, few, (few, 20), (spread(tasks, 100), 1))
            if theirs:
                show_memory("tb infer", theirs, few, (few, 3))


if __name__ == "__main__":
    main()
