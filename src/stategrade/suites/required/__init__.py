"""Work out which database changes a task requires.

A task states its goal as `expect` (a list of changes), as a `solution` (a list of tool calls), or as both. Neither can
be compared with an attempt value by value: a correct attempt may get other keys, write at another time, or word a note
differently. This package decides, once for each task in a run, what an attempt must match in each cell. Start reading
at `resolve.resolve_task`.

Terms:

- An *end state* is one correct result of a task. A task with `either` has several.
- A *play* is one execution of the solution in a fresh sandbox.
- A *cell* is one column of one required row. It is *undecided* until a step gives it a condition, a time or a doubt.
  A cell that no step decides must equal its value.
- A *label* is a key in `expect` that only links new rows to each other. An attempt's row may have any key instead.
- A *doubt* marks a cell for which the task does not say whether another value is correct. An attempt whose verdict
  depends on a doubt is an error of the task, and the message says what to add. A verdict is never guessed.
- A *refusal* is a reason why the task cannot be graded at all. It stops a run before any agent is called.

These are the steps for an end state with a solution. Their order matters, since most skip the cells already decided.

1. `expect` turns the entries of `expect`, if there are any, into `rows.RequiredRow` objects.
2. `solution` plays the solution. It is played again if any required value comes from it. `resolve` checks that the
   play satisfies `expect`, and copies the play's values into the rows. Without `expect`, the play's changes are the
   rows.
3. `links` adds the foreign keys that the database does not declare, but that the column names show.
4. `free_text` relaxes the columns that are listed under `free_text`.
5. `varying` compares the two plays. A value that follows a clock becomes a time window (see `times`). A random value
   becomes a doubt.
6. `keys` decides which keys of new rows must match exactly, and which may be renamed.
7. `free_text` decides the remaining texts. `wording` judges whether a text is free, and `free_text_conditions` builds
   what is still required of a free one.
8. `links`, `keys` and `spelling` add doubts: for possible links, for serial numbers, and for the case of an email
   address or a missing time zone.
9. `irreversible` lists the calls that the solution needs, because the rows may not show their effects.

An end state without a solution takes steps 1, 3, 7 and 6, and the doubts about links. Then `expect` requires each
column that an insert leaves out to hold its default.

The result is an `end_state.RequiredState` for each end state, which `suites.grader` compares with an attempt's changes.
`context` holds the facts that all steps read. docs/grading.md gives the same rules from a user's point of view.
"""
