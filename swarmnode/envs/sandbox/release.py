"""Which sandbox this is. Nodes reach the same verdicts only with the same one."""

import importlib.metadata

from swarmnode.data.rows import Unusable
from swarmnode.protocol.manifest import SandboxRules
from swarmnode.storage.cache import warn_if_unwritable

VERSION = 1  # manifests pin it; it stands for the guest and these two releases
RELEASES = {"componentize-py": "0.25.1", "wasmtime": "51.0.0"}
CACHE_FOLDER = "sandbox"
MEMORY_BYTES = 128 * 2**20
# Builds differ slightly in their heaps, and so in the fuel and memory that a program takes. Up to this factor
# above either limit there is no verdict, so that two nodes never reach opposite ones.
MARGIN = 1.05
CRASHED = "The program crashed, or used a file, a socket or the clock."


def require_sandbox(rules: SandboxRules) -> None:
    """Raises Unusable."""
    if rules.version != VERSION:
        raise Unusable("it needs another sandbox, so upgrade swarmnode")
    if wrong := [
        f"{name}=={one}" for name, one in RELEASES.items() if importlib.metadata.version(name) != one
    ]:
        raise Unusable(f"nodes must have the same sandbox, so run `pip install {' '.join(wrong)}`")
    warn_if_unwritable(CACHE_FOLDER)
