"""What a node is doing, what is wrong with it, and what to do next.

The dashboard, `swarmnode status` and the live terminal all show what this module says, so they agree.
It reads the node's status only, and the gravest finding wins.
"""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import MAX_PREC, ROUND_HALF_UP, Context, Decimal
from statistics import fmean
from typing import Literal

from swarmnode.node.check_schedule import FIRST_CHECK_SECONDS
from swarmnode.node.lifecycle.restarting import Step, restart_step
from swarmnode.progress import counted
from swarmnode.protocol.codec import Reason
from swarmnode.protocol.names import nickname
from swarmnode.storage.home import DAMAGED_STATUS, Home
from swarmnode.storage.metrics.summary import RECENT
from swarmnode.storage.records import ExampleReply, NodeStatus, Teacher
from swarmnode.storage.refusals import COULD_NOT_START
from swarmnode.swarm.process.messages import BANNED, NOT_ALLOWED

STALE_SECONDS = 30.0
_SLOW_ROUND_SECONDS, _SLOW_ROUND_FACTOR = 600.0, 10
_NOISE = 0.1  # about two standard errors of a share of right answers among 80 questions
_MANY_REFUSALS = 20
_NAMES_SHOWN = 3
_ACTIVITIES = {  # by role: with peers, and without
    "train": ("Training with", "Training alone"),
    "learn": ("Learning from", "Waiting for groups to learn from"),
    "contribute": ("Sampling for", "Sampling alone"),
}
_TROUBLES = {BANNED: "This node is banned.", NOT_ALLOWED: "This node is not on the allow list."}
_FIND_PEERS = (
    "It keeps looking. Check the invite and your firewall, or give --peer a member's address. "
    "If the swarm has an allow list, send its organiser this node's peer id."
)


@dataclass(frozen=True)
class Health:
    level: Literal["good", "idle", "warning", "problem"]
    sentence: str
    fix: str | None = None  # more about it, with what to change if something is wrong
    steps: Sequence[Step] = ()
    reply: ExampleReply | None = None  # one of the model's replies, if the node earns no reward


def diagnose(status: NodeStatus, home: Home, now: float | None = None) -> Health:
    now = now or time.time()
    if status.state == "waiting":
        steps = [Step("Start one", home.command_line("join"))]
        return Health("idle", "No node has run in this folder yet.", "Check --home, or start a node.", steps)
    if status.state == "failed":
        return _failed(status, home)
    if status.state == "stopped":
        return _stopped(status, home)
    if now - (status.updated or now) > STALE_SECONDS:
        fix = "Check that the disk has room and that the process is not suspended, or restart it."
        return Health("problem", "This node has stopped reporting.", fix)
    if status.trouble:
        return Health(
            "problem", _TROUBLES.get(status.trouble, "This node cannot do its work."), status.trouble
        )
    if status.state == "paused":
        steps = [Step("Let it go on", home.command_line("resume"))] if status.paused_by == "command" else []
        return Health("idle", status.detail or "Paused.", steps=steps)
    if status.state == "starting":
        return Health("idle", "This node is starting.", status.detail or None)
    if status.role in ("seed", "observe"):
        return _without_a_model(status, home)
    if status.is_teacher:
        return _teaching(status)
    return next(_learning_problems(status, home, now), None) or _working(status, home)


def next_steps(status: NodeStatus, home: Home) -> list[Step]:
    """What can be done with a node that is not running: use its model, or start it again."""
    steps, compare = [], Step("Compare it with the base model", home.command_line("eval"))
    if status.team and status.team.best:
        steps = [compare, Step("Export the team's best model", home.command_line("export team-model"))]
    elif status.role in ("train", "learn") and not status.team and status.saved and status.saved.result_round:
        round = status.saved.result_round
        export = home.command_line(f"export model-round-{round}")
        steps = [compare, Step(f"Export the model of round {round:,}", export)]
    return [*steps, *filter(None, [restart_step(status, home)])]


def has_finished(status: NodeStatus) -> bool:
    """Whether the run has ended by itself: at --rounds, --minutes or --epochs, or for lack of any gain."""
    has_all_rounds = status.rounds is not None and status.round >= status.rounds
    return status.state == "stopped" and not status.was_killed and (status.finished or has_all_rounds)


def reward_text(reward: float, status: NodeStatus) -> str:
    """A share of right answers is a percentage. Reward functions have a scale of their own."""
    number, step, unit = (reward, "0.01", "") if status.has_reward_functions else (100 * reward, "0.1", "%")
    # Halves round up, as on the page. A format string would make 21 of 80 read 26.2% beside its 26.3%.
    return f"{Decimal(number).quantize(Decimal(step), ROUND_HALF_UP, Context(prec=MAX_PREC))}{unit}"


def heldout_note(status: NodeStatus) -> str | None:
    """Where the held-out figure comes from, or else when there will be one. None for a role that has none."""
    if status.role not in ("train", "learn"):
        return None
    if status.heldout is not None:
        at = "at the last check" if status.heldout_round is None else f"at round {status.heldout_round:,}"
        return f"{at}, on {counted(status.heldout_questions, 'question')}" if status.heldout_questions else at
    if status.eval_every == 0:
        return "checks are turned off"
    if not status.is_active:
        return "the run ended before its first check"
    if status.eval_every:
        return f"the first check is at round {(status.round // status.eval_every + 1) * status.eval_every:,}"
    return f"the first check is after about {FIRST_CHECK_SECONDS:.0f} s of training"


def _failed(status: NodeStatus, home: Home) -> Health:
    steps = list(filter(None, [restart_step(status, home)]))
    if status.detail == DAMAGED_STATUS:
        fix = "Its key, model and history are whole. Starting the node writes the file anew."
        return Health("problem", "This node's status.json is damaged.", fix, steps)
    if status.detail.startswith(COULD_NOT_START):
        cause = status.detail.removeprefix(COULD_NOT_START).strip()
        return Health("problem", "This node could not start.", cause, steps)
    cause = f"{status.detail.removesuffix('.')}. The home's node.log has the details."
    return Health("problem", "This node failed.", cause, steps)


def _stopped(status: NodeStatus, home: Home) -> Health:
    steps = next_steps(status, home)
    at = f" at round {status.round:,}" if status.has_model and status.round else ""
    if status.was_killed:
        resuming = _resuming(status) if status.has_model else None
        return Health("idle", f"This node was killed{at}.", resuming, steps)
    sentence = f"This node {'finished' if has_finished(status) else 'was stopped'}{at}."
    if status.advice:
        return Health("warning", sentence, status.advice, steps, status.reply)
    return Health("idle", sentence, _best_check(status) if status.has_model else None, steps)


def _resuming(status: NodeStatus) -> str:
    if status.saved is None:
        return "It had saved no checkpoint, so it will start again from round 0."
    lost = status.round - status.saved.round
    again = f", and play {counted(lost, 'round')} again" if lost > 0 else ""
    return f"It will resume from its checkpoint of round {status.saved.round:,}{again}."


def _best_check(status: NodeStatus) -> str | None:
    if status.team:  # its result is the team's best model, and not this node's checkpoint
        best = status.team.best
        return f"The team's best held-out check gave {reward_text(best[1], status)}." if best else None
    saved = status.saved
    if saved is None or saved.best_heldout is None:
        return None
    when = f"at round {saved.best_round:,}" if saved.best_round else "before any training"
    return f"Its best held-out check gave {reward_text(saved.best_heldout, status)}, {when}."


def _without_a_model(status: NodeStatus, home: Home) -> Health:
    members, rules, steps = status.members, [], []
    if members.allow_list is not None:
        rules.append(f"An allow list is in force, with {counted(members.allow_list, 'peer')} on it.")
    if members.shut_out:
        rules.append(f"{members.shut_out:,} of {counted(members.known, 'known member')} may not join.")
    if status.role == "seed":
        steps.append(Step("Print an invite", home.command_line("invite")))
    if members.allow_list is not None and members.is_organiser:
        steps.append(Step("Drop the allow list", home.command_line("update --allow-all")))
    about = " ".join(rules) or None
    if status.peers:
        doing = "Helping peers to find each other" if status.role == "seed" else "Watching the swarm"
        return Health("good", f"{doing}, in touch with {counted(status.peers, 'peer')}.", about, steps)
    if members.allow_list == 0 or (members.shut_out and members.shut_out == members.known):
        return Health("warning", "No member is in touch: the swarm's rules shut them all out.", about, steps)
    if status.role == "seed" and not status.expects_peers:
        sentence = "No member is in touch now." if members.known else "Waiting for the first member."
        return Health("good", sentence, about or "Send people the swarm's invite.", steps)
    fix = "Check the invite, and that a firewall lets this machine's port through."
    return Health("warning", "No peer is in touch yet.", " ".join([*rules, fix]), steps)


def _teaching(status: NodeStatus) -> Health:
    if status.learners:
        tasks = sorted({task for one in status.learners for task in one.tasks})
        names = _listed([one.name for one in status.learners])
        return Health("good", f"Teaching {names}.", f"It writes worked solutions of {_listed(tasks)}.")
    if status.peers:
        fix = "A member asks for demonstrations while it fails at a task."
        return Health("good", "Ready to teach, but no peer is asking now.", fix)
    if status.expects_peers:
        return Health("warning", "Ready to teach, but no peer is reachable.", _FIND_PEERS)
    return Health("good", "Ready to teach, and waiting for a member to join.")


def _learning_problems(status: NodeStatus, home: Home, now: float) -> Iterator[Health]:
    waited, usual = now - (status.round_started or now), status.round_seconds
    if status.role == "train" and usual and waited > max(_SLOW_ROUND_SECONDS, _SLOW_ROUND_FACTOR * usual):
        fix = "If this lasts, free some memory or CPU."
        yield Health("warning", f"No round has ended for {waited / 60:,.0f} minutes.", fix)
    if (back := status.rolled_back_to) is not None:
        fix = "If this repeats, lower --learning-rate, or leave this swarm."
        yield Health("warning", f"Held-out reward fell, so the model went back to round {back:,}.", fix)
    if status.advice:
        sentence = f"Its own replies teach it nothing. {_departure(status)}".strip()
        yield Health("warning", sentence, status.advice, reply=status.reply)
    base, heldout = status.heldout_base, None if status.has_reward_functions else status.heldout
    if base is not None and heldout is not None and heldout < base - _NOISE:
        fix = "If a larger check confirms it, lower --learning-rate."
        steps = [Step("Check it on more questions", home.command_line("eval"))] if status.saved else []
        yield Health("warning", f"Held-out reward fell from {base:.0%} to {heldout:.0%}.", fix, steps)
    if status.rejected.get(Reason.UNKNOWN_TASK, 0) > max(_MANY_REFUSALS, status.groups_received):
        yield Health("warning", "Most peers' groups are on tasks that this node lacks.", "Upgrade swarmnode.")


def _working(status: NodeStatus, home: Home) -> Health:
    present = [one for one in status.teachers if one.online is not False]
    if teaching := [one for one in present if status.round - one.last_round < RECENT]:
        tasks = _listed(sorted({task for one in teaching for task in one.demonstrations}))
        names = _listed([_name(one) for one in teaching])
        return Health("good", f"Learning {tasks} from demonstrations by {names}.", _effect_of_lessons(status))
    departure = _departure(status)
    with_peers, alone = _ACTIVITIES.get(status.role or "", _ACTIVITIES["train"])
    if status.peers:
        sentence = f"{with_peers} {counted(status.peers, 'peer')}."
        return Health("good", sentence, departure or _best_check(status))
    if departure:
        fix = f"No peer is reachable, and it keeps looking. {_effect_of_lessons(status)}"
        return Health("warning", f"{departure} {alone}.", fix)
    if status.expects_peers or status.role != "train":
        steps = [Step("Find out why", home.command_line("doctor"))]
        return Health("warning", f"{alone}: no peer is reachable.", _FIND_PEERS, steps)
    return Health("good", f"{alone}.", _best_check(status))


def _departure(status: NodeStatus) -> str:
    """Names the node's last teacher if all its teachers have left. Otherwise it is empty."""
    if not status.teachers or any(one.online is not False for one in status.teachers):
        return ""
    last = status.teachers[0]
    return f"Its teacher {_name(last)} left after round {last.last_round:,}."


def _effect_of_lessons(status: NodeStatus) -> str:
    """Whether demonstrations help, by the held-out checks, or else by the node's own recent replies."""
    pairs = [
        (one.before, one.now) for one in status.lessons if one.before is not None and one.now is not None
    ]
    measure = "Its own reward on the taught tasks"
    if status.heldout is not None and status.heldout_base is not None:
        pairs, measure = [(status.heldout_base, status.heldout)], "Its held-out reward"
    if not pairs:
        return "It is too early to tell whether the demonstrations help."
    before, now = (fmean(values) for values in zip(*pairs, strict=True))
    verdict = "it is improving" if now > before + _NOISE else "no clear gain so far"
    shown = [reward_text(value, status) for value in (before, now)]
    return f"{measure} was {shown[0]} at first and is {shown[1]} now: {verdict}."


def _name(teacher: Teacher) -> str:
    return _listed([teacher.name or nickname(teacher.peer_id)])


def _listed(names: Sequence[str]) -> str:
    """Peers choose these names, so each loses its backticks, which mark our own commands."""
    names = [name.replace("`", "'") for name in names]
    if len(names) > _NAMES_SHOWN:
        names = [*names[: _NAMES_SHOWN - 1], f"{len(names) - _NAMES_SHOWN + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
