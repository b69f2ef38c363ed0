"""The state of one simulated node, in a sentence. A real node's is in node/health.py."""

from swarmnode.node.health import Health
from swarmnode.storage.records import NodeStatus


def simulated_health(status: NodeStatus) -> Health:
    place = f"round {status.round:,} of {status.rounds:,}"
    if status.state == "finished":
        return Health("idle", f"This run is finished, and {status.name} played {status.round:,} rounds.")
    if status.state == "running":
        return Health("good", f"This run is under way, with {status.name} at {place}.")
    if status.state == "starting":
        return Health("idle", "This run is waiting for its turn, or loading its model.")
    return Health(
        "warning", f"This run was interrupted, with {status.name} at {place}.", status.detail or None
    )
