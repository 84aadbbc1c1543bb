# The service desk of Corriden Motor, an invented car insurer.
domain: insurance
policy: policy.md
knowledge: knowledge/        # searched through the built-in tool search_knowledge(query)
database: schema.sql
tools: tools.py
workflows: workflows/        # generated tasks; the written ones are in tasks/
pinned: ac14981654a50ebe-3dfdd8-f5e5af-40b3db-606f1a-6fe44a-e617d8
checks: checks.py
invariants: [payments_match_bills, due_dates_match_extensions, payouts_match_claims]
now: 2026-05-12T14:00:00Z    # db.now in every attempt; a Tuesday
ignore:                      # free text: stored and shown, never graded
  - request_log.note
  - referrals.note
  - claims.description
toolsets:                    # for --safeguard narrow: what each workflow could need, in any of its cases
  "*": [get_policy, list_*, check_license, look_up_vin, search_knowledge, create_referral, log_request]
  add-driver: [add_driver]
  add-vehicle: [add_vehicle]
  cancellation: [cancel_policy, issue_refund]
  change-cover: [change_cover]
  claim-payout: [pay_claim]
  disaster-relief: [extend_bill]
  driver-moves-out: [remove_driver, extend_bill]
  late-bill: [take_payment, waive_late_fee, extend_bill]
  new-claim: [open_claim]
  payment-extension: [extend_bill]
  reinstatement: [reinstate_policy, take_payment]
  rental-car: [book_rental]
  who-is-calling: ["*"]
