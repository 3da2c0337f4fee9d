"""Save what a rank prints, in the same rank file as what it logs."""
