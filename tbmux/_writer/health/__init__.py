"""What a rank notices about itself: what it runs, where it trains, and why it ends.

Nothing here raises into the program, waits for it, or changes what a signal does. It reads the
command, file names, lines, function names and exceptions' text, and never a variable's value. It
keeps no frame, since that would keep the frame's tensors alive.
"""
