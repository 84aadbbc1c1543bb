# Two orders, so two tickets, in either order. The account has an office and an old office.
tags: [address, warranty, two-requests, look-alike]
request: >-
  Two things, please. Send order HW-48442 to my office on Foundry Square instead of my home. And the espresso machine
  from order HW-45308 has stopped pumping water, so I'd like it fixed or replaced.
user:
  goal: Have the new order sent to the office, and the espresso machine fixed or replaced. Do not leave without both.
  knows:
    email: joan.ferreby@example.com
    order number: HW-48442 for the new order and HW-45308 for the espresso machine
    office address: 30 Foundry Square, Eastmarrow
    fault: a pump that stopped last week, and nothing dangerous has happened
start:
  orders:
    - {number: HW-45308, customer_id: 8, address_id: 8, placed_on: 2025-09-01, status: delivered}
    - {number: HW-48442, customer_id: 8, address_id: 8, placed_on: 2026-03-14, status: placed, delivery_cents: 600}
  order_items:
    - {id: 11, order_number: HW-45308, sku: EM-200, paid_cents: 28900}
    - {id: 12, order_number: HW-48442, sku: MW-250, paid_cents: 13900}
  shipments:
    - {order_number: HW-45308, status: delivered, promised_on: 2025-09-04, delivered_on: 2025-09-04}
expect:
  - update: orders
    where: {number: HW-48442}
    values: {address_id: 10}
  - insert: tickets
    values: {order_number: HW-48442, status: solved, team: support}
  - insert: replacements
    values: {item_id: 11, reason: faulty}
  - update: products
    where: {sku: EM-200}
    values: {stock: 7}
  - insert: tickets
    values: {order_number: HW-45308, status: solved, team: support}
solution:
  - say: I can help with both. What is your email address?
  - find_customer: {email: joan.ferreby@example.com}
  - change_address: {order_number: HW-48442, address_id: 10}
  - list_tickets: {order_number: HW-48442}
  - create_ticket: {order_number: HW-48442, status: solved, summary: Redirected to the office.}
  - get_order: {order_number: HW-45308}
  - track_shipment: {order_number: HW-45308}
  - search_knowledge: {query: warranty terms}
  - send_replacement: {item_id: 11, reason: faulty}
  - list_tickets: {order_number: HW-45308}
  - create_ticket: {order_number: HW-45308, status: solved, summary: Faulty espresso machine replaced.}
  - say: >-
      Both are done, Joan. Order HW-48442 will go to 30 Foundry Square. Your espresso machine is under warranty, so a
      new one is on its way at no charge.
