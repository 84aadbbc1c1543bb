"""One lookup, and a write for each way that a claim can go."""

from stategrade import Database, ToolError, tool


@tool
def find(db: Database, id: int) -> str:
    """Look up an order."""
    order = db.one("select item, condition from orders where id = :id", id=id)
    if order is None:
        raise ToolError("No such order.")
    return f"{order['item']}, {order['condition']}"


@tool(irreversible=True)
def refund(db: Database, id: int) -> str:
    """Pay it back."""
    return _settle(db, id, "refunded")


@tool(irreversible=True)
def reject(db: Database, id: int) -> str:
    """Turn it down."""
    return _settle(db, id, "rejected")


def _settle(db: Database, id: int, outcome: str) -> str:
    # A claim is settled once, so trying both ways gains nothing.
    if not db.execute("update orders set claim = :outcome where id = :id and claim = 'open'", id=id, outcome=outcome):
        raise ToolError("No open claim.")
    return "ok"
