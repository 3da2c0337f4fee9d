"""The writing side: who this process is, what it logs, and how that reaches its rank file."""
