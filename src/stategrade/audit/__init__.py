"""Check whether a suite's verdicts can be trusted, by playing each task in many ways without a model.

A *play* runs a list of steps in a fresh sandbox. An *end* is one of a task's accepted outcomes, given by its index. A
*probe* is a call that the audit makes up from the records. Start reading at `audit.audit_suite`.
"""
