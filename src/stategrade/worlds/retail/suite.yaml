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
pinned: 99addbd3f4fa9661     # loading fails if an evaluation task changes
