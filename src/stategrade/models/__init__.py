"""Talk to hosted and local models.

`model.Model` is the entry point. It has `requests` build a request in one of the `formats`, sends it through the
`transport`, and retries. `providers` declares how each provider is reached, and `tools` rewrites schemas for it.
"""
