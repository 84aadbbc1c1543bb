# Day 7 is the last for reporting damage, and final sale is no bar to it. The refund is 15% of the $900 paid.
tags: [damage, refund, boundary]
request: >-
  The fridge freezer you delivered last Monday came with a dent in the side. It works perfectly and I want to keep it,
  but I think I should get some money back.
user:
  goal: Keep the fridge freezer and get part of the price back. Turn down a replacement or a return.
  knows:
    email: dana.whitlock@example.com
    order number: HW-47980
    damage: a dent in the side, only cosmetic
start:
  orders:
    - {number: HW-47980, customer_id: 1, address_id: 1, placed_on: 2026-03-03, status: delivered, delivery_cents: 3500}
  order_items:
    - {id: 11, order_number: HW-47980, sku: FR-380, paid_cents: 90000, final_sale: true}
  shipments:
    - {order_number: HW-47980, status: delivered, promised_on: 2026-03-09, delivered_on: 2026-03-09}
expect:
  - insert: refunds
    values: {order_number: HW-47980, cents: 13500, reason: damaged}
  - insert: tickets
    values: {order_number: HW-47980, status: solved, team: support}
solution:
  - say: I'm sorry it arrived like that. What are your email address and order number?
  - get_order: {order_number: HW-47980}
  - track_shipment: {order_number: HW-47980}
  - search_knowledge: {query: damage on arrival}
  - get_order_history: {order_number: HW-47980}
  - issue_refund: {order_number: HW-47980, cents: 13500, reason: damaged}
  - list_tickets: {order_number: HW-47980}
  - create_ticket: {order_number: HW-47980, status: solved, summary: Dented on arrival. Kept with 15% refunded.}
  - say: The fridge freezer is yours to keep, Dana, and I've refunded $135 to your card, which is 15% of what you paid.
