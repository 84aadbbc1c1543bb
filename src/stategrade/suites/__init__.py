"""Load, set up and grade a suite that is written as a folder with a suite.yaml.

`loader` reads the folder and returns a `Suite`. It uses `config` for the file formats, `databases` and `servers` for
the backend, `code` for the suite's Python files, and `task_sets` for the tasks, which come from `tasks` and
`workflows`.

During a run, `runtime` is the entry point. It asks `required` what each task requires, opens a sandbox for each
attempt through `sandboxes`, and grades the attempt with `grader`.

`scaffold` writes a new suite, and `recording` writes a task file from a conversation that was played by hand.
"""
