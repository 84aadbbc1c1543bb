"""A workflow's tasks as it returns them."""

from stategrade import Draw


def generated_at(now, workflow, number):
    return workflow(Draw(f"{workflow.name}-{number:02}", number - 1, now))


def required(task, table):
    expect = task.get("either", [task])[0]["expect"]
    return [change["values"] for change in expect if table in (change.get("insert"), change.get("update"))]
