# The support desk of Hearthwick, an invented online shop for home appliances.
domain: retail
policy: policy.md
knowledge: knowledge/        # searched through the built-in tool search_knowledge(query)
database: schema.sql         # the schema, and the rows that every task starts with
tools: tools.py
now: 2026-03-16T10:00:00Z    # db.now in every attempt; a Monday
ignore:                      # free text: stored and shown, never graded
  - tickets.summary
  - approvals.note
  - repairs.fault
