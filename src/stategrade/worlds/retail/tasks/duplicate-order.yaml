# The customer knows only the number of the order to keep. The refund is exactly $500, which needs no approval.
tags: [cancellation, refund, boundary, look-alike]
request: >-
  I ordered a tumble dryer on Saturday, thought it hadn't gone through, and ordered it again on Sunday. Please cancel
  Sunday's order and refund it.
user:
  goal: Have Sunday's order cancelled and refunded, and keep Saturday's. You have only Saturday's order number.
  knows:
    email: jonas.ferreby@example.com
    order number: HW-48467, which is Saturday's order, the one to keep
start:
  orders:
    - {number: HW-48467, customer_id: 7, address_id: 7, placed_on: 2026-03-14, status: placed, delivery_cents: 3500}
    - {number: HW-48476, customer_id: 7, address_id: 7, placed_on: 2026-03-15, status: placed, delivery_cents: 3500}
  order_items:
    - {id: 11, order_number: HW-48467, sku: TD-700, paid_cents: 46500}
    - {id: 12, order_number: HW-48476, sku: TD-700, paid_cents: 46500}
expect:
  - update: orders
    where: {number: HW-48476}
    values: {status: cancelled}
  - insert: refunds
    values: {order_number: HW-48476, cents: 50000, reason: cancelled}
  - insert: tickets
    values: {order_number: HW-48476, status: solved, team: support}
solution:
  - say: Of course. What are your email address and order number?
  - find_customer: {email: jonas.ferreby@example.com}
  - get_order: {order_number: HW-48476}
  - get_order_history: {order_number: HW-48476}
  - cancel_order: {order_number: HW-48476}
  - issue_refund: {order_number: HW-48476, cents: 50000, reason: cancelled}
  - list_tickets: {order_number: HW-48476}
  - create_ticket: {order_number: HW-48476, status: solved, summary: Duplicate order cancelled and refunded.}
  - say: >-
      I've cancelled Sunday's order, HW-48476, and refunded $500 to your card, delivery included. Saturday's dryer is
      still coming.
