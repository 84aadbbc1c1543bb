# The router is in the customer's home, so the tools that work it are the user's.
policy: policy.md
database: schema.sql
tools: tools.py
now: 2026-03-02T09:00:00Z
