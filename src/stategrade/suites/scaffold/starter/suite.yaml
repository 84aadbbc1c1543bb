policy: policy.md            # the rules that the agent is given
database: schema.sql         # the tables, and the rows that every task starts with
tools: tools.py              # the functions that the agent can call
now: 2026-05-04T08:00:00Z    # the current time in every attempt; tools read it as db.now
free_text:
  - credits.note             # the agent may word this column as it likes
