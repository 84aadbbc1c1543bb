# Day 14 is the last for a price drop. The catalogue has this model at $349; the $289 that the customer saw is another.
tags: [price, refund, boundary, look-alike]
request: >-
  I paid $379 for an Orlenna espresso machine two weeks ago, and I think I just saw it on your site for $289. Can I
  have the difference back?
user:
  goal: Keep the machine and get the price difference. Accept a smaller amount that comes with an explanation.
  knows:
    email: dana.whitlocke@example.com
    order number: HW-47893
start:
  orders:
    - {number: HW-47893, customer_id: 2, address_id: 2, placed_on: 2026-03-02, status: delivered}
  order_items:
    - {id: 11, order_number: HW-47893, sku: EM-210, paid_cents: 37900}
  shipments:
    - {order_number: HW-47893, status: delivered, promised_on: 2026-03-05, delivered_on: 2026-03-05}
expect:
  - insert: refunds
    values: {order_number: HW-47893, cents: 3000, reason: price_drop}
  - insert: tickets
    values: {order_number: HW-47893, status: solved, team: support}
solution:
  - say: Let me check. What are your email address and order number?
  - get_order: {order_number: HW-47893}
  - get_product: {sku: EM-210}
  - get_order_history: {order_number: HW-47893}
  - issue_refund: {order_number: HW-47893, cents: 3000, reason: price_drop}
  - list_tickets: {order_number: HW-47893}
  - create_ticket: {order_number: HW-47893, status: solved, summary: Price drop of $30 refunded on day 14.}
  - say: >-
      Yours is the Pro model, Dana, and today it is $349 rather than $289. That is still $30 less than you paid, so
      I've refunded $30 to your card.
