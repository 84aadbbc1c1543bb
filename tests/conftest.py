import gc
import os

import pytest
from hypothesis import HealthCheck, settings

from stategrade.core.io.temporary import temporary_folder
from stategrade.core.secrets import Secrets
from support.provider import Provider, no_cloud_credentials

_CLOUD_VARIABLES = ("GEMINI_", "GOOGLE_", "GCLOUD_", "GCE_", "CLOUD_ML_", "AWS_")

pytest_plugins = ["pytester"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--fail-on-skip", action="store_true", help="treat a skipped test as a failure")


def pytest_collection_finish():
    """Keep the garbage collector from scanning the collected tests and their imports again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--fail-on-skip"):
        report.outcome, report.longrepr = "failed", f"skipped: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def _stay_on_the_machine(monkeypatch, tmp_path):
    """No test sees a real key, finds a Typesense that it did not start, or writes into the checkout."""
    for name in os.environ:
        if name.startswith(("OPENAI_", "ANTHROPIC_", "AZURE_", "OPENROUTER_", "OLLAMA_", *_CLOUD_VARIABLES)):
            monkeypatch.delenv(name)
    for name, value in no_cloud_credentials(tmp_path).items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("THINKINGBOX_DATA", raising=False)
    monkeypatch.setenv("STATEGRADE_TYPESENSE", "embedded")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _forget_secrets(monkeypatch):
    """A process remembers secrets for good, and one test's password may be another's data."""
    monkeypatch.setattr("stategrade.core.secrets.known._remembered", Secrets())


@pytest.fixture
def provider(monkeypatch):
    monkeypatch.setattr("stategrade.models.model.FIRST_WAIT", 0.001)
    with Provider() as server:
        yield server


@pytest.fixture(autouse=True)
def _no_inherited_width(monkeypatch):
    """pytest-xdist's workers are given one, at which tables cut their cells short."""
    monkeypatch.delenv("COLUMNS", raising=False)


@pytest.fixture(autouse=True)
def _plain_log_folders(monkeypatch):
    """Skip the process that removes a run's log folder after a kill, which costs as much as a short run.

    A run in a subprocess still starts it.
    """
    monkeypatch.setattr("stategrade.agents.inputs.log.scratch_folder", temporary_folder)
