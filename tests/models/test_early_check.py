"""Test the check that asks each server for its list of models while a suite is slow to start."""

import asyncio
import socket
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from stategrade.models import early_check
from stategrade.models.spec import ModelSpec, Settings
from stategrade.suites.runtime import FolderRuntime
from support.command import cli
from support.provider import Raw, calls, error
from support.suites import LIBRARY

WRONG_KEY = error(401, "Incorrect API key provided: sk-secret123456", code="invalid_api_key")


def listing(*names, **more):
    return Raw({"data": [{"id": name} for name in names], **more})


@pytest.fixture
def slow(monkeypatch, provider):
    """Make the suite's start last until the check is over."""
    state, running, check = (
        SimpleNamespace(started=False, checked=False),
        FolderRuntime.open_for_run,
        early_check._check_all,
    )

    async def noted(models):
        await check(models)
        state.checked = True

    @asynccontextmanager
    async def slowly(self, tasks, **options):
        async with asyncio.timeout(30):
            while not state.checked:
                await asyncio.sleep(0.01)
        state.started, state.checked = True, False
        async with running(self, tasks) as conditions:
            yield conditions

    monkeypatch.setattr(early_check, "SLOW_START", 0)
    monkeypatch.setattr(early_check, "_check_all", noted)
    monkeypatch.setattr(FolderRuntime, "open_for_run", slowly)
    provider.script("agent", calls("renew_loan", loan_id=7), "Renewed. <DONE>")
    return state


def run(url, *more, agent="openai/agent"):
    chosen = ("--task", "first-renewal", "-k", 1, "--user", "scripted", "--out", "a.run")
    return cli("run", LIBRARY, "--agent", agent, "--set", f"agent.base_url={url}", *chosen, *more)


@pytest.mark.parametrize(
    ("agent", "refusal"),
    [("openai/agent", WRONG_KEY), ("anthropic/agent", error(401, "invalid x-api-key", type="authentication_error"))],
)
@pytest.mark.slow
def test_a_wrong_key_stops_the_run_before_the_suite_has_started(provider, slow, agent, refusal):
    provider.models = refusal

    result = run(provider.url, agent=agent)

    assert (result.code, slow.started, provider.requests, provider.listings) == (2, False, [], ["/v1/models"])
    assert f"check its key. {agent}: HTTP 401" in result.err
    assert "secret123456" not in result.err


def test_a_name_that_is_not_listed_is_a_warning_since_some_servers_take_any(provider, slow):
    provider.models = listing("agents", "other")

    result = run(provider.url)

    assert "warning: the agent's server does not list" in result.err
    assert "'agents'" in result.err
    assert (result.code, len(provider.requests)) == (0, 2)


def test_a_server_that_is_down_is_reported_while_the_suite_starts(slow):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        result = run(f"http://127.0.0.1:{not_listening.getsockname()[1]}/v1", "--set", "agent.retries=0")

    assert "warning: the agent's model cannot be reached" in result.err
    assert result.code == 3


@pytest.mark.parametrize(
    "answer",
    [
        error(404, "Not Found"),
        error(403, "Missing scopes: api.model.read"),
        Raw("<html>Unsupported method</html>", 501),
        Raw("<html>Welcome</html>"),
        Raw({"data": [1, None]}),
        listing(),
        listing("agent"),
        listing("agent:latest"),
        listing("agent-20260101"),
        listing("other", has_more=True),
    ],
)
def test_any_other_answer_is_ignored(provider, caplog, answer):
    provider.models = answer

    asyncio.run(early_check._check("agent", ModelSpec.parse("openai/agent", Settings(base_url=provider.url))))

    assert (provider.listings, caplog.messages) == (["/v1/models"], [])


def test_a_model_that_will_get_no_request_is_not_checked(provider, slow):
    assert run(provider.url, "--judge", "openai/judge", "--base-url", provider.url).code == 0
    provider.models = WRONG_KEY

    assert run(provider.url, "--judge", "openai/judge", "--base-url", provider.url).code == 0
    assert len(provider.listings) == 1


def test_a_quick_start_asks_for_no_list(provider, monkeypatch):
    monkeypatch.setattr("stategrade.models.early_check.SLOW_START", 60)
    provider.script("agent", "No. <DONE>")

    assert (run(provider.url).code, provider.listings) == (0, [])
