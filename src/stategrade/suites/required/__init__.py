"""Works out the changes that a task requires, from its `expect` and from plays of its solution."""
