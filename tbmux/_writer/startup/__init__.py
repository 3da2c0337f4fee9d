"""`tbmux run`: record every rank of a job whose script nobody edits.

The command gets a `sitecustomize` module on its path, which each Python process of the job runs as
it starts. That calls `hooks.begin`.
"""

DIRECTORY_VARIABLE = "TBMUX_RUN_DIR"
PARENT_VARIABLE = "TBMUX_RUN_PARENT"
"""The parent's rank variables, or `A_RANK`. A process that finds its own here, or `A_RANK`, was
started by a rank or by the job's script, and has no rank from a launcher."""
A_RANK = "a rank"
BEGAN_VARIABLE = "TBMUX_RUN_BEGAN"
"""The time at which the command began."""
