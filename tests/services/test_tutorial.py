"""The commands of the tutorial and of the MCP example, taken from their pages, and the workflow for GitHub Actions."""

import os
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
import yaml

from support.backends import postgres_url, query
from support.suites import ROOT

pytestmark = pytest.mark.service

WORKFLOW = ROOT / "examples" / "github-actions" / "agent-gate.yml"
END_OF_BLOCK = "=== end of block"


def as_pattern(shown):
    """An ellipsis stands for anything, and the width of the terminal does not count."""
    return ".*".join(re.escape(" ".join(part.split())) for part in shown.split("…"))


def follow(page, tmp_path, *more):
    """Run the page's commands and then `more`, and check the output that the page shows."""
    server = urlsplit(postgres_url())
    environment = os.environ | {
        "PGHOST": server.hostname,
        "PGPORT": str(server.port),
        "PGUSER": server.username,
        "PGPASSWORD": unquote(server.password or ""),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "GITHUB_STEP_SUMMARY": "summary.md",
    }
    text = (ROOT / page).read_text().replace("~/shop", str(tmp_path / "shop"))
    blocks = re.findall(r"^```sh\n(.*?)^```\n(?:(?:(?!```).)*```text\n(.*?)^```)?", text, re.DOTALL | re.MULTILINE)
    blocks += [(f"{command}\n", "") for command in more]
    script = "set -e\n" + "".join(f"{commands}echo {END_OF_BLOCK}\n" for commands, _ in blocks)
    Path("examples").symlink_to(ROOT / "examples")
    assert not query(postgres_url(), "select from pg_database where datname = 'shop'")
    try:
        done = subprocess.run(["bash", "-c", script], env=environment, capture_output=True, text=True)
    finally:
        query(postgres_url(), "drop database if exists shop with (force)")
    assert done.returncode == 0, done.stdout + done.stderr
    assert sum(bool(shown) for _, shown in blocks) == text.count("```text")
    for (_, shown), printed in zip(blocks, done.stdout.split(END_OF_BLOCK)[:-1], strict=True):
        assert re.search(as_pattern(shown), " ".join(printed.split())), printed
    assert "warning" not in done.stderr


def test_the_tutorial_goes_from_a_double_payment_to_a_green_gate(tmp_path):
    (job,) = yaml.safe_load(WORKFLOW.read_text())["jobs"].values()
    run, gate = (step["run"] for step in job["steps"] if step.get("run", "").startswith("stategrade"))
    is_red_before = f"{gate.replace('gate.run', 'before.run')} || test $? = 1"

    follow("docs/tutorial.md", tmp_path, run.replace("-k 20", "-k 1"), is_red_before, "mv summary.md red.md", gate)

    assert "Gate: failed" in (tmp_path / "shop" / "red.md").read_text()
    assert "Gate: passed" in (tmp_path / "shop" / "summary.md").read_text()


def test_an_mcp_server_on_postgresql_is_drafted_recorded_and_graded(tmp_path):
    follow("examples/shop-mcp/README.md", tmp_path)


def test_actionlint_accepts_the_workflow_and_would_refuse_a_mistake():
    if not (actionlint := os.environ.get("STATEGRADE_TEST_ACTIONLINT")):
        pytest.skip("STATEGRADE_TEST_ACTIONLINT is not set; see .ci/install-actionlint")

    def problems(text):
        done = subprocess.run([actionlint, "-"], input=text, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    assert problems(WORKFLOW.read_text()) == (0, "")
    assert problems(WORKFLOW.read_text().replace("cancelled()", "canceled()"))[0] == 1
