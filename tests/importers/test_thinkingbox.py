from pathlib import Path

import pytest
import yaml


def text(role, content, **metadata):
    return {"T": "Text", "metadata": metadata, "role": role, "content": content}


def call(name, id="c", **metadata):
    return {"T": "ToolCall", "metadata": {"error": None} | metadata, "name": name, "arguments": {"n": 7}, "id": id}


def calls(*made):
    return {"T": "ParallelToolCall", "metadata": {}, "tool_calls": list(made)}


def response(content, id="c"):
    return {"T": "ToolResponse", "metadata": {}, "name": "tool", "content": content, "id": id}


def used(name, content='{"n": 7}'):
    return [calls(call(name)), response(content)]


def usage(prompt, cached, output):
    details = {
        "input_tokens_details": {"cached_tokens": cached},
        "output_tokens_details": {"reasoning_tokens": output // 2},
    }
    return {"input_tokens": prompt, "output_tokens": output, **details}


DONE = text("assistant", "That is done. <DONE>", is_done=True)
WROTE = [*used("close_ticket"), DONE]
TRACEBACK = 'Traceback (most recent call last):\n  File "t.py", line 4\nAssertionError: not on hold\n'


def result(messages=WROTE, *, passed=False, repetition=0, **keys):
    return {
        "uid": "desk.py:test_hold",
        "messages": [text("system", "Be kind."), text("user", "Hold ticket 7."), *messages],
        "test_result": {"result": passed, "reward": float(passed), "tb": "" if passed else TRACEBACK},
        "test_context": None,
        "test_tags": {"labels": [], "category": [], "domain": None, "eval_type": None, "skip": False},
        "usage": [usage(1000, 800, 50)],
        "metadata": {"scenario": "desk", "agent": "plain", "repetition": repetition, "time_agent_user_loop": 2.5},
        "is_system_error": False,
        "finish_reason": "done",
    } | keys


def test_a_result_keeps_its_conversation_usage_and_verdict(imported):
    messages = [
        text("assistant", "Two lookups.", tag="think"),
        text("assistant", "", is_dummy=True),
        calls(call("get_a", "1"), call("get_b", "2")),
        response("B", "2"),
        response("A", "1"),
        call("close_ticket"),
        response("closed"),
        DONE,
    ]
    (line,) = imported([result(messages)], name="night.jsonl").lines
    assert [(m["role"], m["content"]) for m in line["messages"] if "tool_calls" not in m] == [
        ("user", "Hold ticket 7."),
        ("tool", "A"),
        ("tool", "B"),
        ("tool", "closed"),
        ("assistant", DONE["content"]),
    ]
    assert line["messages"][1]["notes"] == [{"kind": "reasoning", "text": "Two lookups."}]
    assert line["usage"][0]["tokens"] == {"input": 200, "cached": 800, "cache_write": 0, "output": 50, "reasoning": 25}
    assert line["checks"] == [{"kind": "test", "name": "test_hold", "passed": False, "detail": "not on hold"}]
    expected = {"task": "desk.py:test_hold", "domain": "desk", "agent": "night", "imported_from": "thinkingbox"}
    expected |= {"system": ["Be kind."], "seconds": 2.5, "ending": "agent_done", "cost_usd": None, "blame": None}
    assert {key: line[key] for key in expected} == expected


def test_domains_and_tags_are_those_of_a_run_on_the_dataset(imported):
    tags = {"labels": ["hard"], "category": ["refusal"], "domain": "hr"}
    lines = imported([result(metadata={"scenario": "external_booking_v1"}), result(uid="a.py:b", test_tags=tags)])
    assert lines.column("domain") == ["travel", "hr"]
    assert lines.column("tags") == [[], ["hard", "category:refusal", "domain:hr"]]


def broken(error):
    return result([], test_result=None, is_system_error=True, usage=None, metadata={"error": error})


@pytest.mark.parametrize(
    ("line", "party", "message"),
    [
        (broken({"message": "HTTP 503"}), "provider", "HTTP 503"),
        (broken("HTTP 429"), "provider", "HTTP 429"),
        (broken({"message": "Error during user LLM simulation"}), "user", "Error during user LLM simulation"),
        (broken({"type": "ReadTimeout", "tb": 'File "mcp_proxy_client.py"'}), "sandbox", "ReadTimeout"),
        (
            result(test_result={"result": False, "is_system_error": True, "tb": "x\nKeyError: 1\n"}),
            "task",
            "the test crashed: KeyError: 1",
        ),
        (result(test_result=None), "task", "the test was not run"),
    ],
)
def test_a_system_error_is_no_failure(imported, line, party, message):
    made = imported([line, result(passed=True, repetition=1)])
    assert made.column("status") == ["error", "passed"]
    assert made.column("domain") == ["desk", "desk"]
    assert (made.lines[0]["error"], made.lines[0]["signature"]) == ({"party": party, "message": message}, None)


JUDGED = {"test_result": {"result": False, "line_content": "assert judge.text_yesno(x.response, 'Sorry?')"}}


@pytest.mark.parametrize(
    ("messages", "keys", "signature", "wrote"),
    [
        (WROTE, {}, "wrong_state_update", None),
        ([DONE], {}, "no_state_change", False),
        ([*used("crm_get_ticket"), *used("listNotes"), DONE], {}, "no_state_change", None),
        ([*used("get_or_create_ticket"), DONE], {}, "wrong_state_update", None),
        ([*used("close_ticket", '{"error": "locked"}'), DONE], {}, "tool_usage", False),
        ([*used("close_ticket", "Error!\nlocked"), *WROTE], {}, "wrong_state_update", None),
        ([calls(call("close_ticket", error="bad JSON")), response("bad JSON"), DONE], {}, "tool_usage", False),
        ([*used("shut", "Error: function 'shut' does not exist"), *WROTE], {}, "wrong_state_update", None),
        ([*used("close_ticket"), text("assistant", "Which ticket?")], {}, "incomplete_resolution", None),
        (WROTE, {"finish_reason": "agent_limit"}, "incomplete_resolution", None),
        (WROTE, JUDGED, "incomplete_resolution", None),
        ([calls(call("close_ticket"), call("hang_up"))], {"finish_reason": "end_turn_tool"}, "no_state_change", False),
    ],
)
def test_the_signature_without_known_changes(imported, messages, keys, signature, wrote):
    (line,) = imported([result(messages, **keys)]).lines
    assert (line["signature"], line["appearance"]["wrote"]) == (signature, wrote)


def with_effects(start, end, golden, paths):
    states = {"initial_db_state": start, "result_db_state": end, "golden_db_state": golden}
    effects = {name: {"tickets": rows} for name, rows in states.items()} | {"diff": [{"path": p} for p in paths]}
    return result(test_context={"effects": {"desk": effects}})


def test_effects_give_changes_and_findings(imported):
    start, end, golden = ([{"id": "7", "status": status, "note": status}] for status in ("open", "solved", "hold"))
    (line,) = imported([with_effects(start, end, golden, ["tickets[0].status"])]).lines
    assert line["changes"] == [{"table": "tickets", "key": {"id": "7"}, "before": start[0], "after": end[0]}]
    assert [(f["kind"], f["field"], f["expected"], f["actual"]) for f in line["findings"]] == [
        ("wrong", "status", "hold", "solved")
    ]
    assert (line["signature"], line["appearance"]["wrote"], line["only_generated_ids"]) == (
        "wrong_state_update",
        True,
        False,
    )

    (line,) = imported([with_effects(start, start, golden, ["tickets[0].status"])]).lines
    assert (line["signature"], line["appearance"]["wrote"]) == ("no_state_change", False)


def test_effects_show_a_failure_that_is_only_in_generated_ids(imported):
    end, golden = ([{"id": f"T-{n}", "topic": topic} for n, topic in enumerate(order)] for order in ("ab", "ba"))
    (line,) = imported([with_effects([], end, golden, ["tickets[0].topic", "tickets[1].topic"])]).lines
    assert line["only_generated_ids"]


def test_without_effects_the_differences_in_the_message_become_checks(imported):
    listed = [
        ("notes", "length mismatch", 3, 2),
        ("notes[1].text", "value mismatch", '"a"', '"b"'),
        ("tickets[4].status", "value mismatch", '"solved"', '"hold"'),
        ("tickets[4].owner", "result is None, golden is not", "null", '"str"'),
    ]
    message = "".join(
        f"\n{n}. Path: {path}\n   Type: {kind}\n   Result:  {left}\n   Golden:  {right}\n"
        for n, (path, kind, left, right) in enumerate(listed, 1)
    )
    (line,) = imported([result(test_result={"result": False, "tb": TRACEBACK + message})]).lines
    assert [(check["name"], check["detail"]) for check in line["checks"][1:]] == [
        ("rows of notes", "3, not 2"),
        ("tickets.status", '"solved", not "hold"'),
        ("tickets.owner", "result is None, golden is not"),
    ]
    assert line["findings"] == []


def test_joined_files_lose_no_attempt_and_double_none(imported):
    made = imported([result(), result(repetition=1), result(), result(passed=True)])
    assert list(zip(made.column("attempt"), made.column("status"), strict=True)) == [
        (0, "failed"),
        (1, "failed"),
        (2, "passed"),
    ]
    assert "results.txt:3: duplicate attempt left out as an exact copy" in made.said
    assert "results.txt:4: duplicate attempt given a new number" in made.said


def test_a_missing_repetition_stays_planned(imported):
    assert imported([result(), result(repetition=2)]).column("planned") == [3, 3]


def test_a_single_result_in_yaml(imported):
    assert imported(yaml.dump(result(), sort_keys=False)).lines == imported([result()]).lines


def test_a_run_with_no_agent_is_labelled(imported):
    (line,) = imported([result([], finish_reason="skipped")]).lines
    assert (line["agent"], line["scripted"]) == ("no agent (--skip-agent)", True)


def write_metadata(kind, deployment):
    model = {"type": kind, "deployment": deployment, "credential": {"api_key": "sk-secret"}}
    setup = {
        "orchestrator": {"agent_model": model},
        "user_model": {"deployment": "small"},
        "judge_model": {"deployment": "fair"},
    }
    Path("results_run_metadata.yaml").write_text(yaml.dump({"setup_config": setup}))


def test_the_metadata_file_names_and_prices_the_model(imported):
    write_metadata("aoai", "gpt-4o")
    made = imported([result(), result(repetition=1, usage=[usage(0, 0, 0)])])
    assert [made.lines[0][key] for key in ("agent", "user", "judge")] == ["gpt-4o", "small", "fair"]
    assert made.column("cost_usd") == [pytest.approx((200 * 2.5 + 800 * 1.25 + 50 * 10) / 1e6), None]
    assert b"sk-secret" not in Path(made.run).read_bytes()


def test_anthropic_counts_cached_tokens_apart(imported):
    write_metadata("anthropic", "our-own-deployment")
    (line,) = imported([result()]).lines
    assert (line["usage"][0]["tokens"]["input"], line["cost_usd"]) == (1000, None)


def test_a_wrong_value_is_named(refused):
    assert "results.txt:2: test_result.result should be a valid boolean" in refused(
        [result(), result(test_result={"result": "?"})]
    )
