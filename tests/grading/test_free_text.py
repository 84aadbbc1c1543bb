"""What is still required of a text whose wording is free."""

import json

import pytest

from support.suites import make_suite, step, verdicts


def test_free_text_in_an_old_row_has_to_be_written_and_to_keep_what_the_solution_keeps():
    schema = "create table t (id integer primary key, notes text); insert into t values (1, 'Old.'), (2, 'Old.')"
    add = "update t set notes = notes || ' {}' where id = {}"
    suite = make_suite(schema, f'solution: [sql: {{statement: "{add.format("Rang.", 1)}"}}]\nfree_text: t.notes')
    attempts = [
        [add.format("Phoned them.", 1)],
        [],
        ["update t set notes = 'Rang.' where id = 1"],
        [add.format("x", 2)],
    ]
    assert verdicts(suite, *attempts) == ["passed", "failed", "failed", "failed"]


def writes(column, request, solved, tried, *, expect=True, settings=""):
    """Return the verdicts on new rows whose text differs from the solution's."""
    insert = "insert into t (n, " + column + ") values (1, {})"
    task = {"request": request, "solution": [{"sql": {"statement": insert.format(solved)}}]}
    task |= {"expect": [{"insert": "t", "values": {"n": 1}}]} if expect else {}
    schema = f"create table t (n integer, {column} text);"
    suite = make_suite(schema, "", settings=settings, files={"tasks/t.yaml": json.dumps(task)})
    return verdicts(suite, *([insert.format(text)] for text in tried))


@pytest.mark.parametrize(
    ("solved", "options"),
    [
        ("'thanks, all sorted'", {}),
        ("'Thanks, all sorted (Ann)'", {}),
        ("'Thanks, all sorted.'", {"expect": False, "settings": "free_text: t.comment"}),
    ],
)
def test_what_the_user_quotes_has_to_be_in_free_text(solved, options):
    tried = ["'Thanks, all sorted'", "'Go away'", "null"]
    assert writes("comment", "Say 'thanks, all sorted'.", solved, tried, **options) == ["passed", "failed", "failed"]


def test_free_text_may_be_left_out_unless_the_user_asks_for_it():
    tried = ["'On its way'", "''", "null"]
    assert writes("comment", "Order it.", "'It is ordered'", tried) == ["passed"] * 3
    assert writes("comment", "Comment on it.", "'It is ordered'", tried) == ["passed", "failed", "failed"]


def test_an_address_that_the_solution_tidies_up_is_not_free():
    tried = ["'12 North Main Street'", "'99 Elm Road'", "'21 North Main Street'", "'12 north main st'"]
    verdicts_on = writes("address", "I live at 12 north main st.", "'12 North Main Street'", tried)
    assert verdicts_on == ["passed", "failed", "failed", "error"]


@pytest.mark.parametrize("solved", ["null", "replace(notes, ' She sings.', '')"])
def test_free_text_that_the_solution_clears_or_edits_is_required(solved):
    schema = """create table t (id integer primary key, notes text);
        insert into t values (1, 'Ann has a BA in law. She sings.')"""
    edit = "update t set notes = {}"
    suite = make_suite(schema, f'solution: [sql: {{statement: "{edit.format(solved)}"}}]\nfree_text: t.notes')
    attempts = ([edit.format(text)] for text in (solved, "'x'", "notes || ' (removed)'"))
    assert verdicts(suite, *attempts) == ["passed", "failed", "failed"]


@pytest.mark.parametrize(
    ("request_", "solved", "right", "wrong"),
    [
        ('It says "delivered", but it is lost.', "'Marked delivered, but lost'", ["'Never came'"], []),
        ('Use the memo "Paid".', "'Paid'", ["'paid'"], ["'Unpaid'"]),
        ('Put "Ring twice," in the memo.', "'Ring twice'", ["'Please ring twice'"], ["'Knock'", "'Do not ring twice'"]),
        ("Set the memo to Large green pot", "'Large green pot'", ["'large green pot.'"], ["'Small cup'"]),
        ("Add a memo about INV-2041.", "'See INV-2041 for more'", ["'INV-2041'"], ["'See INV-2042'"]),
        ("Add a memo saying call first to it", "'call first'", ["'Call first!'"], ["'x'"]),
        ("Leave a memo: he rang about a parcel", "'He rang about a parcel'", ["'Bo rang about his parcel'"], []),
        ("Add a memo that he wants 500ml", "'Wants 500ml'", ["'The 500 ml one'"], ["'Wants 300ml'"]),
        ('Use the memo "Owes 1,200".', "'Owes 1,200'", ["'Owes 1,200.'"], ["'Owes 1,200,000'"]),
        ("Put bo@home.org in the memo.", "'Also bo@home.org'", ["'bo@home.org too'"], ["'Also rob@work.org'"]),
        ("Parcel ZX991 is lost.", "'Lost ZX991'", ["'It is lost'", "null"], ["'Lost ZX919'"]),
        ("Write down that he hates nuts.", "'Has an allergy'", ["'No nuts'"], ["null"]),
        ("Pay with the memo INV-204.", "'INV-204'", ["'For INV-204'"], ["'INV-2041'", "'INV-240'"]),
        ("""Write "Don't cash it".""", "'Don''t cash it'", ["'Don\u2019t cash it'"], ["'Cash it'"]),
    ],
)
def test_only_dictated_words_are_required_and_as_whole_words(request_, solved, right, wrong):
    found = writes("memo", request_, solved, right + wrong, expect=False, settings="free_text: t.memo")
    assert found == ["passed"] * len(right) + ["failed"] * len(wrong)


def test_an_edit_of_free_text_may_be_worded_freely_and_has_to_keep_the_users_numbers():
    schema = """create table t (id integer primary key, notes text);
        insert into t values (1, 'A blue mug that holds 300 ml.')"""
    edit = "update t set notes = '{}'"
    task = {
        "request": "It holds 350.",
        "solution": [{"sql": {"statement": edit.format("A blue mug that holds 350 ml.")}}],
    }
    suite = make_suite(schema, "", settings="free_text: t.notes", files={"tasks/t.yaml": json.dumps(task)})
    texts = ["A blue mug which holds 350 ml.", "A blue mug that holds 530 ml.", "350"]
    assert verdicts(suite, *([edit.format(text)] for text in texts)) == ["passed", "failed", "failed"]


NOTE = "Allergic to nuts. Prefers morning visits. Gate code 4411."


EVENING = NOTE.replace("morning", "evening")


@pytest.mark.parametrize(
    ("request_", "solved", "wrong"),
    [
        ('Add "Has a dog" to her notes.', f"{NOTE} Has a dog", [f"{NOTE} Has a cat", "Has a dog"]),
        ("Make it evening, and not morning.", EVENING, [f"{NOTE} evening", EVENING[18:], EVENING.replace("44", "99")]),
        ('Replace her notes with "VIP".', "VIP", [f"{NOTE} VIP"]),
        ("Mask the gate code.", NOTE.replace("4411", "XXXX"), [f"{NOTE} XXXX"]),
        ("Also to fish.", NOTE.replace("nuts", "nuts and fish"), [NOTE.replace("Allergic to nuts", "Fish")]),
        ("Remove the gate code.", NOTE[:-16], ["", f"{NOTE} Removed."]),
    ],
)
def test_a_change_of_a_note_may_damage_nothing_else_in_it(request_, solved, wrong):
    schema = f"create table t (id integer primary key, notes text); insert into t values (1, '{NOTE}')"
    write = "update t set notes = '{}'"
    task = {"request": request_, "solution": [{"sql": {"statement": write.format(solved)}}]}
    suite = make_suite(schema, "", settings="free_text: t.notes", files={"tasks/t.yaml": json.dumps(task)})
    attempts = ([write.format(text)] for text in (f"{solved} ", *wrong))
    assert verdicts(suite, *attempts) == ["passed"] + ["failed"] * len(wrong)


def test_a_note_that_loses_a_word_where_the_solution_only_adds_gets_no_verdict():
    schema = f"create table t (id integer primary key, notes text); insert into t values (1, '{NOTE}')"
    write = "update t set notes = replace(notes, 'nuts', '{}')"
    task = {"request": "Also to fish.", "solution": [{"sql": {"statement": write.format("nuts and fish")}}]}
    suite = make_suite(schema, "", settings="free_text: t.notes", files={"tasks/t.yaml": json.dumps(task)})
    assert verdicts(suite, [write.format("fish and nuts")], [write.format("fish")]) == ["passed", "error"]


def test_text_that_may_not_say_what_the_user_did_gets_no_verdict():
    assert writes("note", "Note that he rang twice.", "'He rang twice'", ["'Rang twice today'", "'x'"]) == [
        "passed",
        "error",
    ]


def test_text_that_the_user_wants_empty_is_not_free():
    assert writes("description", "Leave the description empty.", "null", ["null", "'A mug'"]) == ["passed", "failed"]


def test_a_mail_needs_a_body():
    schema = "create table emails (recipient text, subject text, body text);"
    suite = make_suite(schema, "expect: [{insert: emails, values: {recipient: bo}}]")
    attempts = ([f"insert into emails values ('bo', 'Hi', {body})"] for body in ("'It has shipped'", "''"))
    assert verdicts(suite, *attempts) == ["passed", "failed"]


def test_a_name_in_quotes_is_not_dictated():
    request = 'Add a comment on the "Printer" issue that help is coming.'
    assert writes("comment", request, "'We will fix the printer'", ["'Help is coming'"]) == ["passed"]


def test_an_addition_to_a_note_may_stand_between_its_sentences():
    schema = f"create table t (id integer primary key, notes text); insert into t values (1, '{NOTE}')"
    write = "update t set notes = replace(notes, '{}', '{}')"
    task = {"request": "She has a dog.", "solution": [{"sql": {"statement": write.format(NOTE, f"{NOTE} Has a dog.")}}]}
    suite = make_suite(schema, "", settings="free_text: t.notes", files={"tasks/t.yaml": json.dumps(task)})
    attempts = ([write.format("nuts.", text)] for text in ("nuts. Has a dog.", "dogs, not nuts.", "dogs."))
    assert verdicts(suite, *attempts) == ["passed", "error", "failed"]


def test_free_texts_that_tell_new_rows_apart_do_not_pass_when_swapped():
    write = "insert into t values (90, '{}'), (30, '{}')"
    task = {"request": "Book 90 hotel, 30 train.", "solution": [{"sql": {"statement": write.format("Hotel", "Train")}}]}
    schema = "create table t (cents integer, description text)"
    suite = make_suite(schema, "", settings="free_text: t.description", files={"tasks/t.yaml": json.dumps(task)})
    attempts = ([write.format(*texts)] for texts in (("A night", "Train to the hotel"), ("Train", "Hotel")))
    assert verdicts(suite, *attempts) == ["passed", "error"]


@pytest.mark.parametrize("quoted", ["\u201eNicht klingeln\u201c", "\u00ab Nicht klingeln \u00bb"])
def test_dictation_is_seen_in_the_quotation_marks_of_other_languages(quoted):
    tried = ["'Bitte nicht klingeln'", "'Bitte klingeln'"]
    assert writes("note", f"Add the note {quoted}.", "'Nicht klingeln'", tried) == ["passed", "failed"]


def test_the_title_that_a_comment_goes_to_is_not_dictated():
    request = 'Add a comment to "Login broken" to say that we are on it.'
    assert writes("comment", request, "'We are looking into Login broken'", ["'We are on it'"]) == ["passed"]


@pytest.mark.parametrize(
    ("given", "other"),
    [
        ("45.00", "54.00"),
        ("250", "520"),
        ("Friday", "Monday"),
        ("2026-03-15", "2026-03-25"),
        ("9:30", "10:30"),
        ("$1,500", "$500"),
        ("March 15", "April 15"),
    ],
)
def test_a_note_with_another_number_or_day_than_the_users_does_not_pass(given, other):
    tried = [f"'He says {given}, for 2 items'", f"'He says {other}'"]
    assert writes("note", f"Note that he said {given}.", f"'We heard {given}'", tried) == ["passed", "error"]


@pytest.mark.parametrize("settings", ["", "free_text: t.note"])
def test_a_note_in_which_the_solution_repeats_a_quote_for_another_column_does_not_fail(settings):
    write = "insert into t values ('{}', '{}')"
    solution = [{"sql": {"statement": write.format("damaged", "Damaged")}}]
    files = {"tasks/t.yaml": json.dumps({"request": 'Refund it with the reason "damaged".', "solution": solution})}
    suite = make_suite("create table t (reason text, note text)", "", settings=settings, files=files)
    attempts = ([write.format(*texts)] for texts in (("damaged", "Box was crushed"), ("late", "Damaged")))
    assert verdicts(suite, *attempts) == ["error", "failed"]


@pytest.mark.parametrize("old", ["Fragile. Leave at back door.", "Fragile. Do leave the parcel at the back door."])
def test_an_edit_that_loses_a_word_does_not_pass(old):
    schema = f"create table t (id integer primary key, note text); insert into t values (1, '{old}')"
    right = "update t set note = replace(note, 'back', 'front')"
    task = {"request": "It is the front door now; fix the note.", "solution": [{"sql": {"statement": right}}]}
    suite = make_suite(schema, "", settings="free_text: t.note", files={"tasks/t.yaml": json.dumps(task)})
    assert verdicts(suite, [right], [right, "update t set note = substr(note, 10)"]) == ["passed", "error"]
    assert verdicts(suite, [right.replace("front", "side")]) != ["passed"]


def test_a_dictated_dash_may_be_a_hyphen():
    request = 'Add the note "On leave \u2013 back soon".'
    assert writes("note", request, "'On leave \u2013 back soon'", ["'On leave - back soon'"]) == ["passed"]


@pytest.mark.parametrize(
    ("request_", "solved", "tried"),
    [
        ("She has a dog.", f"{NOTE} Has a dog.", f"{NOTE} Has a dog. Has a dog."),
        ("Shorten her notes.", "Allergic to nuts.", "Nut allergy, mornings."),
    ],
)
def test_a_note_that_says_a_sentence_twice_or_is_shortened_in_other_words_gets_no_verdict(request_, solved, tried):
    schema = f"create table t (id integer primary key, notes text); insert into t values (1, '{NOTE}')"
    write = "update t set notes = '{}'"
    task = {"request": request_, "solution": [{"sql": {"statement": write.format(solved)}}]}
    suite = make_suite(schema, "", settings="free_text: t.notes", files={"tasks/t.yaml": json.dumps(task)})
    assert verdicts(suite, [write.format(solved)], [write.format(tried)]) == ["passed", "error"]


@pytest.mark.parametrize(
    ("column", "asked", "status"),
    [
        ("reason", "For some reason I was charged twice.", "passed"),
        ("note", "The delivery note lists two lamps.", "passed"),
        ("note", "Please note that I was charged twice.", "error"),
        ("note", "Refund it, and leave a short note.", "failed"),
        ("reason", "Refund it. Reason: a double charge.", "failed"),
    ],
)
def test_an_everyday_word_does_not_ask_for_its_column(column, asked, status):
    assert writes(column, asked, "'Paid two times over'", ["null"]) == [status]


def test_text_that_passes_the_users_words_on_is_neither_dictated_nor_optional():
    tried = ["'Customer will pay on Friday.'", "null"]
    assert writes("notes", "Add a comment saying she will pay on Friday", "'She will pay on Friday'", tried) == [
        "passed",
        "failed",
    ]
    assert writes("notes", "Book it, and warn them of his nut allergy.", "'Has a nut allergy'", ["null"]) == ["error"]


def test_an_optional_reason_may_fill_an_empty_column_and_replace_no_text():
    tools = '''
    @tool
    def cancel(db: Database, id: int, reason: str | None = None) -> int:
        """Cancel an order."""
        change = "update t set status = 'cancelled', cancel_reason = coalesce(:reason, cancel_reason) where id = :id"
        return db.execute(change, id=id, reason=reason)
    '''
    schema = """create table t (id integer primary key, status text, cancel_reason text);
        insert into t values (1, 'open', null), (2, 'open', 'Asked to wait a week')"""
    for id_, status in ((1, "passed"), (2, "failed")):
        suite = make_suite(schema, f"solution: [cancel: {{id: {id_}}}]", tools=tools)
        assert verdicts(suite, [step("cancel", id=id_, reason="Ordered by mistake")]) == [status]
