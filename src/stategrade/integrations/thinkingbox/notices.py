"""Hold the notice that reports show for a run of a dataset, which records the condition `search`."""

COMPARABILITY = (
    "These scores are close in method to ThinkingBox's published ones, not identical: the prompts of the user "
    "and the judge differ, and so may the search and the clock."
)
