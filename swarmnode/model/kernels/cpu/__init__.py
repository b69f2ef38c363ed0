"""The tuned kernels for CPUs, in Numba. `build` compiles them in a process of its own.

A kernel runs once on each thread. Its first two arguments are that thread's number and the count of threads.
Kernels check no sizes: their callers do.
"""
