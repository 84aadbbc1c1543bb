"""Render a Jinja template as a self-contained HTML document."""

from base64 import b64encode
from collections.abc import Sequence
from hashlib import sha256
from importlib.resources import files
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from stategrade.core.formatting import escape_controls

_PACKAGE = "stategrade.results.report.html"


def render_document(template: str, styles: Sequence[str], scripts: Sequence[str], **context: Any) -> str:
    """Render a template with its styles and scripts inline, and a Content Security Policy that allows nothing else."""
    style = _read_assets("styles", ["page.css", "charts.css", *styles, "touch.css", "print.css"])
    script = _read_assets("scripts", ["theme.js", *scripts])
    policy = (
        f"default-src 'none'; style-src {_hash_for_policy(style)}; script-src {_hash_for_policy(script)}; "
        "img-src data:; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    return _TEMPLATES.get_template(template).render(context, style=style, script=script, policy=Markup(policy))


def _read_assets(folder: str, names: Sequence[str]) -> Markup:
    return Markup("\n".join((files(_PACKAGE) / folder / name).read_text(encoding="utf-8") for name in names))


def _hash_for_policy(text: str) -> str:
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"


def _format_address(**parts: object) -> str:
    """Return a link to a view of the page, in the form that address.js reads."""
    return "#" + urlencode({name: escape_controls(str(part)) for name, part in parts.items()})


def _allow_line_breaks(task: str) -> Markup:
    """Let a task id wrap after a colon, which in a dataset's id separates the file from the function."""
    return Markup(":<wbr>").join(escape_controls(task).split(":"))


def _escape_controls(value: Any) -> Any:
    """Escape the control characters in every plain string that a template prints."""
    return escape_controls(value) if type(value) is str else value


_TEMPLATES = Environment(
    loader=PackageLoader(_PACKAGE),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_escape_controls,
    trim_blocks=True,
    lstrip_blocks=True,
)
