"""Fills a template, with its styles and scripts inside it and a policy that allows nothing else."""

from base64 import b64encode
from collections.abc import Sequence
from hashlib import sha256
from importlib.resources import files
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from stategrade.core.phrases import counted
from stategrade.report import wording

_PACKAGE = "stategrade.report.html"


def document(template: str, styles: Sequence[str], scripts: Sequence[str], **context: Any) -> str:
    style = _joined("styles", ["page.css", "charts.css", *styles, "print.css"])
    script = _joined("scripts", ["theme.js", *scripts])
    policy = (
        f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}; img-src data:; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    return _TEMPLATES.get_template(template).render(context, style=style, script=script, policy=Markup(policy))


def _joined(folder: str, names: Sequence[str]) -> Markup:
    return Markup("\n".join((files(_PACKAGE) / folder / name).read_text(encoding="utf-8") for name in names))


def _digest(text: str) -> str:
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"


def _attempt_link(task: str, number: int) -> str:
    return "#" + urlencode({"task": wording.printable(task), "attempt": number})


def _breakable(task: str) -> Markup:
    """A dataset's id may wrap between its file and its function."""
    return Markup(":<wbr>").join(wording.printable(task).split(":"))


def _shown(value: Any) -> Any:
    return wording.printable(value) if type(value) is str else value


_TEMPLATES = Environment(
    loader=PackageLoader(_PACKAGE),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_shown,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals |= {"attempt_link": _attempt_link, "enumerate": enumerate, "zip": zip}
_TEMPLATES.filters |= {
    "breakable": _breakable,
    "counted": counted,
    "dollars": wording.dollars,
    "number": "{:,}".format,
    "percent": wording.percent,
    "points": wording.points,
    "tally": wording.tally_text,
}
