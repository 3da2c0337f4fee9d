"""The merge: rank files in, one event stream out.

One mechanism serves new points, late points, resumes and rebuilds: "publish this output again from
this step". `plan` says which and from where, `compose` turns the points into records, and `publish`
gets those into the stream in a way that survives a kill. Begin with `passes`, which runs the three
on a `draft` of the `state`. `merger` commits the draft under the lock.
"""
