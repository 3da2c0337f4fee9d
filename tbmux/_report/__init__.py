"""Answer questions about a run from its rank files: status, its findings, and export."""
