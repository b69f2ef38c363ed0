"""A node's health in one sentence, with the fix when something is wrong. The worst finding is shown."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from swarmnode.dashboard.sources.home_source import STALE_SECONDS
from swarmnode.dashboard.sources.source import Node
from swarmnode.protocol.codec import Reason
from swarmnode.storage.metrics.summary import RECENT
from swarmnode.storage.refusals import COULD_NOT_START

_NOT_TRAINING = {"seed": "Helping peers to find each other", "observe": "Watching the swarm"}
_SLOW_ROUND_SECONDS, _SLOW_ROUND_FACTOR = 600.0, 10
_HELDOUT_NOISE = 0.1  # about two standard errors of a check of 80 questions
_MANY_REFUSALS = 20
_RESUME = "The same `swarmnode simulate` command resumes it."


@dataclass(frozen=True)
class Health:
    level: Literal["good", "idle", "warning", "problem"]
    sentence: str
    fix: str | None = None


def diagnose(node: Node, simulated: bool, now: float, history_is_read: bool = True) -> Health:
    status = node.status
    if simulated:
        return _simulated_health(node)
    if found := _state_problem(node, now):
        return found
    if status.role in _NOT_TRAINING:
        if status.role == "seed" and not (status.peers or status.expects_peers):
            return Health("good", "Waiting for the first member.", "Send people the swarm's invite.")
        if not status.peers:
            fix = "Check the invite, and that a firewall lets this machine's port through."
            return Health("warning", "No peer is in touch yet.", fix)
        return Health("good", f"{_NOT_TRAINING[status.role]}, in touch with {_peers(status.peers)}.")
    if history_is_read and (found := next(_learning_problems(node, now), None)):
        return found
    if not (status.peers or status.expects_peers or status.role in ("learn", "contribute")):
        return Health("good", "Training alone, and all is well.", "An invite or `--peer` gives it company.")
    if not status.peers:
        fix = "It keeps looking. Check the invite and your firewall, or give `--peer` a member's address."
        doing = "Waiting for groups to learn from" if status.role == "learn" else "Training alone"
        return Health("warning", f"{doing}: no peer is reachable.", fix)
    if status.rejected.get(Reason.UNKNOWN_TASK, 0) > max(_MANY_REFUSALS, status.groups_received):
        fix = "Upgrade swarmnode."
        return Health("warning", "Most peers' groups are on tasks that this node lacks.", fix)
    doing = "Sampling for" if status.role == "contribute" else "Training with"
    return Health("good", f"{doing} {_peers(status.peers)}, and all is well.")


def diagnose_sweep(finished: int, runs: int, running: bool, history_is_read: bool) -> Health:
    if not runs:
        return Health("idle", "This folder holds no simulation.")
    if not history_is_read:
        return Health("idle", "The runs are being read.")
    if finished == runs:
        return Health("idle", "Every run is finished.", "`report.html` in its folder has the intervals.")
    count = f"{finished:,} of {runs:,} runs finished"
    if running:
        return Health("good", f"This simulation is under way, with {count}.")
    return Health("warning", f"This simulation was interrupted, with {count}.", _RESUME)


def _state_problem(node: Node, now: float) -> Health | None:
    status = node.status
    command = "swarmnode " + {"seed": "seed", "observe": "dashboard INVITE"}.get(status.role or "", "join")
    if status.state == "waiting":
        fix = "Start one with `swarmnode join`, or check `--home`. This page follows by itself."
        return Health("idle", "No node has run in this folder yet.", fix)
    if status.state == "failed" and status.detail.startswith(COULD_NOT_START):
        return Health(
            "problem", "This node could not start.", status.detail.removeprefix(COULD_NOT_START).strip()
        )
    if status.state == "failed":
        fix = f"`node.log` in its home has the details. `{command}` starts it again."
        return Health("problem", f"This node failed. {status.detail}", fix)
    if status.state == "stopped":
        fix = f"{status.detail} `{command}` starts it again.".strip()
        return Health("idle", "This node is offline.", fix)
    if now - (status.updated or now) > STALE_SECONDS:
        fix = "Check that the disk has room and that the process is not suspended, or restart it."
        return Health("problem", "This node has stopped reporting.", fix)
    if status.trouble:
        sentence = "This node is banned." if status.is_banned else "This node cannot do its work."
        return Health("problem", sentence, status.trouble)
    if status.state == "paused":
        return Health("idle", status.detail or "Paused.")
    if status.state == "starting":
        return Health("idle", f"Starting. {status.detail}".strip())
    return None


def _learning_problems(node: Node, now: float) -> Iterator[Health]:
    history, base = node.history, node.figures.heldout_base
    if history.last is None:
        return
    usual = history.round_seconds or 0.0
    waited = now - history.last.time
    if node.status.role == "train" and waited > max(_SLOW_ROUND_SECONDS, _SLOW_ROUND_FACTOR * usual):
        fix = "That is normal just after a pause or a restart. If it lasts, free some memory or CPU."
        yield Health("warning", f"No round has ended for {waited / 60:,.0f} minutes.", fix)
    heldout = node.figures.heldout
    if history.checks.last and (back := history.checks.last.rolled_back_to) is not None:
        fix = "If this repeats, lower `--learning-rate`, or leave this swarm."
        yield Health("warning", f"Held-out reward fell, so the model went back to round {back:,}.", fix)
    if history.parts:  # reward functions have any scale, and the checks below assume rewards from 0 to 1
        if node.status.advice:
            yield Health("warning", "Its own groups have equal rewards.", node.status.advice)
        return
    if base is not None and heldout is not None and heldout < base - _HELDOUT_NOISE:
        fix = "Confirm it with `swarmnode eval`, then lower `--learning-rate`."
        yield Health("warning", f"Held-out reward fell from {base:.0%} to {heldout:.0%}.", fix)
    if len(history.recent) == RECENT and all(
        line.groups_local and line.groups_flat == line.groups_local and not line.answers_used
        for line in history.recent
    ):
        if (history.reward or 0.0) < 0.5:
            fix = "Choose easier levels with `--tasks`, or a larger `--model`."
            yield Health("warning", "Its own questions are too hard for this model to learn from.", fix)
        else:
            fix = "Choose harder levels with `--tasks`."
            yield Health("warning", "Its own questions have become too easy to learn from.", fix)


def _simulated_health(node: Node) -> Health:
    status = node.status
    place = f"round {status.round:,} of {status.rounds:,}"
    if status.state == "finished":
        return Health("idle", f"This run is finished, and {status.name} played {status.round:,} rounds.")
    if status.state == "running":
        return Health("good", f"This run is under way, with {status.name} at {place}.")
    if status.state == "starting":
        return Health("idle", "This run is waiting for its turn, or loading its model.")
    return Health("warning", f"This run was interrupted, with {status.name} at {place}.", _RESUME)


def _peers(count: int) -> str:
    return "1 peer" if count == 1 else f"{count:,} peers"
