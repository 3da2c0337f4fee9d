"""Get data out of runs: scalars and hyperparameters as tables, clips and images as files."""
