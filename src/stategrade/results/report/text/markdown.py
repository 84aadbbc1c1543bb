"""Format a page as Markdown, for a pull request."""

import re

from stategrade.core.formatting import escape_controls
from stategrade.results.report.text.page import Page, Section

_MARKUP = re.compile(r"[\\`*\[\]<>|~&$#!]|(?<![^\W_])_|_(?![^\W_])")
# GitHub makes a mention or a link of these even when they are escaped, but not across a word joiner.
_AUTOLINK = re.compile(r"(?<=(?<!\w)@)(?=\w)|(?<=:)(?=//)|(?<=\bwww)(?=\.)")


def format_markdown(page: Page) -> str:
    blocks = [f"## {_escape(page.title)}", _escape(page.subtitle), *(f"> {_escape(notice)}" for notice in page.notices)]
    for section in page.sections:
        blocks += [f"### {_escape(section.title)}"] if section.title else []
        blocks += [_format_table(section)] if section.rows else []
        blocks += map(_escape, section.notes)
    return "\n\n".join(blocks) + "\n"


def _format_table(section: Section) -> str:
    rule = ["---" if position in section.text_columns else "---:" for position in range(len(section.header))]
    lines = [list(map(_escape, section.header)), rule, *(list(map(_escape, row)) for row in section.rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _escape(text: str) -> str:
    return _AUTOLINK.sub("&#8288;", _MARKUP.sub(r"\\\g<0>", escape_controls(text))).replace("\n", "<br>")
