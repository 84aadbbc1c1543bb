database: ${SHOP_URL}
policy: policy.md
tools: tools.py
settle_time: 0  # these tools have finished writing when they return
types:
  orders.refunded_at: instant  # no document has this field yet
