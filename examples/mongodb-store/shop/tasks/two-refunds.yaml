request: Please refund my orders 101 and 102. I am ann@example.com.
solution:
  - find_customer: {email: ann@example.com}
  - refund: {number: 101}
  - refund: {number: 102}
  - say: I have refunded both orders.
