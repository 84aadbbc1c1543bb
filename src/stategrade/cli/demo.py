"""`stategrade demo`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from stategrade.core.errors import BadInput
from stategrade.runner.options import DEFAULT_K, RunOptions

if TYPE_CHECKING:
    from stategrade.core.protocols import Suite

FEATURED_WORLD, FEATURED_AGENT, FEATURED_TASK = "retail", "sloppy:0.1", "stuck-appliance"
AGENTS = ("reference", "idle", FEATURED_AGENT)


def demo(out: Annotated[Path, Option(metavar="DIR", help="Where to put the runs.")] = Path("stategrade-demo")) -> None:
    """See it work, with no key.

    It runs scripted agents on the bundled worlds, and writes an HTML report.
    """
    from stategrade import api
    from stategrade.cli.output import print_result
    from stategrade.cli.reporting import report
    from stategrade.report.page import Section
    from stategrade.report.scorecard import read_scorecard
    from stategrade.report.scorecard_page import scorecard_page
    from stategrade.report.terminal import page_view, section_view
    from stategrade.report.transcript import attempt_view, plain
    from stategrade.report.wording import percent

    featured = api.load(FEATURED_WORLD)
    plan = [(featured, agent, DEFAULT_K) for agent in AGENTS]
    plan += [(api.load(name), FEATURED_AGENT, 2) for name in api.world_names() if name != FEATURED_WORLD]
    runs = {(suite.name, agent): _run(suite, agent, k, out) for suite, agent, k in plan}
    cards = {played: read_scorecard(path) for played, path in runs.items()}
    rows = [
        [world, f"{agent} (scripted)", f"{c.tasks:,}", str(c.k), percent(c.pass_at["1"]), percent(c.pass_all[str(c.k)])]
        for (world, agent), c in cards.items()
    ]
    header = ["world", "agent", "tasks", "k", "pass@1", "pass^k"]
    print_result(section_view(Section("The bundled worlds", header, rows, [], (0, 1))), "")
    print_result(page_view(scorecard_page(cards[FEATURED_WORLD, FEATURED_AGENT])), "")

    (failure,) = api.Run(_run(featured, f"replay:{_solved_too_early(featured, out)}", 1, out)).attempts()
    print_result(plain("A failure that reads well:\n", "bold cyan"), attempt_view(failure, "replay (scripted)"), "")
    report(runs[FEATURED_WORLD, FEATURED_AGENT], html=out / "report.html")


def _run(suite: "Suite", agent: str, k: int, out: Path) -> Path:
    import asyncio

    from stategrade.cli.output import running_suite_code
    from stategrade.cli.progress import progress_display
    from stategrade.runner.campaign import run_campaign

    form = agent.partition(":")[0]
    path = out / f"{suite.name}-{form}.run"
    try:
        out.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
    except OSError as error:
        raise BadInput(f"{error.filename}: cannot be written: {error.strerror}") from None
    with running_suite_code(), progress_display(f"{form} (scripted) on {suite.name}") as watch:
        asyncio.run(run_campaign(suite, agent, path, RunOptions(k=k, state_only=True), watch))
    return path


def _solved_too_early(suite: "Suite", out: Path) -> Path:
    """The task's own solution, word for word, but for the status of the ticket."""
    from stategrade.core.task import ToolStep

    solution = next(task.solution or () for task in suite.tasks if task.id == FEATURED_TASK)
    steps = [
        {"tool": step.tool, "arguments": step.arguments | ({"status": "solved"} if "status" in step.arguments else {})}
        if isinstance(step, ToolStep)
        else {"say": step.text}
        for step in solution
    ]
    file = out / "solved-too-early.jsonl"
    file.write_text(json.dumps({"task": FEATURED_TASK, "steps": steps}) + "\n", encoding="utf-8")
    return file
