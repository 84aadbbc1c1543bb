name: lockers
database: schema.sql
tools: tools.py
policy: policy.md
now: 2026-03-02T09:00:00Z
