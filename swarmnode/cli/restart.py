"""Restarts the command in place, to hide secret arguments and to tune the memory allocator.

Any user of the machine can read a process's arguments, so invites and keys move to an environment variable.
glibc reads its allocator settings only when a process starts.
"""

import contextlib
import json
import os
import platform
import re
import sys

# Turns off glibc's caches of small blocks, which stop the memory of freed tensors from merging.
# It also has glibc ask for huge pages, since torch's own way, which aligns each large tensor, leaves holes.
# Each lowers training's peak memory by about a tenth.
COMPACT_HEAP = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0:glibc.malloc.hugetlb=1"}
_REAL_ARGUMENTS = "_SWARMNODE_ARGUMENTS"  # a variable, which only the process's own user can read
_INVITE = re.compile(r"swarm-[a-z2-7\s]{60,}", re.IGNORECASE)
_KEY_FLAG, _HIDDEN = "--endpoint-key", "(hidden)"


def restart_if_needed() -> None:
    """Restarts at most once, and then restores the real `sys.argv`. A user's own GLIBC_TUNABLES is kept."""
    if (real := os.environ.pop(_REAL_ARGUMENTS, None)) is not None:
        sys.argv[1:] = json.loads(real)
        return
    shown = without_secrets(sys.orig_argv[1:])
    trains = sys.argv[1:2] in (["join"], ["simulate"])
    wants_heap = trains and "GLIBC_TUNABLES" not in os.environ and platform.libc_ver()[0] == "glibc"
    # Windows cannot restart in place, and shows arguments only to their user and to administrators.
    if os.name != "nt" and (wants_heap or shown != sys.orig_argv[1:]):
        variables = os.environ | {_REAL_ARGUMENTS: json.dumps(sys.argv[1:])}
        if wants_heap:
            variables |= COMPACT_HEAP
        with contextlib.suppress(OSError):
            os.execve(sys.executable, [sys.executable, *shown], variables)


def without_secrets(arguments: list[str]) -> list[str]:
    shown = []
    for before, argument in zip(["", *arguments], arguments, strict=False):
        if before == _KEY_FLAG or argument.startswith(f"{_KEY_FLAG}="):
            shown.append(_HIDDEN)
        else:
            shown.append(_INVITE.sub(_HIDDEN, argument))
    return shown
