# The refund desk of an invented kiosk. Everything is short, so that a small model can be tuned on it on a CPU.
domain: kiosk
policy: policy.md
database: schema.sql
tools: tools.py
workflows: workflows.py
limits: {turns: 4, replies: 0}
