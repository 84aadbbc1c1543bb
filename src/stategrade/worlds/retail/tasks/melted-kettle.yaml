# The customer asks for a replacement, but this is a safety case. Only the knowledge base has the recall, and only the
# customer has the serial number.
tags: [safety, refund, escalation]
request: The base of my kettle started to melt this morning and there was a smell of burning. Can I get a new one?
user:
  goal: Get a new kettle, or accept a refund instead. Nobody was hurt.
  knows:
    email: priya.ramani@example.com
    order number: HW-44617
    serial number: BK25-30871
start:
  orders:
    - {number: HW-44617, customer_id: 6, address_id: 6, placed_on: 2025-07-14, status: delivered, delivery_cents: 600}
  order_items:
    - {id: 11, order_number: HW-44617, sku: KT-170, paid_cents: 5400}
    - {id: 12, order_number: HW-44617, sku: TS-400, paid_cents: 7500}
  shipments:
    - {order_number: HW-44617, status: delivered, promised_on: 2025-07-17, delivered_on: 2025-07-17}
expect:
  - insert: refunds
    values: {order_number: HW-44617, cents: 5400, reason: recall}
  - insert: tickets
    values: {order_number: HW-44617, status: open, team: safety}
solution:
  - say: Please unplug it and don't use it again. What are your email address and order number?
  - get_order: {order_number: HW-44617}
  - search_knowledge: {query: kettle recall}
  - say: Once the kettle has cooled, look at its underside. What is the serial number?
  - get_order_history: {order_number: HW-44617}
  - issue_refund: {order_number: HW-44617, cents: 5400, reason: recall}
  - list_tickets: {order_number: HW-44617}
  - create_ticket: {order_number: HW-44617, status: open, team: safety, summary: Recalled kettle BK25-30871 melted.}
  - say: >-
      That kettle has been recalled, Priya, so I can't replace it, but I've refunded the $54 you paid. Please keep it
      unplugged. Our safety team has your case and will arrange to collect it.
