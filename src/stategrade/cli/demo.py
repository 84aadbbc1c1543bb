"""`stategrade demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from stategrade.runner.options import RunOptions

AGENTS = ("reference", "idle", "sloppy:0.1")
FEATURED_TASK = "stuck-appliance"


def demo(out: Annotated[Path, Option(metavar="DIR", help="Where to put the runs.")] = Path("stategrade-demo")) -> None:
    """Run scripted agents on the bundled worlds. Needs no key."""
    import asyncio

    from stategrade import api
    from stategrade.cli.output import print_result, progress_display, running_suite_code
    from stategrade.report.scorecard import read_scorecard
    from stategrade.report.scorecard_page import scorecard_page
    from stategrade.report.terminal import page_view
    from stategrade.report.transcript import attempt_view, plain
    from stategrade.runner.campaign import run_campaign

    suite = api.load("retail")
    for agent in AGENTS:
        run = api.Run(out / f"{suite.name}-{agent.partition(':')[0]}.run")
        run.path.unlink(missing_ok=True)
        with running_suite_code(), progress_display(f"{agent} (scripted)") as watch:
            asyncio.run(run_campaign(suite, agent, run.path, RunOptions(), watch))
        print_result(page_view(scorecard_page(read_scorecard(run.path))), "")
    failures = [a for a in run.attempts() if a.status == "failed"]
    featured = max(failures, key=lambda a: (a.findings[0].kind == "wrong", a.task == FEATURED_TASK))
    print_result(plain("One failure that reads well:\n", "bold"), attempt_view(featured, f"{agent} (scripted)"))
