from stategrade import Database, ToolError, tool


@tool
def get_line(db: Database, account: str) -> dict:
    """Look up a line by its account number."""
    line = db.one("select * from lines where account = :account", account=account)
    if line is None:
        raise ToolError(f"No line has the account number {account}.")
    return line


@tool
def refresh_line(db: Database, account: str) -> str:
    """Bring a stale line up again."""
    get_line(db, account)
    db.execute("update lines set status = 'up' where account = :account", account=account)
    return "The line is up."


# A task has one router: the caller's.
@tool(user=True)
def check_router_lights(db: Database) -> str:
    """Look at the light on your router."""
    return "a green light" if db.one("select online from routers")["online"] else "a red light"


@tool(user=True)
def restart_router(db: Database) -> str:
    """Switch your router off and on again."""
    db.execute(
        "update routers set restarts = restarts + 1,"
        " online = (select status = 'up' from lines where lines.account = routers.account)"
    )
    return check_router_lights(db)


@tool(user=True)
def set_wifi_channel(db: Database, channel: int) -> str:
    """Choose a channel on your router's settings page."""
    if not 1 <= channel <= 13:
        raise ToolError("The channels go from 1 to 13.")
    db.execute("update routers set channel = :channel", channel=channel)
    return f"channel {channel}"
