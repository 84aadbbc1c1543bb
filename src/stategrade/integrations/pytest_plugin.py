"""Collect each task of a suite.yaml as a pytest test. Until an agent is named, this does and imports nothing."""

import glob
import re
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

import stategrade

if TYPE_CHECKING:
    from stategrade import Suite
    from stategrade.core.processes.children import MarkedProcesses

_OPTIONS = {
    "agent": "the agent, as for `stategrade run`; naming one makes each task of a suite.yaml a test",
    "passes": "how many of how many attempts at a task must pass, as in 19/20; default 20/20",
    "user": "the simulated user",
    "judge": "the model that answers rubrics, or `none` to grade the records alone",
    "base_url": "a compatible server for openai/ models",
    "jobs": "attempts at once",
    "set": "settings, as ROLE.KEY=VALUE with spaces between them",
}
_CHILDREN = pytest.StashKey["MarkedProcesses"]()
_THRESHOLD = pytest.StashKey[tuple[int, int]]()  # the passes needed, and the number of attempts


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("stategrade")
    for name, text in _OPTIONS.items():
        group.addoption(f"--stategrade-{name.replace('_', '-')}", metavar=name.upper(), help=text)
        parser.addini(f"stategrade_{name}", text)


def pytest_configure(config: pytest.Config) -> None:
    given = _get_option(config, "passes") or "20/20"
    threshold = re.fullmatch(r"\s*(\d+)\s*(?:/|of)\s*(\d+)\s*", given)
    if not threshold or not 0 < int(threshold[1]) <= int(threshold[2]):
        raise pytest.UsageError(f"stategrade_passes is the passes needed out of the attempts, as in 19/20, not {given}")
    if not (_get_option(config, "jobs") or "1").isdecimal():
        raise pytest.UsageError("stategrade_jobs is a whole number")
    config.stash[_THRESHOLD] = int(threshold[1]), int(threshold[2])


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if file_path.name in ("suite.yaml", "suite.yml") and _get_option(parent.config, "agent"):
        return SuiteFile.from_parent(parent, path=file_path)
    return None


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    """Mask what pytest captured of an agent's output and logs."""
    report = (yield).get_result()
    if isinstance(item, TaskTest):
        from stategrade.core.secrets import mask_log

        report.sections = [(title, mask_log(text)) for title, text in report.sections]


class SuiteFile(pytest.File):
    """This class collects one test for each task of a suite."""

    def collect(self) -> Iterator[pytest.Item]:
        try:
            suite = stategrade.load(self.path)
        except stategrade.BadInput as problem:
            raise self.CollectError(str(problem)) from None
        for task in suite.tasks:
            test = TaskTest.from_parent(self, name=task.id, suite=suite)
            test.extra_keyword_matches.update(task.tags)
            yield test


class TaskTest(pytest.Item):
    """This class makes the attempts at one task, and fails if too few of them pass."""

    def __init__(self, *, suite: "Suite", **arguments: Any) -> None:
        super().__init__(**arguments)
        self._suite = suite

    def runtest(self) -> None:
        from stategrade.results.report.text.task_verdict import explain_shortfall

        try:
            with self._children().marking():
                run = self._run_attempts()
        except stategrade.BadInput as problem:
            raise pytest.fail.Exception(str(problem), pytrace=False) from None
        if text := explain_shortfall(run.path, *self.config.stash[_THRESHOLD]):
            pytest.fail(text, pytrace=False)

    def reportinfo(self) -> tuple[Path, None, str]:
        return self.path, None, self.name

    def _children(self) -> "MarkedProcesses":
        """Return the tracker of the agent's child processes. Like the agent's module, they last for the session."""
        from stategrade.core.processes.children import MarkedProcesses

        if _CHILDREN not in self.config.stash:
            self.config.stash[_CHILDREN] = MarkedProcesses()
            self.config.add_cleanup(self.config.stash[_CHILDREN].close)
        return self.config.stash[_CHILDREN]

    def _run_attempts(self) -> "stategrade.Run":
        from stategrade.runner.options import parse_set_flags

        given = {name: _get_option(self.config, name) for name in _OPTIONS}
        return stategrade.run(
            self._suite,
            str(given["agent"]),
            k=self.config.stash[_THRESHOLD][1],
            tasks=glob.escape(self.name),
            user=given["user"],
            judge=None if given["judge"] == "none" else given["judge"],
            state_only=given["judge"] == "none",
            base_url=given["base_url"],
            jobs=int(given["jobs"]) if given["jobs"] else None,
            settings=parse_set_flags((given["set"] or "").split()),
            out=self._fresh_run_file(),
        )

    def _fresh_run_file(self) -> Path:
        """Return the path for this test's run, after deleting any earlier run there.

        A run is never resumed, because the agent's code may have changed since the last time.
        """
        from stategrade.core.io.outputs import check_output
        from stategrade.core.io.text import digest
        from stategrade.results.store.writer import RUN_FILE

        cache = getattr(self.config, "cache", None)
        folder = cache.mkdir("stategrade") if cache else self.config.rootpath / "runs"
        path: Path = folder / f"{re.sub(r'[^A-Za-z0-9]+', '-', self.name)[:80]}-{digest(self.nodeid)[:6]}.run"
        check_output(path, RUN_FILE)
        for suffix in ("", "-wal", "-shm"):
            Path(f"{path}{suffix}").unlink(missing_ok=True)
        return path


def _get_option(config: pytest.Config, name: str) -> str | None:
    return config.getoption(f"stategrade_{name}") or config.getini(f"stategrade_{name}") or None
