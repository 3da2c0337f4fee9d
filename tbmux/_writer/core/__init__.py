"""The writer's core: it takes what a call logs to the rank file, and never imports torch.

```
caller ─► inbox ─► store thread: pack scalars and lines ─► sequencer ─► outbox ─► sink ─► file
   └────► encode thread: clips, images, histograms ───────────┘
a GPU's values wait between the inbox and the packing, in the reorder buffer
keep thread: sync the files, keep the merge's helper process running, make the last merge
```

Promises
--------
1. A call that has returned is stored exactly once. The exceptions are a kill, storage that stays
   away, and a device that hangs or fails; what those cost is counted and reported.
2. Every wait has a deadline, and nothing that storage does raises in a caller.
3. What waits in memory is bounded in bytes (`limits.py`).
4. No fork inherits a lock that our threads hold, in any library (`_writer/process/forks.py`).
5. A value that is not ready holds up nothing but the later points of its tag (`reorder.py`).

The rule that keeps them
------------------------
A caller takes no lock. It checks and copies its data, adds it to the recorder's inbox in one
atomic step, and may wake a thread. The steps around that one are ordered so that stopping between
them does no harm. What is taken from the inbox belongs to exactly one of our threads; the few
fields that both sides set, such as the identity, are replaced whole. `flush()` and `close()` are
entries in the same inbox, whose caller sleeps until the store thread has reached them.

So wherever a call is interrupted, there is no half-done change and no lock to inherit or to find
taken:

| A call from | May do |
|---|---|
| any thread | Anything. Each thread's calls for a tag are stored in their order. |
| a signal handler | Anything, even in the middle of another call, a flush or a fork. |
| a finaliser | Anything. If the collector runs it in one of our threads, |
| | `flush()` and `close()` return at once, and take effect in the store thread's next turn. |
| an exit hook | Anything. Once tbmux's own hook has run, each call stores its data itself. |
| a forked child | Anything. It gets recorders, threads and files of its own, and leaves what |
| | the parent had queued to the parent. |

An exception, such as KeyboardInterrupt, that arrives at any line of a call loses at most that
call. Python raises it in the main thread, which owns none of our state.

A dictionary that others may change is read through `dict(shared)`. Before Python 3.12, a collection
can run other threads halfway through `shared.copy()` or `list(shared.items())`, and spoil the copy.
The `copy()` of a set or a deque is safe.

Lock order
----------
No caller waits for a lock in order to hold it: a `Bell` is a lock that is slept on, and an
`OnDemandThread`'s is only tried. What is left is who may wait for whom:

| Who | Waits for | For at most |
|---|---|---|
| a caller | room in the queue, or its flush or close | 15 s without progress in storage |
| | | (60 s to close on an object store), |
| | | or 300 s for one item to be encoded |
| a caller | a device, in a flush or close or for room | 15 s without an arrival; 60 s at the exit |
| the last `close()` | the keep thread's merge | 60 s |
| a constructor or first call | the run's directory; the launcher's store | 15 s; 10 s |
| a caller | a thread to start; at the exit, to end | 1 s; 2 s |
| the store thread | the store of a process group that is new | 10 s |
| the store thread | the program's commit to be read, once | 0.5 s |
| a caller that forks | our threads to leave other libraries | 15 s; 60 s for an encoder |
| a keep thread | another run's, which is starting the helper | 5 s |
| our threads | a fork that is no longer waiting for them | 5 s |
| our threads | a logging handler, to warn | 1 s |

A run's store, encode and keep threads never wait for each other. Storage can hang them, but not the
program: they are daemons. A lock in a library that we do not know can still close a cycle, which
only the deadline ends: a signal handler interrupts its holder and flushes, and an encoder needs it.

Two cases have no deadline. A call to a device blocks as any would, if its queue of work is full or
it has to be waited for (`_writer/devices`). And late in Python's exit no thread can start, so a
call made then takes the threads' turns itself, and touches storage directly.
"""
