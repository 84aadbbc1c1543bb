# The service desk of Wrenfold Travel, an invented agency that sells flights and hotel stays.
domain: travel
policy: policy.md
knowledge: knowledge/        # searched through the built-in tool search_knowledge(query)
database: schema.sql         # the schema and the hotels; each task brings its own people and flights
tools: tools.py
workflows: workflows/
pinned: 9dce3af2e76d5f18-fedfb9-829206-533f31-ac0c03-b9d950-2221d3
checks: checks.py
invariants: [no_booking_pays_back_more_than_it_cost, no_child_sits_in_an_exit_row, miles_are_earned_once_by_flying]
now: 2026-05-11T10:00:00Z    # db.now in every attempt; a Monday
ignore:                      # free text: stored and shown, never graded
  - cases.summary
  - waivers.note
toolsets:                    # for --safeguard narrow: what each workflow could need, in any of its cases
  "*": [find_customer, get_*, list_*, search_*, create_case, update_case]
  account-check: ["*"]
  delay-compensation: [issue_voucher]
  disruption: [change_flight, cancel_ticket, charge_card, issue_refund, issue_voucher]
  extra-bags: [add_bags, charge_card]
  flight-cancellation: [cancel_ticket, issue_refund, issue_voucher]
  flight-change: [change_flight, charge_card]
  hardship: [cancel_ticket, issue_refund, issue_voucher, request_waiver]
  hotel-cancellation: [cancel_stay, cancel_ticket, issue_refund, issue_voucher]
  missing-miles: [credit_miles]
  name-correction: [correct_name, add_bags, charge_card]
  seat-choice: [assign_seat, charge_card]
  stay-change: [change_check_out, charge_card, issue_refund]
  voucher-extension: [extend_voucher]
