"""What the reader's answers are made of. This is plain data: it does no I/O, and knows no index."""
