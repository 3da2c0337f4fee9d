"""Bytes and names: frames, events, tbmux's own records and every path. Nothing here does I/O."""
