"""The tests that need more than Python, make and the dev extra, and the skips that CI accepts."""

import importlib.util
import re
import shutil

# For each extra that `dev` lacks: its module, and what the ids of its tests contain.
# A test can also say so itself, with `pytest.mark.extra(NAME)`.
_EXTRAS = {
    "libp2p": ("libp2p", ("[libp2p", "with_mdns", "two_hosts_share", "noise_and_yamux")),
    "gym": ("reasoning_gym", ("envs/test_gym.py",)),
    "docs": ("zensical", ()),
}
_CANNOT_BE_INSTALLED = re.compile(r"no (CUDA|MPS) device|this CPU has no |has no IPv6|needs --vllm")


def extra_for(item):
    """The extra that this test needs, or None."""
    if marker := item.get_closest_marker("extra"):
        return marker.args[0]
    return next((name for name, (_, ids) in _EXTRAS.items() if any(one in item.nodeid for one in ids)), None)


def missing_for(item):
    """Why this test cannot run here, or None."""
    if (extra := extra_for(item)) and not importlib.util.find_spec(_EXTRAS[extra][0]):
        return f"needs an extra: make test EXTRAS=dev,{extra}"
    if "4_bit" in item.nodeid and not importlib.util.find_spec("bitsandbytes"):
        return "needs bitsandbytes: make test EXTRAS=dev,4bit"
    if ("release" in item.fixturenames or item.name.endswith("[git]")) and not shutil.which("git"):
        return "needs git"
    if "javascript" in item.name and not shutil.which("node"):
        return "needs Node.js"
    return None


def may_skip_in_ci(reason, is_second_step):
    """Only for want of hardware, or of an extra that the second step installs."""
    return bool(_CANNOT_BE_INSTALLED.search(reason)) or ("needs an extra" in reason and not is_second_step)
