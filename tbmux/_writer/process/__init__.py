"""Threads, forks, programs and the environment, handled safely inside a user's process."""
