"""A member without a model that writes worked solutions of the starter tasks, for peers that ask."""

import secrets
import tempfile
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from swarmnode.algorithm.loading import LoadedRecipe
from swarmnode.config.settings import Settings
from swarmnode.envs.starter import STARTER_TASKS
from swarmnode.envs.taskset import TaskSet
from swarmnode.errors import SwarmnodeError
from swarmnode.inference.scripted import SCRIPTED, RecordingTaskSet, ScriptedSampler
from swarmnode.node.lifecycle.resource_limits import ResourceLimits
from swarmnode.node.lifecycle.running import running
from swarmnode.node.lifecycle.stopping import Stopped, StopRequest
from swarmnode.node.startup.resume import with_membership
from swarmnode.node.task_updates import TaskUpdates
from swarmnode.node.train_loop import TrainLoop
from swarmnode.storage.home import Home
from swarmnode.swarm.swarm_files import DEFAULT_SWARM
from swarmnode.types import Trainer

_ROUND_SECONDS = 1.0
_ACTIVITY = "Teaching the members that ask."


def run_teacher(settings: Settings) -> None:
    """Runs a scripted teacher. Without --home it uses a temporary home, and so a new key each time."""
    stop = StopRequest()
    with stop.handling_signals(), suppress(Stopped), ExitStack() as stack:
        if "home" not in settings.model_fields_set:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="swarmnode-teacher-"))
            settings = settings.model_copy(update={"home": Path(folder)})
        if profile := (home := Home(settings.home)).profile():
            raise SwarmnodeError(
                f"{home.path} belongs to {profile.model}.", "Give the teacher its own --home."
            )
        # A scripted teacher uses too little power to be worth pausing on battery.
        settings = with_membership(settings, DEFAULT_SWARM).model_copy(
            update={"role": "contribute", "on_battery": "run"}
        )
        network, writer = stack.enter_context(running(settings, settings.role, stop, teaches=True))
        updates = TaskUpdates(settings, network, writer, stop.check)
        swarms = updates.tasks()
        tasks = _solvable(swarms)
        sampler = ScriptedSampler(tasks, skill=1, worked=True)
        loop = TrainLoop(sampler, Trainer(), LoadedRecipe(settings), settings, secrets.randbits(63))
        network.announce(model=SCRIPTED)
        stop.deferred, writer.status.state = True, "running"
        writer.doing(_ACTIVITY)
        stack.callback(writer.doing, "Stopped.")
        on_pause = partial(writer.note_pause, activity=_ACTIVITY)
        limits = ResourceLimits(settings, home.pause_file, stop.check, on_pause)
        while True:
            # Its rounds are only turns of this loop. They change no model, so they are not numbered.
            loop.play(network, tasks, lambda line: writer.add(line.model_copy(update={"round": 0})))
            time.sleep(_ROUND_SECONDS)
            limits.wait_while_paused()
            if (current := updates.tasks()) is not swarms:
                swarms = current
                tasks = _solvable(swarms)
                loop = replace(loop, sampler=ScriptedSampler(tasks, skill=1, worked=True))


def _solvable(tasks: TaskSet) -> RecordingTaskSet:
    """The tasks with worked solutions. Bare answers to other tasks would teach a model to skip reasoning."""
    names = [one.id for one in tasks.drawn if tasks.task(one.id) is STARTER_TASKS.get(one.id)]
    if not names:
        raise SwarmnodeError(
            "This swarm has none of the starter tasks, and the scripted teacher solves no others.",
            "A model can teach any task: join with --role contribute.",
        )
    return RecordingTaskSet(tasks.manifest, names)
