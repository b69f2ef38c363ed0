"""The summary as Prometheus metrics. Label values come from fixed sets, never from a peer."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from swarmnode.dashboard.node_view import NodeOverview
from swarmnode.protocol.codec import Reason

_STATES = ("waiting", "starting", "running", "paused", "stopped", "failed", "finished")
_GAUGES = {  # by key of the summary: the metric's name and help text
    "nodes_online": ("nodes_online", "Nodes with a fresh signed status, this one included."),
    "nodes_known": ("nodes_known", "Nodes heard of lately, online or not."),
    "peers": ("peers", "Peers that this node is in touch with."),
    "round": ("round", "The last round played."),
    "reward": ("reward_local", "Mean reward of the node's own samples in recent rounds."),
    "heldout": ("reward_heldout", "Reward at the last held-out check."),
    "base": ("reward_base", "Held-out reward of the untrained model."),
    "round_seconds": ("round_seconds", "Mean length of recent rounds."),
    "swarm_reward": ("swarm_reward", "Mean recent reward of the nodes at work, by their own reports."),
    "rounds_per_minute": ("swarm_rounds_per_minute", "The working nodes' total pace, by their own reports."),
    "updated": ("updated_timestamp_seconds", "When the node last wrote its status."),
}


def exposition(summary: NodeOverview) -> bytes:
    return generate_latest(_SummaryCollector(summary))


@dataclass
class _SummaryCollector(Collector):
    summary: NodeOverview

    def collect(self) -> Iterator[Metric]:
        summary = self.summary
        for key, (name, meaning) in _GAUGES.items():
            if isinstance(value := summary.get(key), int | float):
                yield GaugeMetricFamily(f"swarmnode_{name}", meaning, value)
        healthy = summary["health"].level == "good"
        yield GaugeMetricFamily("swarmnode_healthy", "1 if the node runs and nothing is wrong.", healthy)
        states = GaugeMetricFamily("swarmnode_state", "1 for the node's present state.", labels=["state"])
        for state in _STATES:
            states.add_metric([state], state == summary["state"])
        yield states

        if (rollbacks := summary["rollbacks"]) is not None:
            yield CounterMetricFamily("swarmnode_rollbacks", "Returns to earlier weights.", rollbacks)
        undone, taught = summary["rounds_undone"], summary["groups"]["taught"]
        yield CounterMetricFamily("swarmnode_rounds_undone", "Rounds that were lost to a kill.", undone)
        yield GaugeMetricFamily(
            "swarmnode_groups_taught", "Own groups that peers report training on.", taught
        )
        groups = CounterMetricFamily("swarmnode_groups", "Groups, by what became of them.", labels=["kind"])
        for kind in ("sampled", "flat", "given", "received", "used"):
            if (count := summary["groups"][kind]) is not None:
                groups.add_metric([kind], count)
        yield groups
        counts = Counter({reason.value: 0 for reason in Reason} | {"other": 0})
        for reason, count in (summary["rejected"] or {}).items():
            counts[reason if reason in counts else "other"] += count
        rejected = CounterMetricFamily("swarmnode_rejected", "Peers' messages refused.", labels=["reason"])
        for reason, count in counts.items():
            rejected.add_metric([reason], count)
        yield rejected
