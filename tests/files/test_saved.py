"""Every kind of file gives the same result, however it was saved."""

import json
import unicodedata
from functools import cache
from pathlib import Path

import pytest

import stategrade
from stategrade.core.errors import BadInput
from support.command import cli
from support.samples import SAMPLES, SUITE
from support.suites import write

SAVED = {
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16, big end first": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "UTF-16 with no mark": lambda text: text.encode("utf-16-le"),
    "blank lines around": lambda text: f"\n \n{text}\n  \n\n".encode(),
    "no last newline": lambda text: text.rstrip("\n").encode(),
    "joined, each part with its mark": lambda text: text.replace("\n", "\n\ufeff", 1).encode("utf-8-sig"),
}
PROSE = ("policy", "knowledge", "scenario", "agent")  # in which a blank line is part of the text
YAML = ("suite", "task", "prices", "scenario", "agent", "test list", "thinkingbox yaml", "servers", "tb config")
SPREADSHEETS = {
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "quoted decimal commas": lambda text: text.replace("0.5", '"0,5"').replace("12.25", '"12,25"'),
    "a title": lambda text: f"Results of March, by task,,,,\n,,,,\n{text}",
    "Excel's line": lambda text: "sep=;\n" + text.replace(",", ";"),
    "capitals": lambda text: text.replace("task,passed", "TASK,Passed").replace("cost_usd", "Cost (USD)"),
    "TRUE": lambda text: text.replace("true", "TRUE").replace("false", "FALSE"),
    "yes": lambda text: text.replace("true", "Yes").replace("false", "no"),
    "1": lambda text: text.replace("true", "1").replace("false", "0"),
    "spaces": lambda text: text.replace(",", " , "),
    "empty columns and rows": lambda text: text.replace("\n", ",,\n,,,,,,\n"),
}


@cache
def original(kind):
    return SAMPLES[kind].read(SAMPLES[kind].make(Path("original")))


def saved_again(kind, change):
    file = SAMPLES[kind].make(Path("Zoë's dossier 数据"))
    file.write_bytes(change(file.read_text(encoding="utf-8")))
    return SAMPLES[kind].read(file)


@pytest.mark.parametrize("way", SAVED)
@pytest.mark.parametrize("kind", SAMPLES)
def test_any_encoding_and_line_ending(kind, way):
    assert saved_again(kind, SAVED[way]) == original(kind)


@pytest.mark.parametrize("kind", [kind for kind in SAMPLES if kind not in PROSE])
def test_blank_lines_between(kind):
    assert saved_again(kind, lambda text: text.replace("\n", "\n\n").encode()) == original(kind)


@pytest.mark.parametrize("kind", YAML)
def test_yml(kind):
    file = SAMPLES[kind].make(Path("short"))
    assert SAMPLES[kind].read(file.rename(file.with_suffix(".yml"))) == original(kind)


@pytest.mark.parametrize("kind", ["suite", "task", "prices", "test list"])
def test_yaml_between_document_markers(kind):
    assert saved_again(kind, lambda text: f"---\n{text}---\n".encode()) == original(kind)


@pytest.mark.parametrize("way", SPREADSHEETS)
def test_csv_from_any_spreadsheet(way):
    assert saved_again("csv", lambda text: SPREADSHEETS[way](text).encode("utf-8-sig")) == original("csv")


@pytest.mark.parametrize("kind", SAMPLES)
def test_a_legacy_encoding_is_named_with_its_line(kind):
    def change(text):
        return (text if not text.isascii() else f"{text}# é\n").encode("cp1252", "replace")

    with pytest.raises(BadInput, match=r":\d+: this is not UTF-8 text"):
        saved_again(kind, change)


@pytest.mark.parametrize("kind", ["task", "sql", "replay", "export", "csv"])
def test_a_line_appended_in_another_encoding_is_refused(kind):
    with pytest.raises(BadInput, match=r":\d+: this is not"):
        saved_again(kind, lambda text: text.encode() + text.splitlines()[-1].encode("utf-16-le"))


def test_a_suite_whose_file_names_come_from_a_mac():
    suite = write(Path("mac"), {unicodedata.normalize("NFD", name): text for name, text in SUITE.items()})
    assert SAMPLES["suite"].read(suite / "suite.yaml") == original("suite")


def test_a_path_with_backslashes():
    suite = write(Path("windows"), SUITE | {"suite.yaml": SUITE["suite.yaml"].replace("règles.md", r"aide\été.md")})
    assert stategrade.load(suite).tasks[0].policy.startswith("# L'été")


def test_a_whole_suite_saved_on_windows_gives_the_same_verdicts():
    suite = write(Path("é"), SUITE)
    replay = SAMPLES["replay"].make(Path("à"))
    replay.write_text(unicodedata.normalize("NFD", '{"task": "crème", ') + '"steps": []}\n', encoding="utf-8")
    with replay.open("a", encoding="utf-8") as lines:
        lines.write('{"task": "crème", "steps": [{"tool": "order", "arguments": {"dish": "crème brûlée"}}]}\n')
    for file in (replay, *(suite / name for name in SUITE)):
        file.write_bytes(SAVED["UTF-16"](file.read_text(encoding="utf-8")))
    assert cli("run", suite, "--agent", f"replay:{replay}", "--out", "été.run").code == 0
    lines = cli("export", "été.run").lines
    assert [(line["task"], line["status"]) for line in lines] == [("crème", "failed"), ("crème", "passed")]


def test_an_id_that_a_data_frame_wrote_with_a_point():
    assert saved_again("tau", lambda text: text.replace('"task_id": 7', '"task_id": 7.0').encode()) == original("tau")


def test_yaml_that_a_program_wrote_as_json_with_escapes():
    task = {"request": "Un café 😀", "user": {"knows": {"🔑": "1"}}, "expect": []}
    suite = write(Path("suite"), SUITE | {"tasks/crème.yaml": json.dumps(task)})
    (escaped,) = stategrade.load(suite).tasks
    write(suite, {"tasks/crème.yaml": json.dumps(task, ensure_ascii=False)})
    assert (escaped.request, escaped) == ("Un café 😀", stategrade.load(suite).tasks[0])


@pytest.mark.parametrize("kind", ["csv", "export", "thinkingbox"])
def test_an_accent_typed_in_two_ways_is_one_task(kind):
    file = SAMPLES[kind].make(Path())
    *rest, last = file.read_text(encoding="utf-8").splitlines()
    file.write_text("\n".join([*rest, unicodedata.normalize("NFD", last)]), encoding="utf-8")
    assert "2 attempts at 1 task" in cli("import", file, "--out", "a.run").err


def test_a_task_list_with_an_accent_typed_the_other_way():
    assert saved_again("task list", lambda text: unicodedata.normalize("NFD", text).encode()) == ["crème"]


def test_a_status_in_capitals():
    assert saved_again("export", lambda text: text.replace("failed", "FAILED").encode()) == original("export")
