"""Answer questions about a run from its rank files: status, logs and export."""
