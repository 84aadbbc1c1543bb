"""Offer a checkout of τ²-bench as a suite format."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from stategrade.core.protocols import Suite
from stategrade.core.task import Task
from stategrade.episode.episode import User
from stategrade.episode.users.setup import UserSetup
from stategrade.integrations.tau2.loading import DOMAINS, load_domain
from stategrade.integrations.tau2.runtime import DomainRuntime
from stategrade.integrations.tau2.user import BenchmarkUser
from stategrade.suites.formats import FormatOption, FormatPlugin, LoadRequest, Reserved

COMPARABILITY = (
    "These scores compare with τ²-bench's published ones only if the same model played the user. "
    "The judge's prompt differs, and so may banking's search."
)


class CheckoutFormat(FormatPlugin):
    title = "a checkout of τ²-bench"
    has_parts = True
    own_user_needs_model = True
    options = (
        # It is recorded, because even listing the tasks needs it, and its libraries write the tools' schemas.
        FormatOption("server_python", is_path=True, is_ignored_elsewhere=True),
        FormatOption("retrieval"),
    )

    def find_root(self, path: Path) -> Path | None:
        return path if (path / DOMAINS).is_dir() else None

    def load(self, request: LoadRequest) -> Suite:
        return load_domain(request)

    def make_user(self, suite: Suite, setup: UserSetup) -> User:
        assert isinstance(suite.runtime, DomainRuntime)
        if setup.model is None:
            return setup.make_builtin_user()
        return BenchmarkUser(setup, suite.runtime.cases[setup.task.id].user_prompt, suite.runtime.stop_words)

    def find_reserved(self, suite: Suite, tasks: Sequence[Task]) -> Mapping[str, Reserved]:
        assert isinstance(suite.runtime, DomainRuntime)
        cases = suite.runtime.cases
        return {task.id: reason for task in tasks if (reason := cases[task.id].reserved)}

    def suggest_remedy(self, path: Path) -> str | None:
        root = next((parent for parent in path.resolve().parents if self.find_root(parent)), None)
        return f"name τ²-bench's checkout and a domain, as in {root}:retail" if root else None


FORMAT = CheckoutFormat()
