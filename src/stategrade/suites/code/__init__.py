"""Import a suite's Python files, so that no module state passes from one attempt to another.

`modules` imports the files when the suite is loaded, and `isolation` imports them again for each sandbox. Both use an
`importer.Importer`, which asks `local_files` whether a module belongs to the suite.
"""
