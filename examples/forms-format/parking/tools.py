from typing import Literal

from stategrade import Database, ToolError, tool


@tool
def issue_permit(db: Database, plate: str, zone: Literal["north", "south"]) -> dict:
    """Give a car a parking permit for a zone."""
    return db.insert("permits", plate=plate, zone=zone)


@tool
def cancel_permit(db: Database, plate: str) -> str:
    """Cancel a car's parking permit."""
    if not db.execute("delete from permits where plate = :plate", plate=plate):
        raise ToolError(f"The car {plate} has no permit.")
    return "Cancelled."
