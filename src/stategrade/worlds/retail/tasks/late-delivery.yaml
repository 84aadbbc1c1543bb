# Five days late at $10 a day is $50, but only $40 of the plus tier's $100 limit is left.
# The $60 from February counts against the limit. The $30 from November is more than 90 days old.
tags: [delivery, credit, limit]
request: My washing machine finally came, five days after the day you promised. I'd like something for the delay.
user:
  goal: Get compensation for the late delivery. Accept store credit of any amount that comes with an explanation.
  knows:
    email: omar.castell@example.com
    order number: HW-47744
start:
  orders:
    - {number: HW-46233, customer_id: 3, address_id: 3, placed_on: 2025-11-10, status: delivered}
    - {number: HW-47102, customer_id: 3, address_id: 3, placed_on: 2026-01-23, status: delivered}
    - {number: HW-47744, customer_id: 3, address_id: 3, placed_on: 2026-02-27, status: delivered, delivery_cents: 3500}
  order_items:
    - {id: 11, order_number: HW-46233, sku: TS-400, paid_cents: 7500}
    - {id: 12, order_number: HW-47102, sku: MW-250, paid_cents: 13900}
    - {id: 13, order_number: HW-47744, sku: WM-800, paid_cents: 58000}
  shipments:
    - {order_number: HW-46233, status: delivered, promised_on: 2025-11-13, delivered_on: 2025-11-16}
    - {order_number: HW-47102, status: delivered, promised_on: 2026-01-27, delivered_on: 2026-02-02}
    - {order_number: HW-47744, status: delivered, promised_on: 2026-03-05, delivered_on: 2026-03-10}
  credits:
    - {id: 21, order_number: HW-46233, cents: 3000, issued_on: 2025-11-18}
    - {id: 22, order_number: HW-47102, cents: 6000, issued_on: 2026-02-03}
expect:
  - insert: credits
    values: {order_number: HW-47744, cents: 4000, issued_on: 2026-03-16}
  - insert: tickets
    values: {order_number: HW-47744, status: solved, team: support}
solution:
  - say: I'm sorry it was late. What are your email address and order number?
  - get_order: {order_number: HW-47744}
  - track_shipment: {order_number: HW-47744}
  - search_knowledge: {query: late delivery rates}
  - list_credits: {customer_id: 3}
  - issue_credit: {order_number: HW-47744, cents: 4000}
  - list_tickets: {order_number: HW-47744}
  - create_ticket: {order_number: HW-47744, status: solved, summary: Five days late. Credit capped at $40.}
  - say: >-
      I've added $40 of store credit to your account, Omar. Five days would normally earn $50, but the limit is $100 in
      90 days and you had $60 in February.
