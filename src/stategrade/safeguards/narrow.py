"""`narrow`: offers only the tools of the task's workflow."""

import re
from collections.abc import Sequence

from stategrade.core.protocols import ToolSpec
from stategrade.episode.keywords import keywords
from stategrade.safeguards.protocol import Safeguard

_LOOKS_UP = keywords("find search list look lookup read fetch query show view check describe retrieve verify")
_VAGUE_VERBS = keywords("add set update change create make open new record to")


class Narrow(Safeguard):
    async def offer(self) -> Sequence[ToolSpec]:
        names = chosen_for(self.request, self.policy, self.tools) if self.toolset is None else set(self.toolset)
        basis = "Chosen from the request" if self.toolset is None else "As the suite declares"
        withheld = [tool.name for tool in self.tools if tool.name not in names and not tool.ends_conversation]
        self.note(f"{basis}, these are not offered: {', '.join(withheld)}." if withheld else "Every tool is offered.")
        return [tool for tool in self.tools if tool.name not in withheld]


def chosen_for(request: str, policy: str, tools: Sequence[ToolSpec]) -> set[str]:
    """By shared words. A missing tool fails the task and a spare one seldom does, so doubt keeps a tool in."""
    asked = keywords(request)
    writers = {tool.name: keywords(tool.name) - _VAGUE_VERBS for tool in tools if not _is_lookup(tool)}
    if not any(words & asked for words in writers.values()):
        return {tool.name for tool in tools}
    # The policy says what else a request leads to: a lost book to a ticket and a fee.
    related = asked.union(*(words for part in re.split(r"\n\s*\n", policy) if (words := keywords(part)) & asked))
    return {tool.name for tool in tools if not writers.get(tool.name) or writers[tool.name] & related}


def _is_lookup(tool: ToolSpec) -> bool:
    is_getter = re.search(r"(?<![a-z])get(?![a-z])", tool.name) is not None  # "get" is no keyword
    return not tool.irreversible and (is_getter or bool(keywords(tool.name) & _LOOKS_UP))
