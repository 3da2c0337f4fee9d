"""The Ranks tab: a TensorBoard plugin that reads rank files. Its page is in `static`.

`loader` and `plugin` are what TensorBoard sees, and `logdir` finds the runs. They are imported at
every start of TensorBoard, so they import little. The rest waits until the tab is opened: `routes`
checks a request, `runs` keeps a few runs open, and each view has a module that makes its answers.
"""
