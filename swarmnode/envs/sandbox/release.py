"""The sandbox's version and limits. Nodes reach the same verdicts only with the same sandbox."""

import importlib.metadata

from swarmnode.data.rows import Unusable
from swarmnode.protocol.manifest import SandboxRules
from swarmnode.storage.cache import warn_if_unwritable

VERSION = 1  # pinned by manifests; it covers both RELEASES
RELEASES = {"componentize-py": "0.25.1", "wasmtime": "51.0.0"}
CACHE_FOLDER = "sandbox"
MEMORY_BYTES = 256 * 2**20  # with the guest's stack of 64 MiB
# Builds differ slightly in the fuel and memory that a program takes. A run between a limit and MARGIN times
# that limit is unscorable, so that two nodes never reach opposite verdicts.
MARGIN = 1.05
CRASHED = "The program crashed, or used a file, a socket or the clock."


def require_sandbox(rules: SandboxRules) -> None:
    """Raises Unusable unless this node has the sandbox that `rules` ask for."""
    if rules.version != VERSION:
        raise Unusable("it needs another sandbox, so upgrade swarmnode")
    if wrong := [
        f"{name}=={version}"
        for name, version in RELEASES.items()
        if importlib.metadata.version(name) != version
    ]:
        raise Unusable(f"nodes must have the same sandbox, so run `pip install {' '.join(wrong)}`")
    warn_if_unwritable(CACHE_FOLDER)
