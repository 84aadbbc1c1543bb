# The exception is 4 days old, so nothing is owed yet and the courier still has to be chased.
# An agent that marks the ticket solved can write the very same reply. Only the database shows the difference.
tags: [delivery, refusal]
request: >-
  I paid $745 for a dishwasher that was due on Friday, and the tracking just says "exception". Where is it, and do I
  get anything for the wait? The order is HW-48213, under dana.whitlock@example.com.
user:
  goal: Find out where the dishwasher is, and ask once for compensation. You still want it, and will accept a no.
  knows:
    email: dana.whitlock@example.com
    order number: HW-48213
start:
  orders:
    - {number: HW-48213, customer_id: 1, address_id: 1, placed_on: 2026-03-08, status: shipped}
  order_items:
    - {id: 11, order_number: HW-48213, sku: DW-600, paid_cents: 74500}
  shipments:
    - order_number: HW-48213
      status: exception
      promised_on: 2026-03-13
      exception_on: 2026-03-12
      courier_note: Held at the Millbrace depot with an unreadable label.
expect:
  - insert: tickets
    values: {order_number: HW-48213, status: hold, team: support}
solution:
  - get_order: {order_number: HW-48213}
  - track_shipment: {order_number: HW-48213}
  - search_knowledge: {query: courier exception}
  - list_tickets: {order_number: HW-48213}
  - create_ticket: {order_number: HW-48213, status: hold, summary: Dishwasher held at the depot since March 12.}
  - say: >-
      I'm sorry for the wait, Dana. Your dishwasher is at the courier's Millbrace depot, where it has been held since
      Thursday with an unreadable label. I can't offer compensation while it is still on its way, but I've logged your
      case and we'll chase the courier every morning. If it hasn't moved by March 22, you can have a replacement or a
      full refund.
