"""One node on several devices, with a process for each."""
