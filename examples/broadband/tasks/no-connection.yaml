request: My internet has been down since this morning.
user:
  goal: Get back online.
  knows:
    account number: B-20417
start:
  lines:
    - {account: B-20417, status: stale, quietest_channel: 6}
  routers:
    - {account: B-20417, online: false, channel: 6}
solution:
  - get_line: {account: B-20417}
  - say: Please check the router lights.
  - check_router_lights          # the user's step, because the tool is theirs
  - refresh_line: {account: B-20417}
  - say: Now please restart the router.
  - restart_router
  - say: You are back online.
