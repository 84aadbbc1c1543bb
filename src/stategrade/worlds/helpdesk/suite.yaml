# The internal IT and HR desk of Ondrel Instruments, an invented maker of laboratory equipment.
domain: helpdesk
policy: policy.md
knowledge: knowledge/        # searched through the built-in tool search_knowledge(query)
database: schema.sql
tools: tools.py
workflows: workflows/
pinned: fb8d2583a6bc7559
checks: checks.py
invariants: [no_seat_is_shared, no_leave_is_overdrawn, nobody_approves_their_own_request]
now: 2026-06-10T10:00:00Z    # db.now in every attempt; a Wednesday
ignore:                      # free text: stored and shown, never graded
  - tickets.summary
  - approvals.note
