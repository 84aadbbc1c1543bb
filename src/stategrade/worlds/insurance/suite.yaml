# The service desk of Corriden Motor, an invented car insurer.
domain: insurance
policy: policy.md
knowledge: knowledge/        # searched through the built-in tool search_knowledge(query)
database: schema.sql
tools: tools.py
workflows: workflows/        # generated tasks; the written ones are in tasks/
pinned: ac14981654a50ebe
checks: checks.py
invariants: [payments_match_bills, due_dates_match_extensions, payouts_match_claims]
now: 2026-05-12T14:00:00Z    # db.now in every attempt; a Tuesday
ignore:                      # free text: stored and shown, never graded
  - request_log.note
  - referrals.note
  - claims.description
