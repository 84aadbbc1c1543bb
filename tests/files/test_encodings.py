"""A file gives the same result in any encoding, with any line ending, and from any editor or spreadsheet."""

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

ENCODINGS = {
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16, big end first": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "UTF-16 with no mark": lambda text: text.encode("utf-16-le"),
    "no last newline": lambda text: text.rstrip("\n").encode(),
    "joined, each part with its mark": lambda text: text.replace("\n", "\n\ufeff", 1).encode("utf-8-sig"),
}
PROSE = ("policy", "knowledge", "scenario", "agent")  # in which a blank line is part of the text
FOUND_BY_SUFFIX = ("suite", "task", "scenario", "agent", "thinkingbox yaml")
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


def read_changed(kind, change):
    file = SAMPLES[kind].make(Path("Zoë's dossier 数据"))
    file.write_bytes(change(file.read_text(encoding="utf-8")))
    return SAMPLES[kind].read(file)


@pytest.mark.parametrize("form", ENCODINGS)
@pytest.mark.parametrize("kind", ["task", "export"])  # one is decoded whole, and the other a line at a time
def test_any_encoding_and_line_ending(kind, form):
    assert read_changed(kind, ENCODINGS[form]) == original(kind)


@pytest.mark.parametrize("kind", SAMPLES)
def test_every_kind_of_file_is_decoded_and_may_have_blank_lines(kind):
    def change(text):
        spaced = text if kind in PROSE else text.replace("\n", "\n\n")
        return ENCODINGS["UTF-16"](f"\n \n{spaced}\n  \n")

    assert read_changed(kind, change) == original(kind)


@pytest.mark.parametrize("kind", ["csv", "sql"])  # a missing end could mean that the file was cut off
def test_no_last_newline(kind):
    assert read_changed(kind, ENCODINGS["no last newline"]) == original(kind)


@pytest.mark.parametrize("kind", FOUND_BY_SUFFIX)
def test_yml_is_the_same_as_yaml(kind):
    file = SAMPLES[kind].make(Path("short"))
    assert SAMPLES[kind].read(file.rename(file.with_suffix(".yml"))) == original(kind)


@pytest.mark.parametrize("kind", ["task", "test list"])
def test_yaml_between_document_markers(kind):
    assert read_changed(kind, lambda text: f"---\n{text}---\n".encode()) == original(kind)


@pytest.mark.parametrize("form", SPREADSHEETS)
def test_csv_from_any_spreadsheet(form):
    assert read_changed("csv", lambda text: SPREADSHEETS[form](text).encode("utf-8-sig")) == original("csv")


@pytest.mark.parametrize("kind", ["task", "tools", "replay", "csv", "export", "tau"])
def test_a_legacy_encoding_is_named_with_its_line(kind):
    def change(text):
        return (text if not text.isascii() else f"{text}# é\n").encode("cp1252", "replace")

    with pytest.raises(BadInput, match=r":\d+: this is not UTF-8 text"):
        read_changed(kind, change)


@pytest.mark.parametrize("kind", ["task", "replay", "export", "csv"])
def test_a_line_appended_in_another_encoding_is_refused(kind):
    with pytest.raises(BadInput, match=r":\d+: this is not"):
        read_changed(kind, lambda text: text.encode() + text.splitlines()[-1].encode("utf-16-le"))


def test_a_suite_whose_file_names_come_from_a_mac():
    suite = write(Path("mac"), {unicodedata.normalize("NFD", name): text for name, text in SUITE.items()})
    assert SAMPLES["suite"].read(suite / "suite.yaml") == original("suite")


def test_a_path_with_backslashes():
    suite = write(Path("windows"), SUITE | {"suite.yaml": SUITE["suite.yaml"].replace("règles.md", r"aide\été.md")})
    assert stategrade.load(suite).tasks[0].policy.startswith("# L'été")


@pytest.mark.slow
def test_a_whole_suite_saved_on_windows_gives_the_same_verdicts():
    suite = write(Path("é"), SUITE)
    replay = SAMPLES["replay"].make(Path("à"))
    replay.write_text(unicodedata.normalize("NFD", '{"task": "crème", ') + '"steps": []}\n', encoding="utf-8")
    with replay.open("a", encoding="utf-8") as lines:
        lines.write('{"task": "crème", "steps": [{"tool": "order", "arguments": {"dish": "crème brûlée"}}]}\n')
    for file in (replay, *(suite / name for name in SUITE)):
        file.write_bytes(ENCODINGS["UTF-16"](file.read_text(encoding="utf-8")))
    assert cli("run", suite, "--agent", f"replay:{replay}", "--out", "été.run").code == 0
    lines = cli("export", "été.run").lines
    assert [(line["task"], line["status"]) for line in lines] == [("crème", "failed"), ("crème", "passed")]


def test_an_id_that_a_data_frame_wrote_with_a_point():
    assert read_changed("tau", lambda text: text.replace('"task_id": 7', '"task_id": 7.0').encode()) == original("tau")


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
    assert read_changed("task list", lambda text: unicodedata.normalize("NFD", text).encode()) == ["crème"]


def test_a_status_in_capitals():
    assert read_changed("export", lambda text: text.replace("failed", "FAILED").encode()) == original("export")
