"""`tb agg`, `tb pp` and `tb sbs`."""

import json
import os
import re
import socket
from pathlib import Path

import numpy as np
import pytest
import yaml
from scipy.stats import beta

import stategrade
from stategrade.integrations.thinkingbox.results.aggregate import Posterior
from support.command import cli

MESSAGES = [
    {"T": "Text", "role": "user", "content": "A bike, please."},
    {"T": "Text", "role": "assistant", "content": "Which?", "metadata": {"tag": "think"}},
    {"T": "ParallelToolCall", "tool_calls": [{"name": "hire", "arguments": {"bike": "B-1", "days": 2}}]},
    {"T": "ToolResponse", "name": "hire", "content": "H-1", "metadata": {"direct_response": "It is yours."}},
    {"T": "ToolCall", "name": "charge", "arguments": {}, "metadata": {"error": "not JSON"}},
]
KINDS = {
    "P": {"test_result": {"result": True, "reward": 1.0}},
    "F": {"test_result": {"result": False, "reward": 0.25, "tb": "Trace", "lineno": 7, "line_content": "assert x"}},
    "E": {"is_system_error": True, "test_result": {"result": True, "reward": 1.0}},
    "C": {"test_result": {"result": False, "reward": 0, "is_system_error": True}},
    "N": {},
}


def result(uid, kind, **more):
    return {"uid": uid, "messages": MESSAGES, **KINDS[kind], **more}


def written(name, *results, **tasks):
    lines = [*results, *(result(uid, kind) for uid, kinds in tasks.items() for kind in kinds)]
    Path(name).write_text("".join(json.dumps(line) + "\n" for line in lines))
    return name


def rows(text):
    return [[cell.strip() for cell in line.split("║")[1:-1]] for line in text.splitlines() if "║" in line]


@pytest.fixture(autouse=True)
def _plain_terminal(monkeypatch):
    for name in ("COLUMNS", "FORCE_COLOR", "NO_COLOR"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def feed():
    """Through a socket, as Node gives a child its input."""
    saved = os.dup(0)

    def give(text):
        ours, theirs = socket.socketpair()
        with ours, theirs:
            ours.sendall(text.encode())
            os.dup2(theirs.fileno(), 0)

    yield give
    os.dup2(saved, 0)
    os.close(saved)


def test_json_has_thinkingboxs_keys_and_arithmetic():
    usage = [{"output_tokens": 30, "output_tokens_details": {"reasoning_tokens": 5}}, {"output_tokens": 10}]
    first = result("a", "P", usage=usage, metadata={"execution_time": 2.5})
    shown = cli("tb", "agg", "-f", "json", written("r", first, a="PPPF", b="PECNF"))

    a, b = shown.json["per_test"]
    assert [b[key] for key in ("uid", "runs", "passed", "failed", "error", "success_pct")] == ["b", 5, 1, 1, 3, 0.2]
    assert a["output_tokens"] == {"avg_val": 8, "min_val": 0, "max_val": 40, "count": 5}
    measures = ("assistant_turns", "user_turns", "tool_turns", "char_lengths", "reasoning_tokens", "exec_time")
    assert [a[key]["max_val"] for key in measures] == [1, 1, 1, 21, 5, 2.5]
    assert a["likelihood_in_goldilocks_zone"] == pytest.approx(np.diff(beta.cdf([1 / 16, 15 / 16], 4.5, 1.5))[0])
    assert a["in_goldilocks_zone"] is False
    assert shown.json["metrics"] == {
        "num_tests": 2,
        "runs_per_test": 5,
        "total_runs": 10,
        "mean_pass": 0.5,
        "mean_pass_ci_low": pytest.approx(beta.ppf(0.025, 5.5, 5.5)),
        "mean_pass_ci_high": pytest.approx(beta.ppf(0.975, 5.5, 5.5)),
        "unbiased_pass_at_k": [[1, pytest.approx(0.5)], [5, 1]],
        "pass_power_k": [[1, 0.5], [5, pytest.approx((0.8**5 + 0.2**5) / 2)]],
    }
    assert "pass_power_k is (c/n)^k" in shown.err
    assert "3 attempts with a system error" in shown.err


def test_the_biased_figure_keeps_its_line_under_its_own_name_beside_the_unbiased_one():
    shown = cli("tb", "agg", "--concise", written("r", a="P" * 8 + "FF"))

    assert rows(shown.out)[1] == ["a", "10", "8", "2", "0", "80.00", "NO", "0.95"]
    assert "Plug-in Pass^k:\n  pass^1: 0.80\n  pass^5: 0.33\n  pass^10: 0.11\n" in shown.out
    assert shown.out.endswith("  all 5: 0.22\n  all 10: 0.00\n")
    assert shown.out.count("pass^5") == 1


def test_unequal_runs_give_no_curves_and_say_why():
    shown = cli("tb", "agg", written("r", a="PF", b="P"))

    assert "pass@1" not in shown.out
    assert "from 1 to 2 runs" in shown.err
    assert rows(shown.out)[1][5:12] == [*["1 (1-1)"] * 3, *["0 (0-0)"] * 2, "21 (21-21)", "0.00 (0.00-0.00)"]


def test_standard_input_may_be_empty_or_truncated(feed):
    feed("")
    assert cli("tb", "agg").out == "No test results to display.\n"

    feed(Path(written("r", a="PFP")).read_text()[:-40])
    shown = cli("tb", "agg", "-", "--output-format", "json")
    assert (shown.code, shown.json["metrics"]["total_runs"]) == (0, 2)
    assert "standard input:3: the last line is cut off" in shown.err


def test_pp_shows_one_result_from_each_form(feed):
    failed = result("a", "F", test_context={"effects": {"shop": [1]}})
    failed["test_result"] = failed["test_result"] | {
        "prints": "seen",
        "metadata": {"judge_motivation": [{"question": "Kind?", "answer": False, "motivation": "Curt."}]},
    }
    Path("r.yaml").write_text(yaml.safe_dump(failed))
    Path("r.json").write_text(json.dumps(failed, indent=2))
    feed(json.dumps(failed) + "\n\n")
    sources = [[], ["r.yaml"], ["r.json"], ["--line", 2, written("r", result("b", "P"), failed)]]

    assert {cli("tb", "pp", *source).out for source in sources} == {
        "[info]\nuid: a\nresult: False (0.25)\n\n[user::text]\nA bike, please.\n\n[assistant::think]\nWhich?\n\n"
        '[assistant::call]\nhire(bike="B-1", days=2)\n\n[hire::result]\nH-1\n\n[hire::direct]\nIt is yours.\n\n'
        "[assistant::call]\nnot JSON\n\n[test_context]\neffects:\n  shop:\n  - 1\n\n[test::result]\nResult: False\n"
        "Prints:\nseen\nJudge motivation:\n- No: Kind? :: Curt.\nTrace\nLine content (7):\nassert x\n\n"
    }


def test_an_older_result_without_types_ids_or_a_reward_is_shown_and_imported_alike():
    messages = [
        {"role": "user", "content": "A bike."},
        {"tool_calls": [{"name": "hire", "arguments": {}, "id": None}, {"name": "charge", "arguments": {}, "id": 7}]},
        {"name": "charge", "content": "C-1", "id": 7},
        {"name": "hire", "content": "H-1"},
    ]
    written("r.jsonl", {"uid": "a", "messages": messages, "test_result": {"result": True}})

    assert "True (1.00)" in cli("tb", "pp", "r.jsonl").out
    assert cli("import", "r.jsonl", "--out", "r.run").code == 0
    (attempt,) = stategrade.open_run("r.run").attempts()
    assert [(call.tool, call.result) for call in attempt.events[1:]] == [("hire", "H-1"), ("charge", "C-1")]


def test_escapes_and_markup_stay_text(monkeypatch, tmp_path):
    odd = "[red]\x1b]0;x\x07\ud800"
    written("r", result(odd[:-1], "P", messages=[{"name": odd[:-1], "content": odd}]))
    (tmp_path / "less").write_text('#!/bin/sh\n/bin/cat > paged\necho "$@" > flags\n')
    (tmp_path / "less").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))

    assert cli("tb", "pp", "--less", "r").out == ""
    paged, colours = re.subn(r"\x1b\[\d+m", "", Path("paged").read_text())
    assert (colours, Path("flags").read_text()) == (6, "-R\n")
    for text in (paged, cli("tb", "pp", "r").out, cli("tb", "agg", "r").out, cli("tb", "sbs", "-br", "-cr").out):
        assert r"[red]\x1b]0;x\x07" in text
        assert "\x1b" not in text


def test_sbs_compares_the_tests_that_both_files_graded():
    written("old", a="PFFFE", b="EE", c="EE", only_old="P")
    written("new", a="PPPPF", b="CN", c="PF")
    shown = cli("tb", "sbs", "--baseline", "old", "--candidate", "new", "--pct-lift", 0.1)

    c, a = rows(shown.out)[-2:]
    assert c == ["c", "2/0/0/2", "2/1/1/0", "0.00%", "50.00%", "0.00%", "0.00%"]
    assert a[:5] == ["a", "5/1/3/1", "5/4/1/0", "20.00%", "80.00%"]
    draw = np.random.default_rng(0).beta
    leads = draw(4.5, 1.5, 200_000) - draw(1.5, 3.5, 200_000)
    assert [float(cell[:-1]) for cell in a[5:]] == pytest.approx([np.mean(leads > x) * 100 for x in (0, 0.1)], abs=0.3)
    assert shown.err.count("1 test") == 3


@pytest.mark.parametrize("passes", [0, 7, 20])
def test_equal_records_are_an_even_chance(passes):
    assert Posterior(passes, 20).chance_ahead_by(Posterior(passes, 20), 0) == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("agg absent", "absent: cannot be read"),
        ("agg broken", "broken:1: this is not valid JSON"),
        ("agg foreign", "foreign:1: uid is missing"),
        ("pp two", "two: there are several results here; choose one with --line"),
        ("pp two --line 3", "two: there is no line 3; it has 2 lines"),
        ("pp broken --line 1", "broken:1: this line is empty, cut off or not JSON"),
        ("pp twice", "the key 'uid' is given twice"),
        ("pp empty", "empty: there is no result here"),
        ("pp two --line 1 --less", "the program less cannot be run"),
        ("sbs -b - -c -", "only one of"),
        ("sbs -b two -c two --pct-lift 3", "--pct-lift is a share"),
    ],
)
def test_bad_input_is_named(arguments, message, monkeypatch):
    monkeypatch.setenv("PATH", "nowhere")
    Path("broken").write_text('{"uid": \n' + Path(written("two", a="PF")).read_text())
    written("foreign", {"task": "a"})
    written("empty")
    Path("twice").write_text('{\n"uid": "a",\n"uid": "b",\n"messages": []\n}')
    shown = cli("tb", *arguments.split())

    assert (shown.code, shown.out) == (2, "")
    assert message in shown.err
