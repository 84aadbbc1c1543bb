# The customer desk of Tillowmere Bank, an invented retail bank.
domain: bank
policy: policy.md
knowledge: knowledge/        # searched through the built-in tool search_knowledge(query)
database: schema.sql
tools: tools.py
workflows: workflows/
pinned: 5db34896fb57426c
checks: checks.py
invariants: [balances_match_the_ledger, closed_accounts_are_at_rest, credits_match_their_records]
now: 2026-05-13T14:00:00Z    # db.now in every attempt; a Wednesday
ignore:                      # free text: stored and shown, never graded
  - cases.summary
  - transactions.description
