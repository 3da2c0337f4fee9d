"""Threads and forks, made safe inside a program that knows nothing of them."""
