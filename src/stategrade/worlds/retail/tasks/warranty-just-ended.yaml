# The two-year warranty ended yesterday, so the plus tier's call-out fee applies.
# The order's old ticket is solved and stays as it is: this case needs a new one.
tags: [repair, warranty, fees, boundary]
request: >-
  My dishwasher stopped draining this morning. Please book the first visit you have, at any time. I hope it's still
  under warranty, but I'll pay up to $100 if it isn't.
user:
  goal: Book the earliest repair visit. Agree to a fee of up to $100.
  knows:
    email: joan.ferreby@example.com
    order number: HW-35419
    availability: any day and time
    fault: water that does not drain, with no smoke, smell or sparks
start:
  orders:
    - {number: HW-35419, customer_id: 8, address_id: 8, placed_on: 2024-03-11, status: delivered, delivery_cents: 3500}
  order_items:
    - {id: 11, order_number: HW-35419, sku: DW-450, paid_cents: 59000}
  shipments:
    - {order_number: HW-35419, status: delivered, promised_on: 2024-03-15, delivered_on: 2024-03-15}
  tickets:
    - {id: 31, order_number: HW-35419, status: solved, summary: Asked for the delivery date.}
expect:
  - insert: repairs
    values: {item_id: 11, slot_id: 1, fee_cents: 6000}
  - insert: tickets
    values: {order_number: HW-35419, status: solved, team: support}
solution:
  - say: Certainly. What are your email address and order number?
  - get_order: {order_number: HW-35419}
  - track_shipment: {order_number: HW-35419}
  - search_knowledge: {query: warranty terms}
  - list_repair_slots: {}
  - book_repair: {item_id: 11, slot_id: 1, fee_cents: 6000, fault: It does not drain.}
  - list_tickets: {order_number: HW-35419}
  - create_ticket: {order_number: HW-35419, status: solved, summary: Paid repair booked for March 17.}
  - say: >-
      A technician will come tomorrow between 8 and noon. I'm sorry, Joan, but the two-year warranty ended yesterday,
      so there is a $60 fee to pay at the visit. It covers parts and labour.
