"""Collects each task of a suite.yaml as a test. Until an agent is named, it does nothing and imports nothing."""

import glob
import re
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

import stategrade

if TYPE_CHECKING:
    from stategrade import Suite
    from stategrade.core.processes.children import Children

_OPTIONS = {
    "agent": "the agent, as for `stategrade run`; naming one makes each task of a suite.yaml a test",
    "passes": "how many of how many attempts at a task must pass, as in 19/20; default 20/20",
    "user": "the simulated user",
    "judge": "the model that answers rubrics, or `none` to grade the records alone",
    "base_url": "a compatible server for openai/ models",
    "jobs": "attempts at once",
    "set": "settings, as ROLE.KEY=VALUE with spaces between them",
}
_CHILDREN = pytest.StashKey["Children"]()
_BAR = pytest.StashKey[tuple[int, int]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("stategrade")
    for name, words in _OPTIONS.items():
        group.addoption(f"--stategrade-{name.replace('_', '-')}", metavar=name.upper(), help=words)
        parser.addini(f"stategrade_{name}", words)


def pytest_configure(config: pytest.Config) -> None:
    bar = re.fullmatch(r"\s*(\d+)\s*(?:/|of)\s*(\d+)\s*", given := _option(config, "passes") or "20/20")
    if not bar or not 0 < int(bar[1]) <= int(bar[2]):
        raise pytest.UsageError(f"stategrade_passes is the passes needed out of the attempts, as in 19/20, not {given}")
    if not (_option(config, "jobs") or "1").isdecimal():
        raise pytest.UsageError("stategrade_jobs is a whole number")
    config.stash[_BAR] = int(bar[1]), int(bar[2])


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if file_path.name in ("suite.yaml", "suite.yml") and _option(parent.config, "agent"):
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
    def __init__(self, *, suite: "Suite", **arguments: Any) -> None:
        super().__init__(**arguments)
        self._suite = suite

    def runtest(self) -> None:
        from stategrade.results.report.text.task_verdict import shortfall

        try:
            with self._children().marking():
                run = self._attempts()
        except stategrade.BadInput as problem:
            raise pytest.fail.Exception(str(problem), pytrace=False) from None
        if words := shortfall(run.path, *self.config.stash[_BAR]):
            pytest.fail(words, pytrace=False)

    def reportinfo(self) -> tuple[Path, None, str]:
        return self.path, None, self.name

    def _children(self) -> "Children":
        """Return the processes that the agent has started. They last for the session, as its module does."""
        from stategrade.core.processes.children import Children

        if _CHILDREN not in self.config.stash:
            self.config.stash[_CHILDREN] = Children()
            self.config.add_cleanup(self.config.stash[_CHILDREN].close)
        return self.config.stash[_CHILDREN]

    def _attempts(self) -> "stategrade.Run":
        from stategrade.cli.options import parsed_settings

        given = {name: _option(self.config, name) for name in _OPTIONS}
        return stategrade.run(
            self._suite,
            str(given["agent"]),
            k=self.config.stash[_BAR][1],
            tasks=glob.escape(self.name),
            user=given["user"],
            judge=None if given["judge"] == "none" else given["judge"],
            state_only=given["judge"] == "none",
            base_url=given["base_url"],
            jobs=int(given["jobs"]) if given["jobs"] else None,
            settings=parsed_settings((given["set"] or "").split()),
            out=self._fresh_run_file(),
        )

    def _fresh_run_file(self) -> Path:
        """Never resumed: the agent's code may have changed since the last time."""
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


def _option(config: pytest.Config, name: str) -> str | None:
    return config.getoption(f"stategrade_{name}") or config.getini(f"stategrade_{name}") or None
