"""Say what each safeguard and fault does, for a reader who has only the page."""

_SAFEGUARDS = {
    "verify": (
        "Tries each call on a copy first, and stops one that would break an invariant of the suite. At the end it "
        "shows the agent its changes and gives it one more turn. It cannot help an agent that believes its wrong write."
    ),
    "retry": (
        "Repeats a call that failed for a moment, unless its write had already been committed. "
        "It cannot help when a tool refuses, or a lookup is wrongly empty."
    ),
    "narrow": "Offers the agent only the tools that its task could need. It cannot help if the right tool is misused.",
    "approve": (
        "Holds each irreversible call until an approver has seen what it would change. It cannot help with a missing "
        "call. The approver is {approver}."
    ),
    "python": "The team's own safeguard, {argument}, which stands between the agent and its tools.",
}
_APPROVERS = {
    "": "a rule, which refuses a call that has already taken effect or would break an invariant",
    "person": "a person",
}
_FAULTS = {
    "transient": "In {} of calls the tool does not run, and the agent gets a 503 error.",
    "lost-reply": "In {} of writes the change is committed, but the agent gets a time-out.",
    "slow": "{} of calls wait before they run.",
    "empty": "{} of the lookups that found something tell the agent that they found nothing.",
}


def describe_safeguard(name: str) -> str:
    kind, _, argument = name.partition(":")
    return _SAFEGUARDS[kind].format(argument=argument, approver=_APPROVERS.get(argument, argument))


def describe_faults(condition: str) -> dict[str, str]:
    """Describe each fault in a run's `faults` condition, such as "transient:0.1, slow:0.2:5"."""
    faults = (fault.split(":") for fault in condition.split(", ") if fault)
    return {kind: _FAULTS[kind].format(f"{float(rate) * 100:g}%") for kind, rate, *_ in faults}
