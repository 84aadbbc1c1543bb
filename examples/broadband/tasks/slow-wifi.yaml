request: The wifi is very slow in the evenings.
user:
  goal: Get faster wifi.
  knows:
    account number: B-31552
start:
  lines:
    - {account: B-31552, status: up, quietest_channel: 11}
  routers:
    - {account: B-31552, online: true, channel: 6}
expect:
  - update: routers
    where: {account: B-31552}
    values: {channel: 11}
solution:
  - get_line: {account: B-31552}
  - say: Please set the wifi channel to 11.
  - set_wifi_channel: {channel: 11}
  - say: That should be faster.
