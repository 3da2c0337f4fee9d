"""One module for each framework. Each imports its own framework, and no other."""
