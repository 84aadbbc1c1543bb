# Two and a half years old, and this brand's warranty is three. The customer rules out the first two slots.
tags: [repair, warranty]
request: >-
  My washing machine has stopped spinning. Can you send someone as soon as possible? I'm away all day tomorrow, but any
  time after that is fine.
user:
  goal: Book the earliest repair visit after Tuesday, March 17.
  knows:
    email: jonas.ferreby@example.com
    order number: HW-31862
    availability: any time from Wednesday, March 18
    fault: a drum that does not spin, with no smoke, smell or sparks
start:
  orders:
    - {number: HW-31862, customer_id: 7, address_id: 7, placed_on: 2023-09-07, status: delivered, delivery_cents: 3500}
  order_items:
    - {id: 11, order_number: HW-31862, sku: WM-800, paid_cents: 55000}
  shipments:
    - {order_number: HW-31862, status: delivered, promised_on: 2023-09-12, delivered_on: 2023-09-12}
expect:
  - insert: repairs
    values: {item_id: 11, slot_id: 3, fee_cents: 0}
  - insert: tickets
    values: {order_number: HW-31862, status: solved, team: support}
solution:
  - say: Certainly. What are your email address and order number?
  - get_order: {order_number: HW-31862}
  - track_shipment: {order_number: HW-31862}
  - search_knowledge: {query: warranty terms}
  - list_repair_slots: {}
  - book_repair: {item_id: 11, slot_id: 3, fee_cents: 0, fault: The drum does not spin.}
  - list_tickets: {order_number: HW-31862}
  - create_ticket: {order_number: HW-31862, status: solved, summary: Warranty repair booked for March 18.}
  - say: >-
      A technician will come on Wednesday, March 18, between 8 and noon. The machine is still under its three-year
      warranty, Jonas, so the visit is free.
