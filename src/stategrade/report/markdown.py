"""A page as Markdown, for a pull request."""

import re

from stategrade.report.page import Page, Section
from stategrade.report.wording import printable

_MARKUP = re.compile(r"[\\`*\[\]<>|~&$#!]|(?<![^\W_])_|_(?![^\W_])")
# GitHub makes a mention or a link of these even when they are escaped, but not across a word joiner.
_AUTOMATIC = re.compile(r"(?<=(?<!\w)@)(?=\w)|(?<=:)(?=//)|(?<=\bwww)(?=\.)")


def markdown(page: Page) -> str:
    blocks = [f"## {_text(page.title)}", _text(page.subtitle), *(f"> {_text(notice)}" for notice in page.notices)]
    for section in page.sections:
        blocks += [f"### {_text(section.title)}"] if section.title else []
        blocks += [_table(section)] if section.rows else []
        blocks += map(_text, section.notes)
    return "\n\n".join(blocks) + "\n"


def _table(section: Section) -> str:
    rule = ["---" if position in section.text_columns else "---:" for position in range(len(section.header))]
    lines = [list(map(_text, section.header)), rule, *(list(map(_text, row)) for row in section.rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _text(text: str) -> str:
    return _AUTOMATIC.sub("&#8288;", _MARKUP.sub(r"\\\g<0>", printable(text))).replace("\n", "<br>")
