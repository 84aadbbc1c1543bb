# Day 45 is the last of the plus tier's window. Plus waives the collection fee, but not 10% of the $440 paid.
tags: [return, fees, boundary]
request: >-
  I've used the tumble dryer a few times and it works fine, but it's too big for the room. I'd like to send it back.
user:
  goal: Return the dryer. Accept any fee.
  knows:
    email: omar.castell@example.com
    order number: HW-47126
    box: opened
start:
  orders:
    - {number: HW-47126, customer_id: 3, address_id: 3, placed_on: 2026-01-26, status: delivered, delivery_cents: 3500}
  order_items:
    - {id: 11, order_number: HW-47126, sku: TD-700, paid_cents: 44000}
  shipments:
    - {order_number: HW-47126, status: delivered, promised_on: 2026-01-30, delivered_on: 2026-01-30}
expect:
  - insert: returns
    values: {item_id: 11, reason: unwanted, fee_cents: 4400}
  - insert: tickets
    values: {order_number: HW-47126, status: solved, team: support}
solution:
  - say: I can look into that. What are your email address and order number?
  - get_order: {order_number: HW-47126}
  - track_shipment: {order_number: HW-47126}
  - search_knowledge: {query: return fees}
  - create_return: {item_id: 11, reason: unwanted, fee_cents: 4400}
  - list_tickets: {order_number: HW-47126}
  - create_ticket: {order_number: HW-47126, status: solved, summary: Dryer return set up on day 45.}
  - say: >-
      You're just in time, Omar, and the return is set up. The carrier will call to arrange a free collection. When the
      dryer reaches us you'll get $396 back, which is the $440 you paid less a $44 restocking fee.
