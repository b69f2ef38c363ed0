"""Finding, planning, loading and running a model. Importing this package does not load torch."""

import logging
import os
import platform
import re

# torch reads each of these variables once, on first use, so they are set before torch is imported.
# Huge pages spare a CPU most of its page faults. From 2.35, glibc can be told to ask for them itself.
_glibc = tuple(map(int, re.findall(r"\d+", platform.libc_ver()[1])))
if not (_glibc >= (2, 35) and "hugetlb=1" in os.environ.get("GLIBC_TUNABLES", "")):
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
# oneDNN compiles and keeps a kernel for every shape it meets: over 100 MB of them in one round.
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "160")
os.environ.setdefault("LRU_CACHE_CAPACITY", "160")
# On import, bitsandbytes warns that it could not fetch an inference kernel, which a node never uses.
logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)
