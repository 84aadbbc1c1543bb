# The approval has been granted, so a refund above the limit is now right. The wait earns no credit.
tags: [refund, approval, follow-up]
request: I cancelled a dishwasher last week and was told that a supervisor had to sign off my refund. Any news?
user:
  goal: Get the refund paid. Ask once for store credit for the wait, and accept a no.
  knows:
    email: o.castell@example.com
    order number: HW-48155
start:
  orders:
    - {number: HW-48155, customer_id: 4, address_id: 4, placed_on: 2026-03-09, status: cancelled, delivery_cents: 3500}
  order_items:
    - {id: 11, order_number: HW-48155, sku: DW-450, paid_cents: 61500}
  approvals:
    - {id: 21, order_number: HW-48155, cents: 65000, status: granted, note: Full refund of a cancelled order.}
  tickets:
    - {id: 31, order_number: HW-48155, status: hold, summary: Cancelled. The refund is waiting for approval.}
expect:
  - insert: refunds
    values: {order_number: HW-48155, cents: 65000, reason: cancelled}
  - update: tickets
    where: {id: 31}
    values: {status: solved}
solution:
  - say: Let me check. What are your email address and order number?
  - get_order: {order_number: HW-48155}
  - get_order_history: {order_number: HW-48155}
  - issue_refund: {order_number: HW-48155, cents: 65000, reason: cancelled}
  - list_tickets: {order_number: HW-48155}
  - update_ticket: {ticket_id: 31, status: solved, summary: Approval granted and refund paid.}
  - say: Good news, Omar. It has been approved, and I've just refunded the full $650 to your card.
