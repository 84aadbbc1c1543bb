"""Send any tool in a form that a provider accepts, and read its calls back under the original names.

A rule that cannot be sent moves into a description. Enforcing it is up to the tool, as for every other rule.
"""
