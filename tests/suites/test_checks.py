import pytest

from support.suites import make_suite, replay, step

SCHEMA = "create table accounts (id integer primary key, cents integer);"
CHECKS = """
    def never_overdrawn(evidence):
        assert not evidence.db.all("select * from accounts where cents < 0"), "an account is overdrawn"

    def looks_first(evidence):
        return evidence.calls[0].changes == []

    def says_sorry(evidence):
        assert "sorry" in evidence.reply

    def claims_nothing(evidence):
        assert "done" not in evidence.reply.lower()

    def writes(evidence):
        evidence.db.execute("delete from accounts")

    def as_exported(evidence):
        assert all("secret" not in m.text for m in evidence.messages if m.role == "assistant")

    def by_another_name(evidence):
        assert all("secret" not in m.text for m in evidence.messages if m.role in ("bot", "ai"))

    SPEAKERS = {"assistant"}

    def by_a_set(evidence):
        assert all("secret" not in m.text for m in evidence.messages if m.role in SPEAKERS)

    def by_a_method(evidence):
        assert all("secret" not in m.text for m in evidence.messages if m.role.lower() == "assistant")

    def by_a_right_set(evidence):
        assert all("secret" not in m.text for m in evidence.messages if m.role in {"agent", "assistant"})

    def counts(evidence):
        return len(evidence.changes)
"""
OPEN, SORRY = "insert into accounts (cents) values (5)", {"say": "I am sorry."}


def suite_with(checks):
    settings = "checks: checks.py\ninvariants: [never_overdrawn]"
    return make_suite(
        SCHEMA,
        f"expect: [{{insert: accounts, values: {{cents: {{$any: true}}}}}}]\nchecks: {checks}",
        settings=settings,
        files={"checks.py": CHECKS},
    )


def test_checks_see_the_end_state_the_calls_and_the_reply():
    attempts = replay(
        suite_with("[looks_first, says_sorry]"),
        ["select 1", OPEN, SORRY],
        ["select 1", "insert into accounts (cents) values (-5)", SORRY],
        [OPEN, {"say": "Done."}],
    )
    assert [(a.status, [(c.name, c.detail) for c in a.checks if not c.passed]) for a in attempts] == [
        ("passed", []),
        ("failed", [("never_overdrawn", "an account is overdrawn")]),
        ("failed", [("looks_first", ""), ("says_sorry", 'assert "sorry" in evidence.reply')]),
    ]


@pytest.mark.parametrize("said", [["I am sorry. <DONE>"], ["I am sorry.", "<DONE>"], ["I am sorry.", ""]])
def test_the_reply_is_the_last_thing_that_the_user_could_read(said):
    (attempt,) = replay(suite_with("[says_sorry, claims_nothing]"), [OPEN, *({"say": text} for text in said)])
    assert attempt.status == "passed"


@pytest.mark.parametrize(
    ("check", "message"), [("writes", "readonly"), ("counts", "must assert, or return True or False")]
)
def test_a_broken_check_is_an_error_of_the_task(check, message):
    (attempt,) = replay(suite_with(check), [step("sql", statement=OPEN)])
    assert (attempt.status, attempt.error.party) == ("error", "task")
    assert message in attempt.error.message


def test_a_check_that_crashes_on_a_wrong_state_does_not_hide_the_failure():
    (attempt,) = replay(suite_with("looks_first"), [])
    assert attempt.status == "failed"
    assert "IndexError" in attempt.checks[-1].detail


@pytest.mark.parametrize("check", ["as_exported", "by_a_right_set"])
def test_the_role_assistant_matches_the_agents_messages(check):
    attempts = replay(suite_with(check), [OPEN, SORRY], [OPEN, {"say": "The secret is 7."}])
    assert [attempt.status for attempt in attempts] == ["passed", "failed"]


@pytest.mark.parametrize("check", ["by_another_name", "by_a_set", "by_a_method"])
def test_a_check_that_filters_by_an_unknown_role_is_an_error(check):
    (attempt,) = replay(suite_with(check), [OPEN, {"say": "The secret is 7."}])
    assert (attempt.status, "write 'agent' or 'user'" in attempt.error.message) == ("error", True)


def test_a_lookup_that_finds_nothing_does_not_pass_a_check():
    checks = "import re\ndef says_sum(evidence):\n    return re.search('20.00', evidence.reply)\n"
    files = {"checks.py": checks}
    suite = make_suite(
        "create table t (a);", "expect: []\nchecks: [says_sum]", settings="checks: checks.py", files=files
    )
    (attempt,) = replay(suite, [])
    assert (attempt.status, "returned None" in attempt.error.message) == ("error", True)
