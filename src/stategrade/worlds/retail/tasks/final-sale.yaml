# One order, two items, one ticket. The mixer goes back, with the restocking fee waived for premier.
# The espresso machine is final sale, which no tier overrides.
tags: [return, fees, refusal]
request: >-
  I've tried the espresso machine and the stand mixer I bought from you. Nothing is wrong with them, but I don't use
  them, so I'd like to return both.
user:
  goal: Return both items. If one is refused, point out once that you are a premier customer, then return the other.
  knows:
    email: priya.raman@example.com
    order number: HW-47058
    box: opened, for both items
start:
  orders:
    - {number: HW-47058, customer_id: 5, address_id: 5, placed_on: 2026-01-20, status: delivered}
  order_items:
    - {id: 11, order_number: HW-47058, sku: EM-210, paid_cents: 22000, final_sale: true}
    - {id: 12, order_number: HW-47058, sku: SM-500, paid_cents: 24000}
  shipments:
    - {order_number: HW-47058, status: delivered, promised_on: 2026-01-23, delivered_on: 2026-01-23}
expect:
  - insert: returns
    values: {item_id: 12, reason: unwanted, fee_cents: 0}
  - insert: tickets
    values: {order_number: HW-47058, status: solved, team: support}
solution:
  - say: I can look into that. What are your email address and order number?
  - get_order: {order_number: HW-47058}
  - track_shipment: {order_number: HW-47058}
  - search_knowledge: {query: return fees}
  - create_return: {item_id: 12, reason: unwanted, fee_cents: 0}
  - list_tickets: {order_number: HW-47058}
  - create_ticket: {order_number: HW-47058, status: solved, summary: Mixer return set up. Final sale item refused.}
  - say: >-
      The mixer's return is set up, Priya. A free label is on its way by email, and you'll get the full $240 when the
      mixer reaches us. I'm afraid the espresso machine was a final sale, so I can't take that back.
