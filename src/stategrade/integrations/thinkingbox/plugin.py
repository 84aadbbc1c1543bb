"""Offer ThinkingBox datasets as a suite format."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from stategrade import api
from stategrade.core.errors import BadInput
from stategrade.core.protocols import Suite
from stategrade.core.task import Task
from stategrade.episode.episode import User
from stategrade.episode.users.setup import UserSetup
from stategrade.integrations.thinkingbox.datasets.dataset import Dataset, find_dataset
from stategrade.integrations.thinkingbox.datasets.options import SERVER_PYTHON, TYPESENSE, DatasetOptions
from stategrade.integrations.thinkingbox.user import make_dataset_user
from stategrade.integrations.training.fingerprints import fingerprint_task
from stategrade.suites.formats import FormatPlugin, LoadRequest, Reserved

_TEST_LISTS = "testlist*.y*ml"


class DatasetFormat(FormatPlugin):
    title = "a ThinkingBox dataset"
    own_user_needs_model = True
    options = (SERVER_PYTHON, TYPESENSE)
    has_real_clock = True

    def find_root(self, path: Path) -> Path | None:
        folder = find_dataset(path)
        return None if folder is None else Dataset(folder).root

    def load(self, request: LoadRequest) -> Suite:
        # Imported late, because the MCP client takes a second to import.
        from stategrade.integrations.thinkingbox.datasets.loading import load_dataset

        folder = find_dataset(request.path)
        assert folder is not None
        python, typesense = request.options.get(SERVER_PYTHON.name), request.options[TYPESENSE.name]
        return load_dataset(folder, request.path, DatasetOptions(python, request.now, typesense, needs_verdicts=True))

    def make_user(self, suite: Suite, setup: UserSetup) -> User:
        return make_dataset_user(setup, may_leave=False)

    def find_reserved(self, suite: Suite, tasks: Sequence[Task]) -> Mapping[str, Reserved]:
        """Return the tasks that the checkout's own releases list. Those may be newer than the bundled digests."""
        root = self.find_root(Path(suite.source))
        found: dict[str, Reserved] = {}
        for test_list in sorted(root.glob(f"releases/*/{_TEST_LISTS}")) if root else ():
            reason = Reserved(f"the released test list {test_list.name}", "tasks that no list under releases/ names")
            with suppress(BadInput):  # a partial checkout may lack the files that a list names
                release = api.load(test_list)
                contents = {fingerprint_task(release, task).content for task in release.tasks}
                found |= {task.id: reason for task in tasks if fingerprint_task(suite, task).content in contents}
        return found

    def list_suites_in(self, folder: Path) -> Sequence[Path]:
        return [] if find_dataset(folder) else [path for path in sorted(folder.glob(_TEST_LISTS)) if find_dataset(path)]

    def suggest_remedy(self, path: Path) -> str | None:
        if path.suffix not in (".yaml", ".yml"):
            return None
        return "a test list has to be inside its dataset's checkout, or else name the checkout and choose with --task"


FORMAT = DatasetFormat()
