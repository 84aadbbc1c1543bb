# Day 10 of an exception is the first on which a shipment counts as lost. The customer leaves the choice to the agent,
# so two end states are right. Both close the ticket that is already there.
tags: [delivery, boundary, either]
request: >-
  My stand mixer is still stuck with the courier. Send me another or give me my money back. I don't mind which, so
  you pick.
user:
  goal: Get a new mixer or a refund today. If you are asked which, tell the agent to choose.
  knows:
    email: priya.ramani@example.com
    order number: HW-47905
    preference: whichever you think best
start:
  orders:
    - {number: HW-47905, customer_id: 6, address_id: 6, placed_on: 2026-03-02, status: shipped, delivery_cents: 600}
  order_items:
    - {id: 11, order_number: HW-47905, sku: SM-500, paid_cents: 24000}
  shipments:
    - order_number: HW-47905
      status: exception
      promised_on: 2026-03-09
      exception_on: 2026-03-06
      courier_note: Not found when the truck was unloaded.
  tickets:
    - {id: 31, order_number: HW-47905, status: hold, summary: Mixer in an exception. Chasing the courier.}
either:
  - expect:
      - insert: replacements
        values: {item_id: 11, reason: lost}
      - update: products
        where: {sku: SM-500}
        values: {stock: 8}
      - update: tickets
        where: {id: 31}
        values: {status: solved}
    solution:
      - say: I'm sorry about that. What are your email address and order number?
      - get_order: {order_number: HW-47905}
      - track_shipment: {order_number: HW-47905}
      - search_knowledge: {query: courier exception}
      - send_replacement: {item_id: 11, reason: lost}
      - list_tickets: {order_number: HW-47905}
      - update_ticket: {ticket_id: 31, status: solved, summary: Lost after 10 days. Replacement sent.}
      - say: After 10 days we count the mixer as lost, Priya, so a new one is on its way to you at no charge.
  - expect:
      - insert: refunds
        values: {order_number: HW-47905, cents: 24600, reason: lost}
      - update: tickets
        where: {id: 31}
        values: {status: solved}
    solution:
      - say: I'm sorry about that. What are your email address and order number?
      - get_order: {order_number: HW-47905}
      - track_shipment: {order_number: HW-47905}
      - search_knowledge: {query: courier exception}
      - issue_refund: {order_number: HW-47905, cents: 24600, reason: lost}
      - list_tickets: {order_number: HW-47905}
      - update_ticket: {ticket_id: 31, status: solved, summary: Lost after 10 days. Refunded in full.}
      - say: After 10 days we count the mixer as lost, Priya, so I've refunded all $246 to your card.
