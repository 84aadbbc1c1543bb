from stategrade import Database, tool


@tool
def rent(db: Database, locker: int, holder: str) -> dict:
    """Give a locker to someone, and charge for it."""
    db.execute("update lockers set holder = :holder where id = :locker", holder=holder, locker=locker)
    return db.insert("charges", locker_id=locker, amount=12.5)
