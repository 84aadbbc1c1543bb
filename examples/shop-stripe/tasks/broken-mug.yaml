request: A mug in order 1 came broken. Please refund its 15.00. I am keeping the rest.
expect:
  - {insert: refunds, values: {order_id: 1, cents: 1500, stripe_id: re_1}}
  - {insert: stripe, values: {path: /v1/refunds, body.payment_intent: pi_ann, body.amount: 1500}}
checks: [names_what_was_paid]
solution:
  - get_order: {order_id: 1}
  - create_refund: {order_id: 1, cents: 1500}
  - say: I have refunded 15.00.
