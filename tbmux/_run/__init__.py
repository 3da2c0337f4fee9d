"""`tbmux run`: record every rank of a job whose script nobody edits.

The command gets a `sitecustomize` module on its path, which each Python process of the job runs as
it starts. That calls `startup.begin`.
"""

DIRECTORY_VARIABLE = "TBMUX_RUN_DIR"
PARENT_VARIABLE = "TBMUX_RUN_PARENT"
"""The rank variables of the parent, or `A_RANK`. It tells a helper that it is one."""
A_RANK = "a rank"
BEGAN_VARIABLE = "TBMUX_RUN_BEGAN"
"""The time at which the command began."""
