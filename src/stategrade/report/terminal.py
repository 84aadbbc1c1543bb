"""The scorecard at the terminal."""

from typing import Any

from rich.console import Group, RenderableType
from rich.table import Table

from stategrade.report.transcript import plain


def scorecard_view(card: dict[str, Any]) -> RenderableType:
    k = str(card["k"])
    table = Table("", "tasks", "pass@1", f"pass@{k}", f"pass^{k}", "always", "flaky", "never", box=None)
    for name, row in {"all": card, **card["domains"]}.items():
        rates = (row["pass_at"].get("1"), row["pass_at"].get(k), row["pass_all"].get(k))
        counts = (str(row[key]) for key in ("always", "flaky", "never"))
        table.add_row(plain(name), str(row["tasks"]), *("-" if r is None else f"{r:.1%}" for r in rates), *counts)
    label = f"{card['agent']}{' (scripted)' * card['scripted']} on {card['suite']}"
    return Group(plain(f"{label}: {card['attempts']} graded, {card['errors']} errors", "bold"), table)
