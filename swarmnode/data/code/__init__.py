"""Reading code tasks, in the layouts of the published data sets."""
