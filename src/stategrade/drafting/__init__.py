"""Draft tasks from logged conversations. Start reading at `draft.draft_tasks`.

`logs` reads conversations. `replay` repeats one on a fresh copy, with `new_ids` and `agreement`. `brief`, `solution`
and `expect` work out the parts of its task, and `candidate` puts them together. `tally` counts groups and conflicts,
and `task_file` writes the text.
"""
