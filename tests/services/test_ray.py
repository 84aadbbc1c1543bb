"""Runs on a real Ray cluster. It and its drivers live in a network namespace of their own."""

import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import stategrade
from support.command import COMMAND, wait_until
from support.suites import LIBRARY, ROOT, write
from support.witnessed import callers, is_running, saved, verdicts, witnessed_suite

pytestmark = pytest.mark.service

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}


class Cluster:
    def __init__(self, process, environment):
        self._process, self._environment = process, environment
        self.address = self._await("address").split()[1]

    def start(self, *arguments, address=None):
        inside = ["nsenter", "--net", "--target", str(self._process.pid), *COMMAND]
        command = [*inside, "run", *map(str, arguments), "--ray", address or self.address, "--out", "ray.run"]
        return subprocess.Popen(command, env=self._environment, stderr=subprocess.PIPE, **PIPES)

    def run(self, *arguments, **options):
        with self.start(*arguments, **options) as driver:
            _, err = driver.communicate(timeout=300)
        return driver.returncode, err

    def kill_a_node(self):
        print(file=self._process.stdin, flush=True)
        self._await("killed")

    def _await(self, word):
        return next(line for line in self._process.stdout if line.startswith(word))


@pytest.fixture(scope="module")
def cluster():
    if importlib.util.find_spec("ray") is None:
        pytest.skip("Ray is not installed: pip install '.[ray]'")
    if not shutil.which("nsenter") or subprocess.run(["unshare", "-n", "true"], capture_output=True).returncode:
        pytest.skip("Ray is only started in a network namespace, and `unshare -n` cannot make one here")
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home:  # Ray needs short socket paths
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        quiet = {"HOME": home, "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        environment = {"PATH": os.environ["PATH"], "RAY_TMPDIR": home, **quiet}
        command = ["unshare", "-n", sys.executable, "-P", ROOT / "tests" / "support" / "ray_cluster.py"]
        with subprocess.Popen(command, env=environment, cwd=home, **PIPES) as process:
            yield Cluster(process, environment)
            process.communicate(timeout=120)


def here(suite, agent, **options):
    return verdicts(stategrade.run(suite, agent, workers=1, state_only=True, out="here.run", **options).path)


def test_the_suite_travels_without_its_hidden_files_and_gives_the_same_results(cluster):
    suite = write(witnessed_suite(0.05), {".env": "KEY=secret"})

    assert cluster.run(suite, "--agent", "sloppy:0.5", "-k", 100)[0] == 0

    _, *workers = callers()
    made = [line.split(maxsplit=2) for line in Path("calls").read_text().splitlines()]
    places = {place for pid, _, place in made if int(pid) in workers}
    assert (len(workers), len(places)) == (2, 2)
    assert not any(".env" in place or str(Path.cwd()) in place for place in places)
    wait_until(lambda: not any(map(is_running, workers)) and not any(Path(p.split()[0]).exists() for p in places))
    assert verdicts("ray.run") == here(suite, "sloppy:0.5", k=100)


@pytest.mark.parametrize(
    ("suite", "agent"), [(LIBRARY, f"replay:{LIBRARY / 'replays.jsonl'}"), ("retail:train=5", "sloppy:0.5")]
)
def test_replay_files_and_bundled_worlds_travel_too(cluster, suite, agent):
    assert cluster.run(suite, "--agent", agent, "--state-only", "-k", 2)[0] == 0

    assert verdicts("ray.run") == here(suite, agent, k=2)


def test_a_suite_that_reaches_outside_its_folder_is_refused(cluster):
    suite = witnessed_suite()
    (suite / "schema.sql").rename("schema.sql")
    write(suite, {"suite.yaml": "database: ../schema.sql\ntools: tools.py"})

    code, err = cluster.run(suite, "--agent", "reference")

    assert (code, "schema.sql does not exist" in err, "Traceback" in err) == (2, True, False)


def test_no_cluster_is_ever_started(cluster):
    code, err = cluster.run(witnessed_suite(), "--agent", "reference", address="127.0.0.1:9")

    assert (code, "no cluster answers there" in err) == (2, True)


def test_the_attempts_of_a_killed_node_are_made_again(cluster):
    suite = witnessed_suite(0.02)
    with cluster.start(suite, "--agent", "sloppy:0.5", "-k", 300) as driver:
        wait_until(lambda: len(callers()) == 3 and saved("ray.run") > 20, seconds=200)
        cluster.kill_a_node()
        _, err = driver.communicate(timeout=300)

    assert (driver.returncode, "a worker was lost" in err) == (0, True)
    wait_until(lambda: not any(map(is_running, callers())))
    assert verdicts("ray.run") == here(suite, "sloppy:0.5", k=300)
