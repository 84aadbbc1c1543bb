# The service desk of Wrenfold Travel, an invented agency that sells flights and hotel stays.
domain: travel
policy: policy.md
knowledge: knowledge/        # searched through the built-in tool search_knowledge(query)
database: schema.sql         # the schema and the hotels; each task brings its own people and flights
tools: tools.py
workflows: workflows/
pinned: "9dce3af2e76d5f18"
checks: checks.py
invariants: [no_booking_pays_back_more_than_it_cost, no_child_sits_in_an_exit_row, miles_are_earned_once_by_flying]
now: 2026-05-11T10:00:00Z    # db.now in every attempt; a Monday
ignore:                      # free text: stored and shown, never graded
  - cases.summary
  - waivers.note
