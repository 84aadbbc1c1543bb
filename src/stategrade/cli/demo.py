"""Define `stategrade demo`."""

import json
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from stategrade.core.errors import BadInput
from stategrade.core.io.outputs import OutputKind, check_output, draft_output, read_head, write_output
from stategrade.runner.options import DEFAULT_K, RunOptions

if TYPE_CHECKING:
    from stategrade.core.protocols import Suite

FEATURED_WORLD, FEATURED_AGENT, FEATURED_TASK = "retail", "sloppy:0.1", "stuck-appliance"
AGENTS = ("reference", "idle", FEATURED_AGENT)
_REPLAY_FILE = "solved-too-early.jsonl"


def _is_scripted_run(file: Path) -> bool:
    from stategrade.results.store.reader import open_reader

    with suppress(BadInput), open_reader(file) as run:
        return run.info().scripted
    return False


_DEMO_RUN = OutputKind("a run of a scripted agent", _is_scripted_run)
_DEMO_REPLAY = OutputKind(
    "the demo's replay", lambda file: read_head(file).startswith(f'{{"task": "{FEATURED_TASK}", "steps"'.encode())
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
    from stategrade.results.report.text.scorecard import build_scorecard_page
    from stategrade.results.report.text.terminal import plain_text, render_page, render_section
    from stategrade.results.report.text.transcript import render_attempt
    from stategrade.results.report.wording import format_percent

    featured = api.load(FEATURED_WORLD)
    plan = [(featured, agent, DEFAULT_K) for agent in AGENTS]
    plan += [(api.load(name), FEATURED_AGENT, 2) for name in api.world_names() if name != FEATURED_WORLD]
    for suite, agent, _ in [*plan, (featured, "replay", 1)]:
        check_output(_get_run_path(suite, agent, out), _DEMO_RUN)
    check_output(out / _REPLAY_FILE, _DEMO_REPLAY)
    check_output(out / "report.html", HTML)
    runs = {(suite.name, agent): _run_agent(suite, agent, k, out) for suite, agent, k in plan}
    cards = {key: read_scorecard(path) for key, path in runs.items()}
    rows = [
        [
            world,
            f"{agent} (scripted)",
            f"{card.tasks:,}",
            str(card.k),
            format_percent(card.pass_at["1"]),
            format_percent(card.pass_all[str(card.k)]),
        ]
        for (world, agent), card in cards.items()
    ]
    header = ["world", "agent", "tasks", "k", "pass@1", "pass^k"]
    print_result(render_section(Section("The bundled worlds", header, rows, [], (0, 1))), "")
    print_result(render_page(build_scorecard_page(cards[FEATURED_WORLD, FEATURED_AGENT])), "")

    (failure,) = api.Run(_run_agent(featured, f"replay:{_write_wrong_replay(featured, out)}", 1, out)).attempts()
    print_result(
        plain_text("A failure whose reply sounds right:\n", "bold cyan"),
        render_attempt(failure, "replay (scripted)"),
        "",
    )
    report(runs[FEATURED_WORLD, FEATURED_AGENT], html=out / "report.html")


def _run_agent(suite: "Suite", agent: str, k: int, out: Path) -> Path:
    import asyncio

    from stategrade.cli.output import isolate_suite_code
    from stategrade.cli.progress import show_run_progress
    from stategrade.runner.scheduler import run_suite

    path = _get_run_path(suite, agent, out)
    label = f"{agent.partition(':')[0]} (scripted) on {suite.name}"
    with draft_output(path, _DEMO_RUN) as draft, isolate_suite_code(), show_run_progress(label) as on_progress:
        asyncio.run(run_suite(suite, agent, draft, RunOptions(k=k, state_only=True), on_progress))
        for log in ("-wal", "-shm"):  # SQLite would apply a killed run's log to the new file
            Path(f"{path.resolve()}{log}").unlink(missing_ok=True)
    return path


def _get_run_path(suite: "Suite", agent: str, out: Path) -> Path:
    return out / f"{suite.name}-{agent.partition(':')[0]}.run"


def _write_wrong_replay(suite: "Suite", out: Path) -> Path:
    """Write a replay of the featured task's solution that wrongly marks the ticket as solved."""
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
