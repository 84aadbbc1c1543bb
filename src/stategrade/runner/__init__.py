"""Run an agent many times on a suite's tasks, and save each graded attempt.

To follow one attempt, read these modules in order:

1. `scheduler`: `run_suite` sets up the run, and `Scheduler` decides when each attempt starts.
2. `executor`: runs the attempt in this process. A worker process uses the same class.
3. `attempt`: opens a sandbox, lets the agent talk to the user, and grades the records.
4. `outcome`: turns the verdict, or an error, into the attempt's status.
"""
