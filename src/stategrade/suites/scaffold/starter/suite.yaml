policy: policy.md            # the rules that the agent is given
database: schema.sql         # the tables, and the rows that every task starts with
tools: tools.py
now: 2026-05-04T08:00:00Z    # db.now, in every attempt
free_text:
  - credits.note             # any wording will do
