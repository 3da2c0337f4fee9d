"""Questions about a run. `run.Run` is the way in."""
