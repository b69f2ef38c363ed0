"""Settings for glibc's allocator, which it reads only as a process starts.

The scraps left over from aligning a tensor wait in its caches of small blocks, and there keep freed
tensors from merging. Without those caches, training's peak is about a tenth lower.
"""

import contextlib
import os
import platform
import sys

COMPACT_HEAP = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0"}


def restart_with_compact_heap() -> None:
    """The process id stays the same. A user's own setting wins."""
    if "GLIBC_TUNABLES" not in os.environ and platform.libc_ver()[0] == "glibc":
        with contextlib.suppress(OSError):
            os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | COMPACT_HEAP)
