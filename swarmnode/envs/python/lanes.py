"""Lanes are threads that step environments in parallel when steps wait for a server, timer or program.

Each lane calls its own copy of the worker. An episode stays in one lane, whose worker holds its state.
"""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache

LANES = 16


class _ThisThread(threading.local):
    lane = 0
    waited = False  # set by each call to a worker that is known to spend its calls waiting


this_thread = _ThisThread()


def lane(number: int) -> ThreadPoolExecutor:
    return _executor(os.getpid(), number % LANES)


@cache
def _executor(_pid: int, number: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1, f"lane-{number}", setattr, (this_thread, "lane", number))
