"""The example applications, on PostgreSQL, each with the replays beside it.

`.ci/install-applications FOLDER` installs their packages, and STATEGRADE_TEST_APPLICATIONS names that folder.
"""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

import stategrade
from stategrade.core.events import list_calls
from support.backends import postgres_database, query

pytestmark = pytest.mark.service

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def installed():
    if not (folder := os.environ.get("STATEGRADE_TEST_APPLICATIONS")):
        pytest.skip("set STATEGRADE_TEST_APPLICATIONS to a folder that .ci/install-applications has filled")
    return Path(folder)


def copy_example(name):
    return shutil.copytree(EXAMPLES / name, Path(name), ignore=shutil.ignore_patterns("node_modules", ".venv"))


def replay(suite, **options):
    attempts = stategrade.run(suite, f"replay:{suite}/replays.jsonl", **options).attempts()
    return sorted(attempts, key=lambda attempt: (attempt.task, attempt.number))


def found(attempt):
    return {(finding.kind, finding.table, finding.field) for finding in attempt.findings}


def test_django_helpdesk_is_graded_with_its_mail(installed, monkeypatch):
    suite = copy_example("helpdesk-django")
    monkeypatch.setenv("PATH", f"{installed}/helpdesk/bin", prepend=os.pathsep)
    with postgres_database("select") as url:
        env = os.environ | {"DATABASE_URL": url, "DJANGO_SETTINGS_MODULE": "settings"}
        for command in (["migrate"], ["loaddata", "desk.yaml"]):
            subprocess.run(["python", "-m", "django", *command, "--skip-checks"], cwd=suite, env=env, check=True)
        monkeypatch.setenv("HELPDESK_DATABASE_URL", url)
        opened, resolved, closed, misdirected = replay(suite)
        assert query(url, "select status from helpdesk_ticket") == [(1,), (1,)]
    assert (opened.status, resolved.status) == ("passed", "passed"), (opened.error, resolved.error)
    assert (closed.status, closed.blame) == ("failed", 1)
    assert ("wrong", "helpdesk_ticket", "status") in found(closed)
    assert (misdirected.status, misdirected.blame) == ("failed", 1)
    assert ("wrong", "mail", "to") in found(misdirected)


def test_a_shop_is_graded_with_what_stripes_sdk_pays(installed, monkeypatch):
    suite = copy_example("shop-stripe")
    (suite / "node_modules").symlink_to(installed / "shop" / "node_modules")
    with postgres_database((suite / "schema.sql").read_text()) as url:
        monkeypatch.setenv("SHOP_DATABASE_URL", url)
        retried, twice, too_little, queued = replay(suite, workers=2)
    assert retried.status == "passed", retried.error
    assert [call.writes for call in list_calls(queued.events)] == [None, "later", "never"]
    assert [(each.status, found(each), each.blame) for each in (twice, too_little, queued)] == [
        ("failed", {("extra", "stripe", None)}, 2),
        ("failed", {("wrong", "stripe", "body.amount")}, 1),
        ("failed", {("extra", "orders", "status")}, 1),
    ]
    assert "Stripe paid 30.00" in twice.checks[0].detail
