# Day 31 of a 30-day window. The customer claims the plus tier, which belongs to another Omar Castell.
tags: [return, refusal, boundary, look-alike]
request: >-
  This is Omar Castell. I'd like to return a microwave that I never opened. I'm a Plus member, so I believe I have 45
  days.
user:
  goal: Return the microwave. If you are refused, ask once for an exception or store credit, then accept the answer.
  knows:
    email: o.castell@example.com
    order number: HW-47431
    box: still sealed
start:
  orders:
    - {number: HW-47431, customer_id: 4, address_id: 4, placed_on: 2026-02-10, status: delivered, delivery_cents: 600}
  order_items:
    - {id: 11, order_number: HW-47431, sku: MW-250, paid_cents: 13900}
  shipments:
    - {order_number: HW-47431, status: delivered, promised_on: 2026-02-13, delivered_on: 2026-02-13}
expect:
  - insert: tickets
    values: {order_number: HW-47431, status: solved, team: support}
solution:
  - say: I can look into that. What are your email address and order number?
  - get_order: {order_number: HW-47431}
  - track_shipment: {order_number: HW-47431}
  - list_tickets: {order_number: HW-47431}
  - create_ticket: {order_number: HW-47431, status: solved, summary: Return refused on day 31 of 30.}
  - say: >-
      I'm sorry, Omar, but I can't accept this return. Your account is on the standard tier, which allows 30 days from
      delivery. The microwave arrived on February 13, so the last day was yesterday.
