"""How much may wait in memory, and for how long a caller waits."""

MEDIA_BYTES = 128 * 2**20
"""Room for everything that a recorder has not stored yet."""
RESERVE_BYTES = 32 * 2**20
"""Further room for what is small and must not wait behind media: scalars, lines and notes."""
SMALL_BYTES = 2**12
"""An item of up to this size may use the reserve."""

STALL_SECONDS = 15.0
"""Once storage has made no progress for this long, nobody waits for it."""
UPLOAD_STALL_SECONDS = 60.0
"""The same for `close()` on an object store, whose outages tend to pass."""
ENCODE_SECONDS = 300.0
"""Once one item has been with the encode thread for this long, nobody waits for it."""
DEVICE_SECONDS = 15.0
"""Once a device has delivered nothing for this long, nobody waits for it."""
EXIT_SECONDS = 60.0
"""The same at a healthy exit, which is the last chance. The device may be in a collective."""
