"""Test a suite's default settings, and that every report names the settings that were in force."""

import html
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

import stategrade
from stategrade.agents.local.agent import LocalAgent
from stategrade.agents.local.token_loop import LocalSettings
from stategrade.models.requests import RequestBuilder
from stategrade.models.spec import ModelSpec, Settings
from stategrade.results.report.model_settings import describe_settings, find_settings_in_force
from stategrade.results.store.writer import open_writer
from stategrade.runner.participants import Participants
from support.command import cli
from support.provider import error, response
from support.suites import LIBRARY, ROOT, ask_model

DONE = "No. <DONE>"
PUBLISHED = {
    "agent.reasoning_effort": "medium",
    "agent.temperature": 1,
    "agent.max_tokens": 4096,
    "agent.parallel_tool_calls": False,
}


def run(provider, name, *replies, defaults=PUBLISHED, out="a.run", **settings):
    """Return the agent's settings as the report has them."""
    provider.script(name.partition("/")[2], *replies, DONE)
    suite = replace(stategrade.load(LIBRARY), default_settings=defaults)
    given = {f"agent.{key}": value for key, value in settings.items()}
    report = stategrade.run(suite, name, k=1, tasks="first-renewal", user="scripted", out=out, settings=given).report()
    assert report["errors"] == 0
    return {name: (each["value"], each["chosen_by"]) for name, each in report["settings"]["agent"].items()}


ONE_CALL = {"type": "auto", "disable_parallel_tool_use": True}


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        (
            "openai/gpt-5.4",
            {"reasoning": {"effort": "medium"}, "max_output_tokens": 4096, "parallel_tool_calls": False},
        ),
        ("azure/gpt-5.4", {"reasoning": {"effort": "medium"}, "temperature": 1}),
        ("openai/gpt-4o", {"reasoning": None, "temperature": 1}),
        ("anthropic/claude-opus-5", {"output_config": {"effort": "medium"}, "tool_choice": ONE_CALL}),
        ("anthropic/claude-haiku-4-5", {"output_config": None, "max_tokens": 4096}),
        ("gemini/gemini-3.8-flash", {"reasoning_effort": "medium", "max_tokens": 4096, "parallel_tool_calls": None}),
        ("bedrock/openai.gpt-oss-20b-1:0", {"additionalModelRequestFields": {"reasoning_effort": "medium"}}),
        ("bedrock/m", {"inferenceConfig": {"maxTokens": 4096, "temperature": 1}}),
    ],
)
def test_a_suites_defaults_are_sent_where_the_model_takes_them(everywhere, name, fields):
    run(everywhere, name)

    (request,) = everywhere.requests
    assert {field: request.body.get(field) for field in fields} == fields


@pytest.mark.parametrize(
    ("name", "temperature"),
    [
        ("openai/gpt-5.4-mini", 0),
        ("openai/gpt-5.5", None),
        ("anthropic/claude-opus-4-6", 0),
        ("anthropic/claude-opus-5", None),
    ],
)
def test_the_judges_default_temperature_is_not_sent_to_a_model_that_is_known_to_refuse_it(name, temperature):
    planned = RequestBuilder(ModelSpec.parse(name, Settings()), "judge").planned_settings

    assert planned["temperature"].value == temperature


def test_the_users_settings_replace_the_suites(everywhere):
    given = {"reasoning_effort": "default", "temperature": "0.2", "extra.max_output_tokens": "99", "max_turns": "7"}

    assert run(everywhere, "openai/gpt-5.4", **given) == {
        "reasoning_effort": ("none", "provider"),
        "max_tokens": (99, "user"),
        "temperature": (0.2, "user"),
        "parallel_tool_calls": (False, "suite"),
        "max_turns": (7, "user"),
        "max_user_replies": (10, "suite"),
    }
    assert "reasoning" not in everywhere.requests[0].body


def test_a_refused_default_is_dropped_and_the_report_says_so_but_a_given_setting_is_not(everywhere):
    refusal = error(400, '"m" does not support thinking')

    assert run(everywhere, "ollama/m", refusal)["reasoning_effort"] == (None, "provider")
    with pytest.raises(stategrade.BadInput, match="does not support thinking"):
        run(everywhere, "ollama/m", refusal, out="b.run", reasoning_effort="medium")


def test_a_default_that_has_worked_is_not_dropped_for_a_later_error(everywhere):
    everywhere.script("m", "Which card?", error(400, "`thinking` blocks cannot be modified"), DONE)

    attempt = ask_model(
        everywhere, suite=replace(stategrade.load(LIBRARY), default_settings=PUBLISHED), agent="ollama/m"
    )

    assert (attempt.status, len(everywhere.requests)) == ("error", 2)


def test_a_conversation_that_is_too_long_does_not_cost_the_run_its_limit(everywhere):
    overflow = error(400, "'max_tokens' is too large: 4096. This model's maximum context length is 8192 tokens")

    assert run(everywhere, "ollama/m", "Which card?", overflow)["max_tokens"] == (4096, "suite")


def test_the_effort_that_the_provider_reports_is_the_one_in_force(everywhere):
    reply = response(DONE, reasoning={"effort": "high"})

    assert run(everywhere, "openai/m", reply, defaults={})["reasoning_effort"] == ("high", "provider")


def test_every_report_names_the_effort_and_the_limits(everywhere):
    run(everywhere, "openai/gpt-5.4", defaults={})
    run(everywhere, "openai/gpt-5.4", out="b.run")

    cli("report", "a.run", "--html", "a.html", "--markdown", "a.md")
    cli("compare", "a.run", "b.run", "--html", "c.html")
    report, comparison = cli("report", "a.run"), cli("compare", "a.run", "b.run")

    pages = [html.unescape(Path(name).read_text()) for name in ("a.html", "a.md", "c.html")]
    for text in (" ".join(text.replace("\\", "").split()) for text in (report.out, comparison.out, *pages)):
        assert "reasoning effort none (the provider's default), max_tokens at the provider's default" in text
        assert "max_turns 100, max_user_replies 10" in text
    assert "reasoning effort medium, max_tokens 4096" in " ".join(comparison.out.split())


def test_the_settings_survive_an_export_and_an_import(everywhere):
    run(everywhere, "ollama/m", error(400, '"m" does not support thinking'))
    Path("a.jsonl").write_text(cli("export", "a.run").out)

    assert cli("import", "a.jsonl", "--out", "b.run").code == 0
    assert cli("report", "b.run", "--json").json["settings"] == cli("report", "a.run", "--json").json["settings"]


def test_a_run_of_an_earlier_release_says_what_it_did_not_record_and_resumes(everywhere):
    run(everywhere, "openai/gpt-5.4", defaults={}, max_tokens=64)
    with open_writer(Path("a.run")) as writer:
        writer.save_description(replace(writer.info(), in_force={}), [], {})

    assert "reasoning effort not recorded, max_tokens 64" in " ".join(cli("report", "a.run").out.split())
    assert run(everywhere, "openai/gpt-5.4", defaults={}, max_tokens=64)["reasoning_effort"] == ("none", "provider")
    with pytest.raises(stategrade.BadInput, match=r"agent\.reasoning_effort was not set"):
        run(everywhere, "openai/gpt-5.4", max_tokens=64)


def test_only_the_public_benchmark_has_the_published_settings():
    checkout = Path(shutil.copytree(ROOT / "tests" / "thinkingbox" / "checkout", "checkout"))
    suite = stategrade.load(checkout / "dataset")
    release = checkout / "releases" / "thinkingbox_bench_v1"
    release.mkdir(parents=True)
    (release / "testlist_thinkingbox_bench_v1.yaml").write_text(f"- {suite.tasks[0].id}\n")

    assert (suite.default_settings, stategrade.load(checkout / "dataset").default_settings) == ({}, PUBLISHED)


def test_an_effort_or_thinking_that_is_sent_through_extra_is_reported(everywhere):
    effort = run(everywhere, "openrouter/openai/gpt-5.4", defaults={}, **{"extra.reasoning.effort": "high"})
    thinking = run(
        everywhere, "anthropic/claude-sonnet-4-5", defaults={}, out="b.run", **{"extra.thinking.type": "enabled"}
    )

    assert effort["reasoning_effort"] == ("high", "user")
    assert (thinking["reasoning_effort"], thinking["thinking.type"]) == ((None, "provider"), ("enabled", "user"))


@pytest.mark.parametrize(
    ("effort", "config"), [("low", {"type": "enabled", "maxReasoningEffort": "low"}), ("none", {"type": "disabled"})]
)
def test_nova_gets_its_effort_in_its_own_field(everywhere, talk, effort, config):
    everywhere.script("us.amazon.nova-2-lite-v1:0", DONE)

    talk("bedrock/us.amazon.nova-2-lite-v1:0", reasoning_effort=effort)

    assert everywhere.requests[0].body["additionalModelRequestFields"] == {"reasoningConfig": config}


def test_an_older_claude_takes_a_temperature(everywhere):
    assert run(everywhere, "anthropic/claude-haiku-4-5", temperature=0)["temperature"] == (0, "user")


def test_the_settings_of_a_model_in_this_process_are_named(monkeypatch):
    monkeypatch.setattr("stategrade.agents.local.agent.require_train_extra", lambda what: None)
    agent = LocalAgent("owner/model", LocalSettings(temperature=0.5, max_turns=7))

    in_force = Participants(agent, {}).settings_in_force(stategrade.load(LIBRARY).tasks)
    info = SimpleNamespace(in_force=in_force, settings={}, state_only=False)

    (sentence,) = describe_settings(find_settings_in_force(info, ()))
    assert "the agent: temperature 0.5, max_tokens 4096, max_turns 7" in sentence.replace("4,096", "4096")
