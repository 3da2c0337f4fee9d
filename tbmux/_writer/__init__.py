"""All that runs inside the user's training process. It writes rank files."""
