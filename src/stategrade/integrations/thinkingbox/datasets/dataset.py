"""Find a ThinkingBox dataset, and read its test cases with everything that they refer to."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from stategrade.core.errors import BadInput, describe_unknown
from stategrade.core.formatting import format_names
from stategrade.core.io.text import read_text
from stategrade.integrations.thinkingbox.datasets.case_files import HydratedCase, read_case_functions
from stategrade.integrations.thinkingbox.datasets.fixtures import read_conftest_fixtures
from stategrade.integrations.thinkingbox.datasets.formats import (
    AgentFile,
    CaseConfig,
    Scenario,
    parse_yaml,
    read_yaml_model,
)
from stategrade.integrations.thinkingbox.datasets.history import Histories

logger = logging.getLogger(__name__)

BENCHMARK = "thinkingbox_bench_v1"
DOMAINS = {
    "sandbox_external_retail": "retail",
    "external_booking_v1": "travel",
    "sandbox_auto_insurance": "auto insurance",
    "sandbox_neobank_support_v1": "neobank",
    "sandbox_consulting": "consulting",
}
_YAML = (".yaml", ".yml")


def find_dataset(path: Path) -> Path | None:
    """Return the folder that holds `scenario` and `test_case`, or None if there is none.

    `path` may be that folder, the checkout's root, a file or folder of tests, or a test list.
    """
    is_inside = path.is_file() or "test_case" in path.resolve().parts
    folders = [path, *(path.resolve().parents if is_inside else ())]
    candidates = (candidate for folder in folders for candidate in (folder / "dataset", folder))
    return next((c.resolve() for c in candidates if (c / "scenario").is_dir() and (c / "test_case").is_dir()), None)


def find_yaml_file(folder: Path, stem: str) -> Path:
    """Return the path of STEM.yaml in a folder, or of STEM.yml if only that exists."""
    files = [folder / f"{stem}{suffix}" for suffix in _YAML]
    return next((file for file in files if file.is_file()), files[0])


class Dataset:
    """This class reads test cases from a dataset's folder. `root` is the checkout, which holds the servers."""

    def __init__(self, folder: Path, agent: str | None = None) -> None:
        self.folder, self.tests = folder, folder / "test_case"
        self.root = folder if (folder / "servers").is_dir() else folder.parent
        self._named_agent = agent
        self._scenarios: dict[str, Scenario] = {}

    @cached_property
    def _agent(self) -> tuple[str, AgentFile]:
        """Return the name and contents of the agent file: the requested one, the only one, or else `think`."""
        names = sorted(file.stem for file in (self.folder / "agent").glob("*") if file.suffix in _YAML)
        name = self._named_agent or (names[0] if len(names) == 1 else "think")
        if names and not (file := find_yaml_file(self.folder / "agent", name)).is_file():
            raise BadInput(f"{file.parent}: {describe_unknown('agent', name, names)}")
        return name, read_yaml_model(AgentFile, find_yaml_file(self.folder / "agent", name))

    def resolve_selection(self, path: Path) -> Path:
        """Return the path to read tests from. The root of a checkout means its released test list."""
        if path.resolve() != self.root:
            return path
        released = sorted(file for file in (self.root / "releases").glob("*/testlist*") if file.suffix in _YAML)
        released = [file for file in released if file.parent.name == BENCHMARK] or released
        if len(released) > 1:
            raise BadInput(f"{path} has several released test lists; name one: {', '.join(map(str, released))}")
        return released[0] if released else self.folder

    def read_cases(self, selection: Path) -> list[HydratedCase]:
        """Read the cases of a test list, a file of tests, a folder of tests or the whole dataset."""
        if selection.is_dir():
            return self.read_path(selection if selection.resolve().is_relative_to(self.tests) else self.tests)
        if selection.suffix == ".py" or _has_test_cases(selection):
            return self.read_path(selection)
        return self.read_test_list(selection)

    def read_path(self, path: Path) -> list[HydratedCase]:
        """Read the cases in a file or folder, except those tagged `skip`."""
        files = sorted(filter(_is_test_file, path.rglob("*"))) if path.is_dir() else [path]
        return [case for file in files for case in self._read(file) if not case.tags.skip]

    def read_test_list(self, test_list: Path) -> list[HydratedCase]:
        """Read the cases that a test list names. Leave out those tagged `skip`, with a warning."""
        ids = parse_yaml(read_text(test_list), test_list)
        if not isinstance(ids, list) or not all(isinstance(entry, str) and entry.count(":") == 1 for entry in ids):
            raise BadInput(f"{test_list}: expected a list of ids such as file.py:function")
        cases = self.read_by_id(ids, str(test_list))
        if skipped := [case.uid for case in cases if case.tags.skip]:
            logger.warning("%s: these are tagged skip, and are left out: %s", test_list, format_names(skipped))
        return [case for case in cases if not case.tags.skip]

    def read_by_id(self, ids: Sequence[str], place: str) -> list[HydratedCase]:
        """Read the cases with these ids, in this order, including those tagged `skip`."""
        listed = [entry.rpartition(":")[::2] for entry in dict.fromkeys(ids)]
        names = defaultdict(set)
        for file_name, name in listed:
            names[file_name].add(name)
        files = {file_name: self._find_test_file(file_name, place) for file_name in names}
        found = {(f, case.function.name): case for f, file in files.items() for case in self._read(file, names[f])}
        for file_name, name in listed:
            if (file_name, name) not in found:
                raise BadInput(f"{place}: {files[file_name]} has no test named {name}")
        return [found[file_name, name] for file_name, name in listed]

    def _find_test_file(self, name: str, place: str) -> Path:
        """Find a test file by name.

        Prefer the top folder, and then the folder whose name is the longest prefix of the file's name.
        """
        top = self.tests
        found = [file for file in top.rglob("*") if name in (file.name, file.relative_to(top).as_posix())]
        found = [file for file in found if _is_test_file(file)]
        if not found:
            raise BadInput(f"{place}: there is no {name} under {top}")
        return max(found, key=lambda f: (f.parent == top, name.startswith(f.parent.name), len(f.parent.name), f))

    def _read(self, file: Path, names: Collection[str] | None = None) -> Iterator[HydratedCase]:
        if not (functions := read_case_functions(file, names)):
            return
        histories = Histories(file)
        fixtures = read_conftest_fixtures(file, self.tests)
        agent_name, agent = self._agent
        for name, function in functions.items():
            config = function.config
            assert isinstance(config, CaseConfig)
            if config.scenario not in self._scenarios:
                self._scenarios[config.scenario] = read_yaml_model(
                    Scenario, find_yaml_file(self.folder / "scenario", config.scenario)
                )
            scenario = self._scenarios[config.scenario]
            origin = {"agent": agent_name, "test_case_file": str(file.absolute()), "test_case_name": name}
            yield HydratedCase(
                f"{file.name}:{name}",
                function,
                agent,
                scenario,
                histories.messages(config.history, function.place) if config.history else None,
                fixtures | scenario.fixtures,
                config.tags.merge_with_scenario(scenario.tags),
                {"scenario": config.scenario, **config.metadata, **origin},
            )


def _is_test_file(file: Path) -> bool:
    is_yaml = file.suffix in _YAML and file.stem != "conftest" and not file.stem.endswith(".meta")
    return (is_yaml or file.suffix == ".py") and not file.name.startswith(".") and file.is_file()


def _has_test_cases(file: Path) -> bool:
    return isinstance(data := parse_yaml(read_text(file), file), dict) and "test_cases" in data
