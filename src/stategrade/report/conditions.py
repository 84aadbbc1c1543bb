"""Turns the conditions that a run recorded into those that reports show."""

from stategrade.store.records import RunInfo


def shown_conditions(info: RunInfo) -> dict[str, str]:
    """Put what each clock read in the place of the suite's time, which not all of them may have had."""
    shown = dict(info.conditions)
    if "clocks" in shown:
        shown["clock"] = shown.pop("clocks")
    elif "servers' tools" in shown:  # with no record that their clocks were set
        shown["clock"] = "real in the server"
    return shown
