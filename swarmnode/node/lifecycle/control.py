"""Pausing, resuming and stopping a node from another process, through files in its home."""

import time

from swarmnode.errors import SwarmnodeError
from swarmnode.storage.home import Home

_WAIT_SECONDS = 120.0


def control(home: Home, action: str) -> str:
    """Asks the node to "pause", "resume" or "stop", waits until it has, and returns its status line."""
    status = home.status()
    if not home.is_running():
        if action == "stop":
            return "No node is running there."
        raise SwarmnodeError(f"No node is running in {home.path}. Start it with {home.command('join')}.")
    if status.role == "observe" or (status.role == "seed" and action != "stop"):
        raise SwarmnodeError(
            f"The node in {home.path} does not train. End it with Ctrl-C, or a seed with `stop`."
        )
    if action == "resume":
        home.pause_file.unlink(missing_ok=True)
    else:
        (home.pause_file if action == "pause" else home.stop_file).touch()
    if action != "stop" and status.state == "starting":
        if action == "pause":
            return "It is still starting, and will pause before it trains."
        return "It is still starting."
    deadline = time.monotonic() + _WAIT_SECONDS
    while home.is_running():
        is_paused = status.state == "paused" and status.paused_by == "command"
        if action == ("pause" if is_paused else "resume"):
            break
        if time.monotonic() > deadline:
            raise SwarmnodeError(f"The node has not obeyed in {_WAIT_SECONDS:.0f} s. See {home.log_file}.")
        time.sleep(0.2)
        status = home.status()
    return home.status().detail
