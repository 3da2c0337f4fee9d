"""Threads, forks and switches, made safe inside a program that knows nothing of them."""
