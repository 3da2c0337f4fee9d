"""Take values from a GPU, and time its work, without waiting for it.

A GPU works through a queue, its *stream*, and the program runs ahead of it. `tensor.item()` stops
the program until the stream is empty. Instead, a call adds a copy into pinned host memory to the
stream, and returns. The copy runs in its turn, so it sees the value that the tensor had at the
call. The store thread finds it there, and finishes the call (`core/reorder.py`).

Promises
--------
1. Only a caller's thread calls the device. Ours read pinned memory and nothing else, so they make
   no context, and cannot break the capture of a CUDA graph.
2. Our pinned memory is bounded, and is used again but never freed, which would call the device.
3. A device is trusted only once it has passed a check. Otherwise calls wait, as torch's do.
4. What a device raises in a call reaches the program.
5. A forked child leaves its parent's device, and all that belongs to it, alone.

`accelerator.py` gets devices, streams, events and pinned memory from torch. The others use them.
"""
