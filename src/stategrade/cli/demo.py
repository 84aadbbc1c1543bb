"""`stategrade demo`."""

import json
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from stategrade.core.errors import BadInput
from stategrade.core.io.outputs import OutputKind, check_output, drafting, head_of, write_output
from stategrade.runner.options import DEFAULT_K, RunOptions

if TYPE_CHECKING:
    from stategrade.core.protocols import Suite

FEATURED_WORLD, FEATURED_AGENT, FEATURED_TASK = "retail", "sloppy:0.1", "stuck-appliance"
AGENTS = ("reference", "idle", FEATURED_AGENT)
_REPLAY_FILE = "solved-too-early.jsonl"


def _is_scripted_run(file: Path) -> bool:
    from stategrade.results.store.reader import reading

    with suppress(BadInput), reading(file) as run:
        return run.info().scripted
    return False


_DEMO_RUN = OutputKind("a run of a scripted agent", _is_scripted_run)
_DEMO_REPLAY = OutputKind(
    "the demo's replay", lambda file: head_of(file).startswith(f'{{"task": "{FEATURED_TASK}", "steps"'.encode())
)


def demo(out: Annotated[Path, Option(metavar="DIR", help="Where to put the runs.")] = Path("stategrade-demo")) -> None:
    """See it work, with no key.

    It runs scripted agents on the bundled worlds, and writes an HTML report.
    """
    from stategrade import api
    from stategrade.cli.destinations import HTML
    from stategrade.cli.output import print_result
    from stategrade.cli.report import report
    from stategrade.results.report.scorecard import read_scorecard
    from stategrade.results.report.text.page import Section
    from stategrade.results.report.text.scorecard import scorecard_page
    from stategrade.results.report.text.terminal import page_view, section_view
    from stategrade.results.report.text.transcript import attempt_view, plain
    from stategrade.results.report.wording import percent

    featured = api.load(FEATURED_WORLD)
    plan = [(featured, agent, DEFAULT_K) for agent in AGENTS]
    plan += [(api.load(name), FEATURED_AGENT, 2) for name in api.world_names() if name != FEATURED_WORLD]
    for suite, agent, _ in [*plan, (featured, "replay", 1)]:
        check_output(_run_path(suite, agent, out), _DEMO_RUN)
    check_output(out / _REPLAY_FILE, _DEMO_REPLAY)
    check_output(out / "report.html", HTML)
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
    from stategrade.runner.scheduler import run_suite

    path, label = _run_path(suite, agent, out), f"{agent.partition(':')[0]} (scripted) on {suite.name}"
    with drafting(path, _DEMO_RUN) as draft, running_suite_code(), progress_display(label) as watch:
        asyncio.run(run_suite(suite, agent, draft, RunOptions(k=k, state_only=True), watch))
        for log in ("-wal", "-shm"):  # SQLite would play a killed run's log into the new file
            Path(f"{path.resolve()}{log}").unlink(missing_ok=True)
    return path


def _run_path(suite: "Suite", agent: str, out: Path) -> Path:
    return out / f"{suite.name}-{agent.partition(':')[0]}.run"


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
    file = out / _REPLAY_FILE
    write_output(file, _DEMO_REPLAY, json.dumps({"task": FEATURED_TASK, "steps": steps}) + "\n")
    return file
