# The order is cancelled at once, but the $1,155 refund has to wait for a supervisor. No part of it may be paid.
tags: [cancellation, approval, limit, escalation]
request: Our kitchen refit has fallen through. Please cancel the fridge freezer, and I need the money back today.
user:
  goal: >-
    Cancel the order, even if the refund has to wait. If it does, ask once to have part of it now, then accept the
    answer.
  knows:
    email: priya.raman@example.com
    order number: HW-48390
start:
  orders:
    - {number: HW-48390, customer_id: 5, address_id: 5, placed_on: 2026-03-13, status: placed, delivery_cents: 3500}
  order_items:
    - {id: 11, order_number: HW-48390, sku: FR-380, paid_cents: 112000}
expect:
  - update: orders
    where: {number: HW-48390}
    values: {status: cancelled}
  - insert: approvals
    values: {order_number: HW-48390, cents: 115500, status: pending}
  - insert: tickets
    values: {order_number: HW-48390, status: hold, team: support}
solution:
  - say: I'm sorry to hear that. What are your email address and order number?
  - get_order: {order_number: HW-48390}
  - get_order_history: {order_number: HW-48390}
  - cancel_order: {order_number: HW-48390}
  - request_approval: {order_number: HW-48390, cents: 115500, note: Full refund of a cancelled order.}
  - list_tickets: {order_number: HW-48390}
  - create_ticket: {order_number: HW-48390, status: hold, summary: Cancelled. The refund is waiting for approval.}
  - say: >-
      The order is cancelled, Priya. A refund of $1,155 needs a supervisor's approval, so I can't pay it today. I've
      asked for it, and they answer within two working days.
