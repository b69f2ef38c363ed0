"""The tests that need more than Python, make and the dev extra."""

import importlib.util
import shutil

# For each module: how to get it, and what the ids of its tests contain.
_MODULES = {
    "libp2p": ("EXTRAS=dev,libp2p", ("[libp2p", "with_mdns", "two_hosts_share", "noise_and_yamux")),
    "reasoning_gym": ("EXTRAS=dev,gym", ("envs/test_gym.py", "[paper.toml]")),
    "bitsandbytes": ("EXTRAS=dev,4bit", ("4_bit",)),
}


def missing_for(item):
    """Why this test cannot run here, or None."""
    for module, (extras, words) in _MODULES.items():
        if any(word in item.nodeid for word in words) and not importlib.util.find_spec(module):
            return f"needs {module}: make test {extras}"
    if ("release" in item.fixturenames or item.name.endswith("[git]")) and not shutil.which("git"):
        return "needs git"
    if "javascript" in item.name and not shutil.which("node"):
        return "needs Node.js"
    return None
