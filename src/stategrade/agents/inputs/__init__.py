"""Track the inputs of an own agent and of a suite's code, so that a run is not resumed after they have changed.

An input is a file, a package, a folder listing, an environment variable or a Python value. Hooks in Python and Node log
each use of a file as an action and a path. `InputLog` turns those into digests, which the run stores. On resuming,
`compare_inputs` reports a change where one is certain, and a doubt where it is not.
"""
