"""Find a run's files, step over damage in them, and decode their records."""
