"""A module for each kind of data: what a call must pass, and how it is stored.

These modules take numpy arrays and return bytes. They know nothing of torch, threads or files.
"""
