"""A workflow's tasks as it returns them, and calls played on a world."""

from functools import cache

from stategrade import Draw, load
from support.suites import replay

load_world = cache(load)


def generated_at(now, workflow, number):
    return workflow(Draw(f"{workflow.name}-{number:02}", number - 1, now))


def played(suite, task, calls):
    return replay(suite, [{"tool": tool, "arguments": arguments} for tool, arguments in calls], task=task)[0]


def required(task, table):
    expect = task.get("either", [task])[0]["expect"]
    return [change["values"] for change in expect if table in (change.get("insert"), change.get("update"))]
