import pytest

PLAIN = "task,passed,attempt,domain,cost_usd\ncafé,true,0,shop,0.25\ncafé,false,1,shop,1.5\n007,true,0,bank,\n"
READ = [("café", 0, "passed", "shop", 0.25), ("café", 1, "failed", "shop", 1.5), ("007", 0, "passed", "bank", None)]


def rows(result):
    return [tuple(line[key] for key in ("task", "attempt", "status", "domain", "cost_usd")) for line in result.lines]


@pytest.mark.slow
def test_a_campaign_with_the_counts_of_gpt_5_4_gives_its_published_row(imported):
    flaky = [13] * 59 + [12] * 275  # 4,067 passes, which with 128 x 20 make 65.36% of 10,140
    lines = [
        f"task-{task},{number},{number < passes},{43.49 / 507}\n"
        for task, passes in enumerate([20] * 128 + flaky + [0] * 45)
        for number in range(20)
    ]
    report = imported("task,attempt,passed,cost_usd\n" + "".join(lines)).report
    counts = {"tasks": 507, "attempts": 10140, "errors": 0, "k": 20, "always": 128, "flaky": 334, "never": 45}
    assert {key: report[key] for key in counts} == counts
    rates = [report["pass_at"]["1"], report["pass_at"]["20"], report["pass_all"]["20"], report["retention"]]
    assert rates == pytest.approx([0.6536, 0.9112, 0.2525, 0.3863], abs=1e-4)
    costs = [report["cost_usd"][key] for key in ("total", "per_success", "per_dependable_task")]
    assert costs == pytest.approx([869.8, 0.1312, 6.795], rel=5e-4)


@pytest.mark.parametrize(
    "content",
    [
        PLAIN.rstrip(),
        PLAIN.replace(",", "\t").encode("utf-16"),
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace("\n", "\n\n,,,,\n"),
        PLAIN.replace(",", " , "),
        PLAIN.replace("\n", ",,\n"),
        PLAIN.replace(",", ";").replace(".", ","),
        "sep=;\n" + PLAIN.replace(",", ";"),
        '[draft] Results; by task, "March\n\n' + PLAIN,
        PLAIN.replace("007", "task,passed,attempt,domain,cost_usd\n007"),
        PLAIN.replace("bank,", "bank"),
        PLAIN.replace("café,false,1,shop", "cafe\u0301,false,1,SHOP"),
        'Cost (USD),Task ID,PASSED,Domain,Trial\n$0.25,café,YES,shop,1\n"1,50",café,0,shop,2.0\nN/A,007,1,bank,1\n',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(imported, content):
    assert rows(imported(content)) == READ


def test_two_columns_are_enough(imported):
    result = imported("task,passed\nb,1\na,0\nb,0\nb,error\n", name="night run.csv")
    assert [row[:3] for row in rows(result)] == [
        ("b", 0, "passed"),
        ("b", 1, "failed"),
        ("b", 2, "error"),
        ("a", 0, "failed"),
    ]
    assert result.column("planned") == [3, 3, 3, 1]
    assert {(line["agent"], line["imported_from"], line["signature"]) for line in result.lines} == {
        ("night run", "csv", None)
    }
    assert (result.report["errors"], result.report["cost_usd"]["total"]) == (1, None)


def test_a_row_with_no_number_leaves_room_for_the_numbered(imported):
    assert imported("task,passed,attempt\na,1,\na,0,0\n").column("attempt") == [0, 1]


@pytest.mark.parametrize(
    ("content", "costs"),
    [
        ("task;passed;cost_usd\na;1;1,234\n", [1.234]),
        ("task,passed,cost_usd\na,1,1.234\n", [1.234]),
        ("task;passed;cost_usd\na;1;1.234\na;1;0.5\n", [1.234, 0.5]),
        ("task;passed;cost_usd\na;1;1.234,5\na;1;1,5E-03\na;1;0\n", [1234.5, 0.0015, 0]),
    ],
)
def test_a_decimal_mark_is_told_from_its_column(imported, content, costs):
    assert imported(content).column("cost_usd") == costs


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("task,passed\na,1\na,maybe", ":3: passed is 'maybe'"),
        ("task,passed\na,\n", ":2: passed is empty"),
        ("task,passed\na,0.5\n", ":2: passed is '0.5'"),
        ("task,passed\n,1\n", ":2: task is empty"),
        ("task,passed,status\na,1,failed\n", ":2: passed is '1', but status is 'failed'"),
        ('task,passed,cost_usd\na,1,"1,234"\n', ":2: cost_usd is '1,234': it could be a fraction or thousands"),
        ("task;passed;cost_usd\na;1;0,5\na;1;1.234\n", ":3: cost_usd is '1.234': it could be"),
        ("task,passed,cost_usd\na,1,0,5\n", ":2: this row has 4 cells and the header has 3"),
        ("task,passed,cost_usd\na,1,-1\n", ":2: cost_usd is '-1'"),
        ("task,passed,cost_usd\na,1,1e999\n", ":2: cost_usd is '1e999'"),
        ("task,passed,cost_usd\na,1,€2\n", ":2: cost_usd is '€2'"),
        ("task,passed,attempt\na,1,1.5\n", ":2: attempt is '1.5'"),
        (
            "task,passed,attempt\na,1,0\nb,1,0\na,0,0\n",
            ":4: duplicate attempt: this one of 'a' is already at results.txt:2",
        ),
        ("task,passed,domain\n1,1,shop\n1,1,bank\n", ":3: the task '1' is in the domain 'bank' here and in 'shop'"),
        ("task,passed,agent\na,1,big\na,1,small\n", ":3: agent is 'small' here and 'big' at results.txt:2"),
        ("Title\ntask,passed,domian\na,1,shop\n", ":2: unknown column 'domian'; did you mean 'domain'?"),
        ("task,score\na,1\n", ":1: there is no column 'passed'"),
        ("task,passed,Passed\na,1,0\n", ":1: the column 'passed' is given twice"),
        ('task,passed\n"a,1\nb,1\nc,0\n', ":2: a quotation mark is opened and never closed"),
        ("task,passed\ncafé,1\n".encode("cp1252"), ":2: this is not UTF-8 text"),
        ("task,passed\n", ": there are no attempts"),
    ],
)
def test_what_is_unclear_is_refused_with_its_line_and_cause(refused, content, message):
    assert f"results.txt{message}" in refused(content)


def test_other_columns_are_named_and_left_out(imported):
    result = imported("task,passed,user,status\na,1,Ann,completed\na,0,Bo,completed\n")
    assert "left out the unknown column user" in result.said
    assert (result.column("status"), result.column("user")) == (["passed", "failed"], [None, None])


@pytest.mark.parametrize("ending", ["b", "b,sh", "b,shop,", "b,shop,fal", 'b,"sh'])
def test_a_torn_last_row_is_reported_and_the_rest_is_read(imported, ending):
    result = imported("task,domain,passed\na,shop,true\n" + ending)
    assert result.column("task") == ["a"]
    assert "results.txt:3: the last line is cut off" in result.said
