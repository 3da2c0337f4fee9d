"""Which rank is wrong, and why."""
