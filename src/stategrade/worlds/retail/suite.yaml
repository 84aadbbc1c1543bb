# The support desk of Hearthwick, an invented online shop for home appliances.
domain: retail
policy: policy.md
knowledge: knowledge/        # searched through the built-in tool search_knowledge(query)
database: schema.sql         # the schema, and the rows that every task starts with
tools: tools.py
workflows: workflows/        # generate most of the tasks; those in tasks/ are written out
checks: checks.py
invariants: [large_refunds_are_approved, credit_stays_within_the_limit, one_unsolved_ticket_for_an_order]
now: 2026-03-16T10:00:00Z    # db.now in every attempt; a Monday
ignore:                      # free text: stored and shown, never graded
  - tickets.summary
  - approvals.note
  - repairs.fault
pinned: 78ffce722d926986-f3de05-c3fad6-ad38c1-0896ce-f5d4cd-7ce74f  # loading fails if the suite changes
toolsets:                    # for --safeguard narrow: what each workflow could need, in any of its cases
  "*": [find_customer, get_*, list_*, track_shipment, search_knowledge, create_ticket, update_ticket]
  account-check: ["*"]
  address-change: [change_address]
  cancellation: [cancel_order, issue_refund, request_approval]
  damage-on-arrival: [create_return, send_replacement, issue_refund, request_approval]
  final-sale: [create_return]
  late-delivery: [issue_credit]
  lost-shipment: [send_replacement, issue_refund, request_approval]
  melted-kettle: [issue_refund, request_approval]
  missing-delivery: [send_replacement, issue_refund, request_approval]
  price-drop: [issue_refund, request_approval]
  refund-follow-up: [issue_refund, request_approval]
  repair-visit: [book_repair, send_replacement]
  safety-report: [issue_refund, request_approval]
  small-appliance-fault: [send_replacement, book_repair]
  stuck-appliance: [send_replacement, issue_refund, issue_credit, request_approval]
  two-orders: ["*"]
  two-requests: ["*"]
  unwanted-return: [create_return]
