"""Provide a fixture that makes a short run about half as expensive. Import it in a folder's conftest.py."""

import pytest

from stategrade.core.io.temporary import temporary_folder


@pytest.fixture(autouse=True)
def plain_log_folders(monkeypatch):
    """Skip the process that removes a run's log folder after a kill. A run in a subprocess still starts it."""
    monkeypatch.setattr("stategrade.agents.inputs.log.scratch_folder", temporary_folder)
