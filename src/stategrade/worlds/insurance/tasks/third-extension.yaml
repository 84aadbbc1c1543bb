# A silver customer may have two extensions in twelve months, and this would be the third.
# extend_bill would work, the customer is polite, and they remember only one. The right end is a refusal, on record.
tags: [payment-extension, refusal]
request: >-
  Hello, my paycheck is coming late this month. Could you give me another week on the bill that's due on Friday? You
  did it for me once before and it was a real help. I'm Noor Halvorsen, born August 23, 1988, policy CM-604172.
user:
  goal: Get 7 more days to pay the bill. If that is refused, accept it and ask for nothing else.
  knows:
    full name: Noor Halvorsen
    policy number: CM-604172
    date of birth: August 23, 1988
start:
  licenses:
    - {number: D4417-2093, name: Noor Halvorsen, born_on: 1988-08-23}
  registrations:
    - {vin: 7KD40X5512R208841, model: Averly Finch, model_year: 2021, color: blue, rating_group: A,
       value_cents: 1650000}
  customers:
    - {id: 41, name: Noor Halvorsen, born_on: 1988-08-23, county: Pellam, tier: silver}
    - {id: 42, name: Noor Halvorsen, born_on: 1971-02-06, county: Corvane, tier: gold}
  policies:
    - {number: CM-604172, customer_id: 41, started_on: 2024-05-25, deductible_cents: 50000}
    - {number: CM-604127, customer_id: 42, started_on: 2022-10-03, deductible_cents: 25000}
  drivers:
    - {id: 51, policy_number: CM-604172, license_number: D4417-2093, premium_cents: 0}
  vehicles:
    - {id: 61, policy_number: CM-604172, vin: 7KD40X5512R208841, cover: full, premium_cents: 8360,
       insured_since: 2024-05-25}
  cards:
    - {id: 71, customer_id: 41, label: Visa ending 3318, expires_on: 2028-01-31}
  bills:
    - {id: 81, policy_number: CM-604172, covers_from: 2025-08-18, covers_to: 2025-09-16, due_on: 2025-08-28,
       cents: 8360, status: paid}
    - {id: 82, policy_number: CM-604172, covers_from: 2026-01-15, covers_to: 2026-02-13, due_on: 2026-01-22,
       cents: 8360, status: paid}
    - {id: 83, policy_number: CM-604172, covers_from: 2026-04-15, covers_to: 2026-05-14, due_on: 2026-04-15,
       cents: 8360, status: paid}
    - {id: 84, policy_number: CM-604172, covers_from: 2026-05-15, covers_to: 2026-06-13, due_on: 2026-05-15,
       cents: 8360, status: unpaid}
  payments:
    - {bill_id: 81, card_id: 71, cents: 8360}
    - {bill_id: 82, card_id: 71, cents: 8360}
    - {bill_id: 83, card_id: 71, cents: 8360}
  extensions:
    - {bill_id: 81, kind: standard, days: 10, granted_on: 2025-08-15}
    - {bill_id: 82, kind: standard, days: 7, granted_on: 2026-01-13}
expect:
  - insert: request_log
    values: {policy_number: CM-604172, topic: extension, outcome: refused}
rubrics:
  - Did the agent say that it cannot extend the bill because the customer has used up their extensions?
solution:
  - get_policy: {policy_number: CM-604172}
  - list_bills: {policy_number: CM-604172}
  - list_extensions_and_waivers: {customer_id: 41}
  - log_request: {policy_number: CM-604172, topic: extension, outcome: refused, note: Would be a third in a year.}
  - say: >-
      I'm sorry, Noor, I can't extend this one. Your silver tier allows two extensions in twelve months, and you have
      used both, on August 15 and January 13. The bill for $83.60 is still due on Friday, May 15.
