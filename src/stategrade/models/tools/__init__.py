"""Send any tool in a form that a provider accepts, and read its calls back under the original names.

Calls are always checked against the original schemas, so a rule that cannot be sent is still enforced.
"""
