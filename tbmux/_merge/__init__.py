"""The merge: rank files in, one event stream out.

One mechanism serves new points, late points, resumes and rebuilds: "publish this series again from
this step". `plan` says which, `compose` turns the points into records, and `publish` gets those
into the stream in a way that survives a kill. `merger` runs the three under the lock.
"""
