"""A command starts itself again, under the same process id, for two things that only a start can set.

Every user of a machine can read a process's arguments, so secrets are moved out of them. And glibc's
allocator reads its settings only as a process starts.
"""

import contextlib
import json
import os
import platform
import re
import sys

# The scraps left over from aligning a tensor wait in glibc's caches of small blocks, and there keep freed
# tensors from merging. Without those caches, training's peak memory is about a tenth lower.
COMPACT_HEAP = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0"}
_REAL_ARGUMENTS = "_SWARMNODE_ARGUMENTS"  # a variable, which only the process's own user can read
_INVITE = re.compile(r"swarm-[a-z2-7\s]{60,}", re.IGNORECASE)
_KEY_FLAG, _HIDDEN = "--endpoint-key", "(hidden)"


def restart_if_needed() -> None:
    """Afterwards `sys.argv` has the real arguments. A user's own allocator settings win."""
    if (real := os.environ.pop(_REAL_ARGUMENTS, None)) is not None:
        sys.argv[1:] = json.loads(real)
        return
    shown = without_secrets(sys.orig_argv[1:])
    trains = sys.argv[1:2] in (["join"], ["simulate"])
    wants_heap = trains and "GLIBC_TUNABLES" not in os.environ and platform.libc_ver()[0] == "glibc"
    # Windows has no such restart, and shows arguments only to their user and to administrators.
    if os.name != "nt" and (wants_heap or shown != sys.orig_argv[1:]):
        variables = (
            os.environ | (COMPACT_HEAP if wants_heap else {}) | {_REAL_ARGUMENTS: json.dumps(sys.argv[1:])}
        )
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
