"""Fuzz the parsers: for any input, each returns a result or raises its own kind of error.

Set STATEGRADE_FUZZ=5000 to try that many new inputs on each parser, instead of the few seeded ones.
"""

import asyncio
import json
import os
import sqlite3
import tempfile
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import get_args

import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

import stategrade
from stategrade.cli.play_console import parse_line
from stategrade.core.changes import ColumnType
from stategrade.core.errors import BadInput
from stategrade.core.events import Message
from stategrade.core.io.yaml_files import Unquoted, YamlDocument, infer_types
from stategrade.core.protocols import ToolSpec
from stategrade.episode.judge import parse_decision
from stategrade.episode.state import AttemptState
from stategrade.episode.users.scripted.user import ScriptedUser
from stategrade.grading.values import canonicalize
from stategrade.models.spec import ModelSpec, Settings
from stategrade.results.exchange import csv_cells
from stategrade.results.exchange.importing import import_results
from stategrade.results.report.requirements import parse_requirement
from stategrade.results.report.scorecard import read_scorecard
from stategrade.runner.interventions.faults import parse_faults
from stategrade.runner.participants import _make_scripted_agent
from stategrade.runner.settings import parse_settings
from stategrade.sandbox.stores.sqlite.template import _split_statements
from stategrade.sandbox.tools.mcp.client import read_message
from stategrade.suites.task_yaml import dump_yaml
from stategrade.suites.values import coerce_argument, coerce_column_value
from support.command import cli
from support.samples import SAMPLES
from support.suites import LIBRARY

FRESH = int(os.environ.get("STATEGRADE_FUZZ", "0"))
fuzzed = settings(max_examples=FRESH or 12, derandomize=not FRESH)

ODD = [
    *"\n\r\t \0\x1b\x85\xa0\u2028\ufeff\udc80\ud83dé😀²٣{}[]\"'\\,;:#&*!|>%@-?=~/.$^",
    *["null", "true", "NaN", "-1", "0", "1.5", "1e999", "9" * 30, "9" * 5000, "x" * 300, "~nobody/x", "2026-02-30"],
]
NUMBERS = [0, -1, 1, 1.5, 1e308, 2**31, 2**63, -(2**70), 10**400, float("nan")]
odd_values = st.sampled_from([*ODD, *NUMBERS, None, True, "", [], {}, [None], [[]], [{}], {"": None}, ["a", 1]])


def made_of(*words, most=10):
    return st.lists(st.sampled_from(words) | st.sampled_from(ODD), max_size=most).map("".join)


def saved(text):
    return text.encode(errors="surrogatepass")


def slots(value):
    """Yield every position in parsed data, as its container and key."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from slots(value[key])


def with_other_values(data, text, suffix):
    lines = suffix == ".jsonl"
    parsed = [*map(json.loads, text.splitlines())] if lines else yaml.safe_load(text)
    for _ in range(data.draw(st.integers(1, 2))):
        if places := list(slots(parsed)):
            container, key = places[data.draw(st.integers(0, len(places) - 1))]
            container[key] = json.loads(json.dumps(data.draw(odd_values)))
            if data.draw(st.integers(0, 7)) == 7:
                del container[key]
    return "\n".join(json.dumps(record, default=str) for record in (parsed if lines else [parsed]))


def with_other_characters(data, text):
    for _ in range(data.draw(st.integers(1, 3))):
        start = data.draw(st.sampled_from(range(len(text) + 1)))
        text = text[:start] + data.draw(st.sampled_from(["", *ODD])) + text[start + data.draw(st.integers(0, 6)) :]
    return text


@pytest.mark.parametrize("kind", [kind for kind in SAMPLES if kind not in ("policy", "knowledge", "tools")])
@pytest.mark.slow
@settings(fuzzed, max_examples=FRESH // 4 or 25)
@given(data=st.data())
def test_a_damaged_file(kind, data):
    with tempfile.TemporaryDirectory(dir=".") as folder, suppress(BadInput):
        file = SAMPLES[kind].make(Path(folder))
        text = file.read_text(encoding="utf-8")
        is_structured = file.suffix not in (".csv", ".sql") and data.draw(st.booleans())
        text = with_other_values(data, text, file.suffix) if is_structured else with_other_characters(data, text)
        if kind == "suite":  # so that the paths in it stay inside its folder
            text = text.replace("/", "").replace("~", "").replace("..", ".")
        file.write_bytes(saved(text))
        if file.stem != "r":
            SAMPLES[kind].read(file)
            return
        import_results(file, run := Path(folder, "a.run"))
        assert all(json.dumps(attempt.task) for attempt in stategrade.open_run(run).attempts())
        assert not FRESH or cli("export", run).code == cli("report", run, "--json").code == 0


YAML_WORDS = ("a", "b: ", "- ", "\n", "  ", "\n  ", "&x ", "*x", "<<: ", "!!str ", "!!int ", "1:30", "0o7", "NO", ", ")


@fuzzed
@given(made_of(*YAML_WORDS, "{", "}", "[", "]", "2026-01-01", "---\n", "!!binary ", most=14))
@example("a: &x {b: 1, c: 2}\nd: {<<: [*x, {b: 3, e: 4}], c: 0150}")
@pytest.mark.slow
def test_typed_yaml_is_what_pyyaml_reads(text):
    text = text.replace("\ufeff", "")  # as `read_text` does
    with suppress(BadInput):
        infer_types(YamlDocument(Path("a.yaml"), text=text).data)
    with suppress(BadInput):
        ours = YamlDocument(Path("a.yaml"), typed=True, text=text).data
        with suppress(yaml.YAMLError, ValueError):  # it refuses a few more, such as a lone `=`
            theirs = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
            assert ours == theirs or "9" * 100 in text


@fuzzed
@given(made_of("a", "b:", "“", "”", "\u2013 ", " #1", "12").map(lambda text: saved(text).decode(errors="ignore")))
@example("\x85")
def test_a_recorded_value_is_read_back(text):
    for flow in (None, False):
        written = dump_yaml({"step": {"a": text, "b": [text]}}, flow)
        Path("a.yaml").write_text(written, encoding="utf-8")
        assert infer_types(YamlDocument(Path("a.yaml")).data) == {"step": {"a": text, "b": [text]}}


@fuzzed
@given(made_of("select 1", ";", "'", "--", "/*", "*/", "\n", "create trigger t begin ", " end", " end;", "`", most=14))
def test_a_script_is_cut_where_sqlite_would_cut_it(script):
    script = saved(script).decode(errors="replace").replace("\0", "")
    for _, statement in list(_split_statements(script))[:-2]:
        ends = [end + 1 for end, mark in enumerate(statement) if mark == ";"]
        assert [end for end in ends if sqlite3.complete_statement(statement[:end])][:1] == [len(statement)]


@fuzzed
@given(st.lists(made_of("1", "234", "0", ",", ".", "e", "$", "yes", most=5), min_size=1, max_size=3))
def test_csv_cells(cells):
    for read in (
        csv_cells.parse_bool,
        csv_cells.parse_whole_number,
        csv_cells.parse_json_cell,
        csv_cells.AmountParser(cells, ";").read,
    ):
        with suppress(ValueError):
            json.dumps(read(cells[0]), allow_nan=False)


@pytest.fixture(scope="module")
def library():
    return stategrade.load(LIBRARY)


@pytest.fixture(scope="module")
def scorecard(library, tmp_path_factory):
    out = tmp_path_factory.mktemp("fuzz") / "a.run"
    stategrade.run(library, "idle", k=2, state_only=True, out=out)
    return read_scorecard(out)


FIGURES = ("pass^", "pass@", "k", "1", "2", ".", "low", "retention", "cost_usd", "total", "domains", "intervals")


@fuzzed
@given(
    st.sampled_from(["", "each:", "tag=*:"]) | made_of("task=", ":", most=3),
    st.lists(st.sampled_from([*FIGURES, "pass_at", "tasks", "9" * 5000, "²"]), max_size=5).map("".join),
    st.sampled_from([">=0.5", "<baseline*2", "=" + "9" * 400]) | made_of(">=", "baseline", "-", "1", "%", most=4),
)
def test_requirements(scorecard, scope, figure, bound):
    with suppress(BadInput):
        requirement = parse_requirement(scope + figure + bound)
        requirement.holds(requirement.read_figure(scorecard, 2) or 0, requirement.bound(0.5))


@fuzzed
@given(made_of("replay:", "sloppy:", "idle", "slow:", "0.2", ":", "openai/", "ollama/", "http://", "[", most=5))
@example("replay:~nobody-at-all/steps.jsonl")
@example("replay:\0")
def test_agents_faults_and_models(library, text):
    with suppress(BadInput):
        _make_scripted_agent(text.replace("replay:/", "replay:"), library)
    with suppress(BadInput):
        str(parse_faults([text]))
    with suppress(BadInput):
        ModelSpec.parse(text, Settings())
    with suppress(BadInput):
        ModelSpec.parse("ollama/m", Settings()).url({"OLLAMA_HOST": text})


@fuzzed
@given(made_of("nowhere", ":train", "=", "1", most=3).map("a{}".format))
@example("9" * 5000)
@example("~nobody-at-all/suite")
@example("retail:train=" + "9" * 5000)
def test_the_name_of_a_suite(text):
    with pytest.raises(BadInput):
        stategrade.load(text)


@fuzzed
@given(
    st.dictionaries(made_of("agent.", "user.", "extra", "extra.", "a", "temperature", most=4), odd_values, max_size=3)
)
def test_settings(given):
    with suppress(BadInput):
        parse_settings(given)


TYPES = st.sampled_from(["string", "integer", "number", "boolean", "object", "array", "null"])
SCHEMAS = st.recursive(
    st.fixed_dictionaries({"type": TYPES | st.lists(TYPES, max_size=2)}) | st.sampled_from([{"$ref": "#"}, {}, True]),
    lambda inner: (
        st.fixed_dictionaries({"anyOf": st.lists(inner, max_size=3)})
        | st.fixed_dictionaries({"type": st.just("array"), "items": inner | st.lists(inner, max_size=2)})
        | st.fixed_dictionaries({"properties": st.fixed_dictionaries({"a": inner})})
    ),
    max_leaves=4,
)
plain = made_of("1", "0", ".", "e", "-", "\\x", "no", "T", "Z", "0001-01-01", "+23:59", "_", most=4).map(Unquoted)
WRITTEN = st.recursive(
    plain | st.none(), lambda v: st.lists(v, max_size=2) | st.fixed_dictionaries({"a": v}), max_leaves=3
)


@fuzzed
@given(WRITTEN, SCHEMAS)
def test_values_take_their_type(value, schema):
    json.dumps(coerce_argument(value, schema, schema), allow_nan=False)
    for column_type in get_args(ColumnType):
        hash(canonicalize(infer_types(value), column_type))
        with suppress(ValueError):
            coerce_column_value(value, column_type)


@fuzzed
@given(made_of("/renew ", "a=", "b=", "7", '{"tool": "renew"', ', "arguments": ', '{"say": ', "}", "[", '"'))
def test_what_is_typed_into_play(line):
    parameters = {"type": "object", "properties": {"a": {"type": "integer"}}}
    with suppress(ValueError):
        json.dumps(getattr(parse_line(line, [ToolSpec("renew", "", parameters)]), "arguments", None), allow_nan=False)


REPLY = '{"jsonrpc": "2.0", "id": 7, "result": {}}'


@fuzzed
@given(made_of('{"jsonrpc": "2.0"', ', "id": 1', ', "result": ', ', "method": "a"', "{", "}", "log line", "\n"))
def test_a_servers_reply_is_found_after_any_noise(noise):
    async def ids():
        reader, found = asyncio.StreamReader(), []
        reader.feed_data(saved(f"{noise}{REPLY}\n"))
        reader.feed_eof()
        while message := await read_message(reader, deque()):
            found.append(getattr(message, "id", None))
        return found

    assert asyncio.run(ids())[-1] == 7


SPEECH = (
    *[
        "Could you ",
        "please ",
        "confirm ",
        "your card",
        " or ",
        "which ",
        "shall I ",
        "is it ",
        "?",
        ", ",
        "\n- ",
        "yes",
    ],
    *["correct", "a fee of $", "1,", ".5", " dollars", "up to ", "would you like ", "again", "L-1001", "<DONE>", ": "],
)


@fuzzed
@given(st.lists(made_of(*SPEECH, most=14), min_size=1, max_size=3), st.integers(0, 3))
def test_the_scripted_user_answers_anything(library, said, position):
    task, state = library.tasks[position], AttemptState()

    async def talk():
        user = ScriptedUser(task, 0)
        state.events.append(Message("user", task.request))
        for text in said:
            state.events.append(Message("agent", text))
            state.events.append(Message("user", (await user.answer(state)).text))

    asyncio.run(talk())
    assert all(isinstance(event.text, str) for event in state.events)
    assert (decision := parse_decision(said[0])) is None or decision.holds in (True, False, None)
